"""Streams a session as server-sent events.

Stored events are read from the store as fast as the client takes them, so none is lost, doubled
or piled up in memory. The bus only says when to look, and adds those that are not stored.
"""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kthulu.api.bus import Subscription
from kthulu.api.middleware import wait_for_disconnect
from kthulu.api.responses import EVENTS
from kthulu.api.schemas import Live
from kthulu.api.service import ApiService
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.store import sessions
from kthulu.store.errors import UnknownSessionError
from kthulu.store.wire import as_json

STAT_SECONDS, POLL_SECONDS, HEARTBEAT_SECONDS = 0.1, 1, 10
"""At these intervals a stream checks the log's size, polls the store and sends a heartbeat."""
BATCH = 200


class Stream(Response):
    def __init__(self, service: ApiService, id: str, agent: str, after: int) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"content-type": EVENTS, "x-accel-buffering": "no"})
        self._service, self._id, self._agent, self._sent = service, id, agent, after
        self._live: Live | None = None
        self._written = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        with self._service.bus.subscription(self._id) as subscription:
            for update in self._service.sessions.draft(self._id):
                subscription.put(update)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            # It ends by itself: cancelling a query would cost its connection.
            disconnect = asyncio.create_task(wait_for_disconnect(receive))
            disconnect.add_done_callback(lambda _: subscription.close())
            try:
                await self._follow(subscription)
            except UnknownSessionError:
                await self._write(_frame(b'{"type":"deleted"}'))
            except (KthuluError, OSError):
                pass  # the client comes back, and the status tells it why
            finally:
                disconnect.cancel()
        await send({"type": "http.response.body"})

    async def _follow(self, subscription: Subscription) -> None:
        polled, size = -float("inf"), 0
        while not subscription.closed:
            await self._write(self._transient(subscription))
            before, size = size, self._size()
            if subscription.changed or size != before or time.monotonic() > polled + POLL_SECONDS:
                subscription.changed = False
                await self._poll(subscription)
                polled = time.monotonic()
            if time.monotonic() > self._written + HEARTBEAT_SECONDS:
                await self._write(b":\n\n")
            await subscription.wait(STAT_SECONDS)

    async def _poll(self, subscription: Subscription) -> None:
        service, id = self._service, self._id
        live = service.sessions.hosted_state(id)  # first, so that what led to it is sent before it
        await service.index(id)
        live = live or service.sessions.live(await service.archive.session(id))
        read = partial(service.archive.lines, id, agent=self._agent, limit=BATCH)
        while not subscription.closed and (lines := await read(after=self._sent)):
            frames = []
            for line in lines:
                frames.append(self._transient(subscription))
                frames.append(b"id: %d\n" % line.seq + _frame(as_json(line)))
                self._sent = line.seq
            await self._write(b"".join(frames))
        await self._write(self._transient(subscription))
        if live != self._live and not subscription.closed:
            self._live = live
            await self._write(_frame(encoded({"type": "live"} | asdict(live))))

    def _transient(self, subscription: Subscription) -> bytes:
        """Returns the frames of unstored events, which a sub-agent's stream does not get."""
        return b"" if self._agent else b"".join(map(_frame, subscription.ready(self._sent)))

    def _size(self) -> int:
        path, agent = sessions.log_path(self._id), self._agent
        with suppress(OSError):
            return os.path.getsize(sessions.child_log_path(path, agent) if agent else path)
        return 0

    async def _write(self, data: bytes) -> None:
        """Sends data, and waits while the client is behind."""
        if data:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})
            self._written = time.monotonic()


def _frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data
