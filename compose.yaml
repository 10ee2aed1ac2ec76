# PostgreSQL and Redis for a team's `kthulu serve`; see docs/how-to/team.md. Untested under Docker.
name: kthulu

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: kthulu
      POSTGRES_DB: kthulu
      POSTGRES_PASSWORD: ${KTHULU_SERVICES_PASSWORD:?Set it, say to the output of openssl rand -hex 24}
    ports:
      - "127.0.0.1:25462:5432"
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "kthulu"]
      interval: 2s
      retries: 30

  # It holds nothing that must outlast it.
  redis:
    image: redis:7
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${KTHULU_SERVICES_PASSWORD:?Set it, say to the output of openssl rand -hex 24}
    user: redis
    command:
      - sh
      - -c
      - exec redis-server --requirepass "$$REDISCLI_AUTH" --save "" --maxmemory 256mb --maxmemory-policy volatile-lru
    ports:
      - "127.0.0.1:26390:6379"
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

volumes:
  postgres:
