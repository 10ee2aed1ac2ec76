"""Uses Redis to pass updates between workers and to cache analytics; it tolerates outages."""

import asyncio
import hashlib
import logging
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisError

from kthulu.api.bus import MAX_QUEUED, Bus, Update
from kthulu.protocol.errors import UsageError

VARIABLE = "KTHULU_REDIS_URL"
CHANNEL = "kthulu:1:news"
TIMEOUT_SECONDS, RETRY_SECONDS = 2, 0.5
EVICT_SECONDS = 300
log = logging.getLogger("kthulu.api")


class RedisClient:
    def __init__(self, url: str, bus: Bus) -> None:
        try:
            self._redis: Redis = Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),  # a pooled connection may date from before a restart
            )
            self._redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            text = f"{VARIABLE} is not a Redis address. Write it as redis://:PASSWORD@HOST:PORT/0."
            raise UsageError(text) from None
        self.up = False
        self._bus, self._worker_id = bus, os.urandom(8).hex()
        self._unsent: deque[Update] = deque(maxlen=MAX_QUEUED)
        self._to_send, self._tried = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._bus.broadcast = self._queue
        tasks = [asyncio.create_task(each) for each in (self._listen(), self._send())]
        try:
            await self._tried.wait()
            yield
        finally:
            while tasks := [each for each in tasks if each.cancel()]:  # redis may swallow one
                await asyncio.wait(tasks, timeout=0.1)
            with suppress(RedisError, OSError):
                await self._redis.aclose()

    async def cached(self, key: str, make: Callable[[], Awaitable[bytes]]) -> bytes:
        """Never invalidates: `key` names all inputs, and the expiry only frees unused keys."""
        name = f"kthulu:1:{hashlib.sha256(key.encode()).hexdigest()}"
        if self.up:
            with self._tolerating_outage():
                if isinstance(found := await self._redis.get(name), bytes):
                    return found
        made = await make()
        if self.up:
            with self._tolerating_outage():
                await self._redis.set(name, made, ex=EVICT_SECONDS)
        return made

    def _queue(self, update: Update) -> None:
        if self.up:
            self._unsent.append(update)
            self._to_send.set()

    async def _send(self) -> None:
        while await self._to_send.wait():
            self._to_send.clear()
            message = msgspec.msgpack.encode((self._worker_id, list(self._unsent)))
            self._unsent.clear()
            with self._tolerating_outage():
                await self._redis.publish(CHANNEL, message)

    async def _listen(self) -> None:
        while True:
            with self._tolerating_outage():
                async with self._redis.pubsub() as channel:
                    await channel.subscribe(CHANNEL)
                    await channel.get_message(timeout=TIMEOUT_SECONDS)
                    if self._tried.is_set():
                        log.warning("Redis is back.")
                    self.up = True
                    self._tried.set()
                    while self.up:
                        if message := await channel.get_message(timeout=TIMEOUT_SECONDS):
                            self._receive(message["data"])
                        else:
                            await self._redis.execute_command("PING")  # type: ignore[no-untyped-call]
            await asyncio.sleep(RETRY_SECONDS)

    def _receive(self, data: object) -> None:
        with suppress(msgspec.DecodeError):
            if isinstance(data, bytes):
                sender, batch = msgspec.msgpack.decode(data, type=tuple[str, list[Update]])
                for update in batch if sender != self._worker_id else ():
                    self._bus.deliver(update)

    @contextmanager
    def _tolerating_outage(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError, UnicodeError) as error:
            if self.up or not self._tried.is_set():
                refused = isinstance(error, AuthenticationError)
                cause = "refuses the password" if refused else "cannot be used"
                log.warning(
                    f"Redis {cause}, so analytics are not cached and other workers' events come "
                    f"from the database. Start it, or correct {VARIABLE}."
                )
            self.up = False
            self._tried.set()
