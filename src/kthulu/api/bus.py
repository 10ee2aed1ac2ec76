"""Tells the open streams what happens. Stored events only wake them: they read the store."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from kthulu.runtime.http_errors import HttpError

MOST_STREAMS = 256
MOST_WAITING, LARGEST_NEWS = 2000, 1 << 20


class News(Struct, frozen=True, array_like=True):
    session: str
    event: bytes = b""
    """One that is not stored. Without it, the news is that the session has changed."""
    after: int = 0
    """The `seq` of the stored event that `event` follows."""


class Inbox:
    """One stream's. Of a reader that falls behind, the oldest unstored events are dropped."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.changed = self.closed = False
        self.waiting: deque[News] = deque()
        self._bytes = 0
        self._bell = asyncio.Event()

    def put(self, news: News) -> None:
        if news.event:
            self.waiting.append(news)
            self._bytes += len(news.event)
            while len(self.waiting) > MOST_WAITING or self._bytes > LARGEST_NEWS:
                self._take()
        else:
            self.changed = True
        self._bell.set()

    def due(self, sent: int) -> Iterator[bytes]:
        """The events that follow stored event `sent`. Earlier ones are out of date."""
        while self.waiting and self.waiting[0].after <= sent:
            if (news := self._take()).after == sent:
                yield news.event

    def close(self) -> None:
        self.closed = True
        self._bell.set()

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._bell.wait()
        self._bell.clear()

    def _take(self) -> News:
        news = self.waiting.popleft()
        self._bytes -= len(news.event)
        return news


class Bus:
    def __init__(self) -> None:
        self.abroad: Callable[[News], None] = lambda news: None
        """Passes news on to the other workers."""
        self._inboxes: set[Inbox] = set()

    def publish(self, news: News) -> None:
        self.deliver(news)
        if len(news.event) <= LARGEST_NEWS:
            self.abroad(news)

    def deliver(self, news: News) -> None:
        for inbox in self._inboxes:
            if inbox.session == news.session:
                inbox.put(news)

    @contextmanager
    def inbox(self, session: str) -> Iterator[Inbox]:
        if len(self._inboxes) >= MOST_STREAMS:
            raise HttpError(429, f"{MOST_STREAMS} streams are open already. Close some.")
        self._inboxes.add(inbox := Inbox(session))
        try:
            yield inbox
        finally:
            self._inboxes.remove(inbox)

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.close()
