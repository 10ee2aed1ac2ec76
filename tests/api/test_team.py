"""Two workers on real PostgreSQL and Redis."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from kthulu.protocol.encoding import encoded
from kthulu.store import sessions
from tests.support.api import soon, worker
from tests.support.logs import log, whole
from tests.support.server import call
from tests.support.services import Postgres, Redis

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def services():
    with Postgres() as postgres, Redis() as redis:
        yield SimpleNamespace(postgres=postgres, redis=redis)


@pytest.fixture
async def workers(services, project, server, monkeypatch):
    monkeypatch.setenv("KTHULU_DATABASE_URL", services.postgres.new_database())
    monkeypatch.setenv("KTHULU_REDIS_URL", services.redis.url)
    async with worker(project, server.url) as one, worker(project, server.url) as other:
        yield one, other


async def becomes(workers, **states):
    async def so():
        found = [(await each.http.get("/api/health")).json() for each in workers]
        return all(states.items() <= each.items() for each in found)

    await soon(so)


async def test_a_session_is_followed_and_driven_through_another_worker_also_without_redis(
    workers, services, server, paced, project
):
    one, other = workers
    write = call("Write", file_path="a.txt", content="A\n")
    server.will(paced("Hello there"), paced(), write, paced())
    id = await one.start()
    async with other.stream(id) as stream:
        await stream.until("user_message")
        paced.next()
        await stream.until("token")
        paced.next()
        await stream.until("live", state="idle")

        await asyncio.to_thread(services.redis.stop)
        try:
            await becomes(workers, status="degraded", redis="down")
            await other.post(f"sessions/{id}/messages", 202, text="Write.")
            await soon(lambda: len(server.requests) == 2)
            assert (await other.post(f"sessions/{id}/messages", 202, text="Now."))["steered"]
            paced.next()
            question = (await stream.until("live", state="waiting"))["question"]
            await other.post(f"sessions/{id}/approvals/wrong", 409, allowed=True)
            await other.post(f"sessions/{id}/approvals/{question['id']}", 204, allowed=True)
            await soon(lambda: len(server.requests) == 4)
            await other.post(f"sessions/{id}/cancel", 204)
            await stream.until("turn_complete", outcome="interrupted")
            assert (await other.get("analytics"))["total"]["turns"] == 2
        finally:
            await asyncio.to_thread(services.redis.start)
        await becomes(workers, status="ok", redis="ok")
        assert (project / "a.txt").exists()
        assert stream.ids == list(range(1, len(stream.ids) + 1))
        await other.ask("DELETE", f"sessions/{id}", 204)
        await stream.until("deleted")
    assert not sessions.log_path(id).exists()


async def test_analytics_are_kept_for_all_workers_until_the_store_changes(workers, monkeypatch):
    one, other = workers
    assert (await one.get("analytics"))["total"]["sessions"] == 0
    with monkeypatch.context() as patch:
        patch.setattr("kthulu.api.routes.reports.analyze", None)
        assert (await other.get("analytics"))["total"]["sessions"] == 0
    await one.ask("POST", "push", content=encoded(whole("far", log("far"))))
    assert (await other.get("analytics"))["total"]["sessions"] == 1


@pytest.mark.parametrize("name", ["postgres", "redis"])
async def test_a_restart_in_the_middle_of_pushes_loses_and_doubles_nothing(workers, services, name):
    service, statuses = getattr(services, name), []
    logs = {f"far-{n}": log(f"far-{n}", turns=3).splitlines(keepends=True) for n in range(3)}
    half_way, down = asyncio.Event(), asyncio.Event()

    async def push(id, lines):
        """A few lines more each time, to each worker in turn, until they are taken."""
        for count in [*range(2, len(lines), 4), len(lines)]:
            body = encoded(whole(id, b"".join(lines[:count])))

            async def taken(body=body):
                response = await workers[len(statuses) % 2].http.post("/api/push", content=body)
                statuses.append(response.status_code)
                return response.status_code == 200

            if count > len(lines) / 2:
                half_way.set()
            if count == len(lines):
                await down.wait()
            await soon(taken)

    async def restart():
        await half_way.wait()
        await asyncio.to_thread(service.stop)
        try:
            down.set()
            if name == "postgres":
                assert "KTHULU_DATABASE_URL" in await workers[0].get("sessions", 503)
                assert (await workers[1].get("health", 503))["database"] == "down"
                await soon(lambda: 503 in statuses)
            else:
                await becomes(workers, redis="down")
        finally:
            await asyncio.to_thread(service.start)

    async def follow(id, lines):
        ids = []

        async def to_the_end():
            path, headers = f"/api/sessions/{id}/stream", {"Last-Event-ID": str(len(ids))}
            async with workers[1].http.stream("GET", path, headers=headers) as response:
                async for line in response.aiter_lines():
                    ids.extend([int(line[4:])] if line.startswith("id: ") else [])
                    if len(ids) == len(lines):
                        return True
            return False

        await soon(to_the_end)
        assert ids == list(range(1, len(lines) + 1))

    jobs = [job(id, lines) for id, lines in logs.items() for job in (push, follow)]
    await asyncio.gather(restart(), *jobs)
    assert set(statuses) == ({200, 503} if name == "postgres" else {200})
    await becomes(workers, status="ok")
    for id, lines in logs.items():
        page = await workers[0].get(f"sessions/{id}/events", limit=1000)
        assert page["events"] == list(map(json.loads, lines))
    assert (await workers[1].get("analytics"))["total"]["turns"] == 9
