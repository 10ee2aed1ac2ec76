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
        self._next_scan: asyncio.Task[None] | None = None
        self._thorough = False
        self._scans: set[asyncio.Task[None]] = set()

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

    async def index_all(self, *, thorough: bool = False) -> None:
        """Indexes every log as it is now. Calls that come during one scan share the next."""
        self._thorough |= thorough
        if self._next_scan is None:
            self._next_scan = asyncio.create_task(self._scan())
            self._scans.add(self._next_scan)
            self._next_scan.add_done_callback(self._scanned)
        await asyncio.shield(self._next_scan)

    @asynccontextmanager
    async def indexing(self) -> AsyncIterator[None]:
        """Scans in the background, for remote workers and for what quick scans skip."""

        async def repeat() -> None:
            while True:
                started = time.monotonic()
                with suppress(KthuluError):
                    await self.index_all(thorough=True)
                # A scan that took long was cut short: thousands of new logs take several.
                await asyncio.sleep(
                    0.1 if time.monotonic() > started + SCAN_SECONDS else SCAN_INTERVAL_SECONDS
                )

        repeating = asyncio.create_task(repeat())
        try:
            yield
        finally:
            for task in (repeating, *self._scans):
                task.cancel()
            await asyncio.wait([repeating, *self._scans])

    async def _scan(self) -> None:
        async with self._scanning:
            thorough, self._thorough, self._next_scan = self._thorough, False, None
            self.changed(await self.archive.sync(thorough=thorough))

    def _scanned(self, scan: "asyncio.Task[None]") -> None:
        self._scans.remove(scan)
        if not scan.cancelled() and not isinstance(scan.exception(), KthuluError | None):
            log.error("A fault in indexing the logs", exc_info=scan.exception())


@asynccontextmanager
async def open_service(options: ServeOptions, settings: Settings) -> AsyncIterator[ApiService]:
    async with AsyncExitStack() as stack:
        service = ApiService(options, settings, await stack.enter_async_context(open_archive()))
        if url := os.environ.get("KTHULU_REDIS_URL", "").strip():
            from kthulu.api.redis_client import RedisClient

            service.redis_client = await stack.enter_async_context(
                RedisClient(url, service.bus).running()
            )
        await stack.enter_async_context(service.indexing())
        await stack.enter_async_context(service.sessions.running())
        yield service


async def _current_service(request: Request) -> ApiService:
    service: ApiService = request.app.state.service
    return service


CurrentService = Annotated[ApiService, Depends(_current_service)]
