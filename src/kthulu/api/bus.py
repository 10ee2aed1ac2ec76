"""Notifies open streams of updates. They read stored events from the database themselves."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from kthulu.runtime.http_errors import HttpError

MAX_STREAMS = 256
MAX_QUEUED, MAX_QUEUED_BYTES = 2000, 1 << 20


class Update(Struct, frozen=True, array_like=True):
    session: str
    event: bytes = b""
    """This holds an event that is not stored; empty means that the session has changed."""
    after: int = 0
    """The event comes after the stored event with this `seq`."""


class Subscription:
    """Queues one stream's updates, and drops the oldest if its reader falls behind."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.changed = self.closed = False
        self.waiting: deque[Update] = deque()
        self._bytes = 0
        self._wakeup = asyncio.Event()

    def put(self, update: Update) -> None:
        if update.event:
            self.waiting.append(update)
            self._bytes += len(update.event)
            while len(self.waiting) > MAX_QUEUED or self._bytes > MAX_QUEUED_BYTES:
                self._take()
        else:
            self.changed = True
        self._wakeup.set()

    def ready(self, sent: int) -> Iterator[bytes]:
        """Yields the events that follow stored event `sent`, and discards earlier ones."""
        while self.waiting and self.waiting[0].after <= sent:
            if (update := self._take()).after == sent:
                yield update.event

    def close(self) -> None:
        self.closed = True
        self._wakeup.set()

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wakeup.wait()
        self._wakeup.clear()

    def _take(self) -> Update:
        update = self.waiting.popleft()
        self._bytes -= len(update.event)
        return update


class Bus:
    def __init__(self) -> None:
        self.broadcast: Callable[[Update], None] = lambda update: None
        """This passes an update on to the other workers."""
        self._subscriptions: set[Subscription] = set()

    def publish(self, update: Update) -> None:
        self.deliver(update)
        if len(update.event) <= MAX_QUEUED_BYTES:
            self.broadcast(update)

    def deliver(self, update: Update) -> None:
        for subscription in self._subscriptions:
            if subscription.session == update.session:
                subscription.put(update)

    @contextmanager
    def subscription(self, session: str) -> Iterator[Subscription]:
        if len(self._subscriptions) >= MAX_STREAMS:
            raise HttpError(429, f"{MAX_STREAMS} streams are open already. Close some.")
        self._subscriptions.add(subscription := Subscription(session))
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()
