"""A session as server-sent events.

Stored events are read from the store as fast as the client takes them, so none is lost, doubled
or piled up in memory. The bus only says when to look, and adds those that are not stored.
"""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import asdict

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kthulu.api.bus import Inbox
from kthulu.api.door import left
from kthulu.api.schema import EVENTS
from kthulu.api.service import Service
from kthulu.api.shapes import Live
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.store import sessions
from kthulu.store.flight.interface import UnknownSessionError, as_json

GLANCE_SECONDS, LOOK_SECONDS, QUIET_SECONDS = 0.1, 1, 10
"""Between glances at the log's size, looks at the store, and signs of life."""
BATCH = 200


class Stream(Response):
    def __init__(self, service: Service, id: str, agent: str, after: int) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"content-type": EVENTS, "x-accel-buffering": "no"})
        self._service, self._id, self._agent, self._sent = service, id, agent, after
        self._live: Live | None = None
        self._written = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        with self._service.bus.inbox(self._id) as inbox:
            for news in self._service.hosting.draft(self._id):
                inbox.put(news)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            # It ends by itself: cancelling a query would cost its connection.
            leaving = asyncio.create_task(left(receive))
            leaving.add_done_callback(lambda _: inbox.close())
            try:
                await self._follow(inbox)
            except UnknownSessionError:
                await self._write(_frame(b'{"type":"deleted"}'))
            except KthuluError:
                pass  # the client comes back, and the status tells it why
            finally:
                leaving.cancel()
        await send({"type": "http.response.body"})

    async def _follow(self, inbox: Inbox) -> None:
        looked, size = -float("inf"), 0
        while not inbox.closed:
            await self._write(self._passing(inbox))
            before, size = size, self._size()
            if inbox.changed or size != before or time.monotonic() > looked + LOOK_SECONDS:
                inbox.changed = False
                await self._look(inbox)
                looked = time.monotonic()
            if time.monotonic() > self._written + QUIET_SECONDS:
                await self._write(b":\n\n")
            await inbox.wait(GLANCE_SECONDS)

    async def _look(self, inbox: Inbox) -> None:
        service, id = self._service, self._id
        live = service.hosting.held(id)  # first, so that all that led to it is sent before it
        await service.index(id)
        live = live or service.hosting.live(await service.archive.session(id))
        while not inbox.closed and (
            lines := await service.archive.lines(
                id, agent=self._agent, after=self._sent, limit=BATCH
            )
        ):
            frames = []
            for line in lines:
                frames += [self._passing(inbox), b"id: %d\n" % line.seq, _frame(as_json(line))]
                self._sent = line.seq
            await self._write(b"".join(frames))
        await self._write(self._passing(inbox))
        if live != self._live and not inbox.closed:
            self._live = live
            await self._write(_frame(encoded({"type": "live"} | asdict(live))))

    def _passing(self, inbox: Inbox) -> bytes:
        """A sub-agent's stream has none: these are its parent's."""
        return b"" if self._agent else b"".join(map(_frame, inbox.due(self._sent)))

    def _size(self) -> int:
        path, agent = sessions.log_path(self._id), self._agent
        with suppress(OSError):
            return os.path.getsize(sessions.child_log_path(path, agent) if agent else path)
        return 0

    async def _write(self, data: bytes) -> None:
        """It waits while the client is behind."""
        if data:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})
            self._written = time.monotonic()


def _frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data
