"""Decides each connection that the browser makes, and asks the user while a call is running."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from kthulu.protocol.extension import Context
from kthulu.tools.web.hosts import HostPolicy, Site, site_of

REQUEST_WAIT_SECONDS = 3.0
"""A page may report its request this long after the connection for it."""


class ConnectionGate:
    def __init__(self, hosts: HostPolicy) -> None:
        self.admitted: set[str] = set()
        """The user allowed these hosts for the rest of the session."""
        self.blocked: dict[str, str] = {}
        """These hosts were blocked, for these reasons, since the model was last told."""
        self.slow_answer = False
        self._hosts = hosts
        self._refused: dict[str, str] = {}
        self._requested: dict[Site, tuple[str, bool]] = {}
        self._new_request = asyncio.Event()
        self._call: tuple[Context, asyncio.Timeout] | None = None
        self._one_question = asyncio.Lock()
        self._asking: asyncio.Task[str] | None = None

    def requested(self, url: str, *, may_ask: bool) -> None:
        """Record a page's request. A connection that no page requests is Chromium's own traffic."""
        if site := site_of(url):
            self._requested[site] = (url, may_ask)
            self._new_request.set()
            self._new_request = asyncio.Event()

    @asynccontextmanager
    async def calling(self, context: Context, seconds: float) -> AsyncIterator[None]:
        """Raises TimeoutError after `seconds`, not counting the user's time to answer."""
        self.slow_answer = False
        try:
            async with asyncio.timeout(seconds) as limit:
                self._call = context, limit
                yield
        finally:
            self._call = None
            if self._asking:
                self._asking.cancel()

    async def answered(self) -> None:
        async with self._one_question:
            pass

    async def route(self, site: Site) -> Site | None:
        if own := await self._hosts.own(site):
            return own
        with suppress(TimeoutError):
            async with asyncio.timeout(REQUEST_WAIT_SECONDS):
                while site not in self._requested:
                    await self._new_request.wait()
        if site not in self._requested:
            return None
        if str(site) not in self.admitted and (reason := await self._refusal(site)):
            self.blocked[str(site)] = reason
            return None
        return site

    async def _refusal(self, site: Site) -> str:
        (url, may_ask), name = self._requested[site], str(site)
        if self._hosts.allowed("Browser", url, site):
            return ""
        async with self._one_question:
            if name in self.admitted or name in self._refused:
                return "" if name in self.admitted else self._refused[name]
            if not may_ask or self._call is None or self._call[0].state.mode == "plan":
                return "The user has not allowed it. Navigating to it asks them."
            context, limit = call = self._call
            clock = asyncio.get_running_loop().time
            asked, left = clock(), (limit.when() or 0) - clock()
            limit.reschedule(None)
            why = "The page leads there, or loads something from there."
            self._asking = asyncio.create_task(
                self._hosts.refusal(context, "Browser", url, site, why)
            )
            try:
                reason = await self._asking
            finally:
                if self._call is call:
                    limit.reschedule(clock() + left)
            if reason:
                self._refused[name] = reason
            else:
                self.admitted.add(name)
                self.slow_answer |= clock() - asked > REQUEST_WAIT_SECONDS
            return reason
