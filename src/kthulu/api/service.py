"""Assembles one worker's database, bus and sessions, and keeps the database indexed."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from kthulu.api.bus import Bus, Update
from kthulu.api.options import ServeOptions
from kthulu.api.session_manager import SessionManager
from kthulu.config.settings import Settings
from kthulu.protocol.errors import KthuluError
from kthulu.store.database.archive import SCAN_SECONDS, SessionArchive, open_archive

if TYPE_CHECKING:
    from kthulu.api.redis_client import RedisClient

SCAN_INTERVAL_SECONDS = 15
MAX_AWAITED_LOGS = 100
"""With more logs than this left to index, requests are answered from those already done."""
log = logging.getLogger("kthulu.api")


class ApiService:
    def __init__(self, options: ServeOptions, settings: Settings, archive: SessionArchive) -> None:
        self.options, self.settings, self.archive = options, settings, archive
        self.bus = Bus()
        self.sessions = SessionManager(options, self.bus, settings.service.idle_seconds)
        self.redis_client: RedisClient | None = None
        self.model_state: tuple[float, asyncio.Task[bool]] | None = None
        """This holds the time and the result of the last probe of the model server."""
        self._scanning = asyncio.Lock()
        self._scan_began = 0.0

    def changed(self, ids: Sequence[str]) -> None:
        for id in ids:
            self.bus.publish(Update(id))

    async def cached(self, key: str, make: Callable[[], Awaitable[bytes]]) -> bytes:
        """Caches a value until the database next changes."""
        if self.redis_client is None:
            return await make()
        return await self.redis_client.cached(f"{await self.archive.version()} {key}", make)

    async def index(self, id: str) -> None:
        """Brings the store up to date with that session's log, if it is on this machine."""
        self.changed(await self.archive.sync(id))

    @property
    def backlog(self) -> int:
        """Returns how many logs the lists and reports lack, while requests do not wait for them."""
        return self.archive.backlog if self.archive.backlog > MAX_AWAITED_LOGS else 0

    async def index_all(self, *, thorough: bool = False) -> None:
        """Indexes every log as it is now. Calls that come during one scan share the next."""
        if self.backlog and not thorough:
            return
        asked = time.monotonic()
        async with self._scanning:
            if thorough or self._scan_began <= asked:
                self._scan_began = time.monotonic()
                self.changed(await self.archive.sync(thorough=thorough))

    async def keep_indexing(self) -> None:
        """Scans until cancelled, for remote workers and for what quick scans skip."""
        while True:
            started = time.monotonic()
            try:
                with suppress(KthuluError):
                    await self.index_all(thorough=True)
            except Exception:
                log.exception("A fault in indexing the logs")
            is_cut_short = time.monotonic() > started + SCAN_SECONDS  # as by thousands of new logs
            for _ in range(0 if is_cut_short else SCAN_INTERVAL_SECONDS):
                await asyncio.sleep(1)
                if self.backlog:  # a request's scan found them
                    break


@asynccontextmanager
async def open_service(options: ServeOptions, settings: Settings) -> AsyncIterator[ApiService]:
    async with AsyncExitStack() as stack:
        service = ApiService(options, settings, await stack.enter_async_context(open_archive()))
        if url := os.environ.get("KTHULU_REDIS_URL", "").strip():
            from kthulu.api.redis_client import RedisClient

            service.redis_client = RedisClient(url, service.bus)
            await stack.enter_async_context(service.redis_client.running())
        await service.archive.count_backlog()
        stack.callback(asyncio.create_task(service.keep_indexing()).cancel)
        await stack.enter_async_context(service.sessions.running())
        yield service


async def _current_service(request: Request) -> ApiService:
    service: ApiService = request.app.state.service
    return service


CurrentService = Annotated[ApiService, Depends(_current_service)]
