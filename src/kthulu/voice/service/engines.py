"""The models that hear and speak, loaded for as long as a lease allows."""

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
"""A stretch of speech, in samples."""


class Engine(Protocol):
    @property
    def pids(self) -> Sequence[int]: ...

    async def start(self, environment: Mapping[str, str]) -> None:
        """Loads it and warms it up."""

    async def stop(self) -> None: ...


class Ears(Engine, Protocol):
    """Sound is at 16 kHz, and at most 30 s long."""

    async def speech(self, sound: bytes) -> list[Span]: ...

    async def transcribe(self, sound: bytes, hints: Sequence[str], *, final: bool) -> str: ...


class Voice(Engine, Protocol):
    async def speak(self, text: str) -> tuple[bytes, int]:
        """The sound, and its rate."""


Leasing = Callable[[Callable[[str], object]], AbstractAsyncContextManager[HeldLease]]
"""Its argument hears why the lease has to wait."""


class Engines:
    def __init__(self, ears: Ears, voice: Voice, leasing: Leasing | None) -> None:
        self.ears, self.voice, self._leasing = ears, voice, leasing
        self.status = LOADING
        self.failed = False
        self.watchers: list[Callable[[], object]] = []
        self._settled, self._users = asyncio.Event(), 0

    @property
    def unavailable(self) -> str:
        """Why there is no use in waiting for them, if so."""
        return "" if self.status is LOADING else self.status.text

    async def loaded(self) -> None:
        await self._settled.wait()
        if self.unavailable:
            raise KthuluError(self.unavailable)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Words that were spoken are transcribed before the memory is given up."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1

    async def run(self) -> None:
        """It returns only once they have `failed`."""
        try:
            while True:
                async with self._leasing(self._waiting) if self._leasing else nullcontext() as held:
                    try:
                        await self._hold(held)
                    finally:
                        await asyncio.gather(self.ears.stop(), self.voice.stop())
        except (KthuluError, OSError) as error:
            self.failed = True
            self._become(Status(False, str(error)))

    async def _hold(self, held: HeldLease | None) -> None:
        preempted = held.preempted if held else asyncio.Event()
        self._become(LOADING)
        await cancel_on(preempted.wait(), self._load(held.environment if held else {}))
        await preempted.wait()
        assert held
        self._become(Status(False, f"{PAUSED}: {held.reason}."))
        deadline = time.monotonic() + held.grace_seconds / 2
        while self._users and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _load(self, environment: Mapping[str, str]) -> None:
        starts = (each.start(environment) for each in (self.ears, self.voice))
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        self._become(Status(True))

    def _waiting(self, words: str) -> None:
        self._become(Status(False, f"{PAUSED}. {words.rstrip('.')}."))

    def _become(self, status: Status) -> None:
        if status != self.status:
            self.status = status
            (self._settled.clear if status is LOADING else self._settled.set)()
            for watcher in list(self.watchers):
                watcher()
