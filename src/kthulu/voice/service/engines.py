"""Keeps the speech models loaded for as long as their memory lease lasts."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from typing import Protocol

from kthulu.boss.client import HeldLease
from kthulu.protocol.errors import KthuluError
from kthulu.runtime.guards import cancel_on
from kthulu.voice.wire import Status

LOADING = Status(False, "Loading the speech models.")
PAUSED = "Speech is paused"
Span = tuple[int, int]
"""A span is the first and last sample of a stretch of speech."""


class Engine(Protocol):
    @property
    def pids(self) -> Sequence[int]: ...

    async def start(self, environment: Mapping[str, str]) -> None:
        """Load the model and warm it up."""

    async def stop(self) -> None: ...


class Recognizer(Engine, Protocol):
    """Takes sound at 16 kHz that is at most 30 s long."""

    async def speech(self, sound: bytes) -> list[Span]: ...

    async def transcribe(self, sound: bytes, hints: Sequence[str], *, final: bool) -> str: ...


class Synthesizer(Engine, Protocol):
    async def speak(self, text: str) -> tuple[bytes, int]:
        """Synthesize text, and return the sound and its sample rate."""


LeaseFactory = Callable[[Callable[[str], object]], AbstractAsyncContextManager[HeldLease]]
"""A factory's argument is called with the reason whenever the lease has to wait."""


class Engines:
    def __init__(
        self, recognizer: Recognizer, synthesizer: Synthesizer, leasing: LeaseFactory | None
    ) -> None:
        self.recognizer, self.synthesizer, self._leasing = recognizer, synthesizer, leasing
        self.status = LOADING
        self.failed = False
        self.watchers: list[Callable[[], object]] = []
        self._settled, self._users = asyncio.Event(), 0

    @property
    def unavailable(self) -> str:
        """Return why the engines are paused or failed, or an empty string if they are not."""
        return "" if self.status is LOADING else self.status.text

    async def loaded(self) -> None:
        await self._settled.wait()
        if self.unavailable:
            raise KthuluError(self.unavailable)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Delay giving up the memory, so that words already spoken are transcribed."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1

    async def run(self) -> None:
        """Load the engines whenever the lease is held, returning only once they have failed."""
        try:
            while True:
                async with self._leasing(self._on_wait) if self._leasing else nullcontext() as held:
                    try:
                        await self._hold(held)
                    finally:
                        await asyncio.gather(self.recognizer.stop(), self.synthesizer.stop())
        except (KthuluError, OSError) as error:
            self.failed = True
            self._set_status(Status(False, str(error)))

    async def _hold(self, held: HeldLease | None) -> None:
        preempted = held.preempted if held else asyncio.Event()
        self._set_status(LOADING)
        await cancel_on(preempted.wait(), self._load(held.environment if held else {}))
        await preempted.wait()
        assert held
        self._set_status(Status(False, f"{PAUSED}: {held.reason}."))
        deadline = time.monotonic() + held.grace_seconds / 2
        while self._users and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _load(self, environment: Mapping[str, str]) -> None:
        starts = (each.start(environment) for each in (self.recognizer, self.synthesizer))
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        self._set_status(Status(True))

    def _on_wait(self, words: str) -> None:
        self._set_status(Status(False, f"{PAUSED}. {words.rstrip('.')}."))

    def _set_status(self, status: Status) -> None:
        if status != self.status:
            self.status = status
            (self._settled.clear if status is LOADING else self._settled.set)()
            for watcher in list(self.watchers):
                watcher()
