"""Keeps the speech models loaded for as long as their memory lease lasts."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext

from kthulu.boss.client import HeldLease, lease
from kthulu.config import extras
from kthulu.config.settings import VoiceSettings
from kthulu.config.sizes import mebibytes
from kthulu.protocol.errors import KthuluError
from kthulu.runtime.guards import cancel_on
from kthulu.voice.service.backends import MissingEngine, Piper, RemoteSynthesizer, Whisper
from kthulu.voice.service.models import ModelChoice
from kthulu.voice.wire import Status

LOADING = Status(False, "Loading the speech models.")
PAUSED = "Speech is paused"
WHISPER_MIB, WHISPER_GPU_MIB, PIPER_MIB = 500, 1_200, 400
"""Each engine needs this much memory on top of its weights."""

Recognizer = Whisper | MissingEngine
Synthesizer = Piper | RemoteSynthesizer | MissingEngine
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
        self._users: list[Callable[[], object]] = []
        self._settled = asyncio.Event()

    @property
    def unavailable(self) -> str:
        """Return why the engines are paused or failed, or an empty string if they are not."""
        return "" if self.status is LOADING else self.status.text

    async def loaded(self) -> None:
        await self._settled.wait()
        if self.unavailable:
            raise KthuluError(self.unavailable)

    @contextmanager
    def in_use(self, finish: Callable[[], object]) -> Iterator[None]:
        """Delay giving up the memory, and call `finish` when it is wanted back."""
        self._users.append(finish)
        try:
            yield
        finally:
            self._users.remove(finish)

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
            for watcher in [*self.watchers, *(self._users if self.unavailable else ())]:
                watcher()


def build_engines(settings: VoiceSettings, choice: ModelChoice) -> Engines:
    """Create the engines for models that have already been downloaded."""
    recognizer: Recognizer = MissingEngine("This service only speaks.")
    voice: Synthesizer = MissingEngine(
        f"Speaking needs the tts extra. Install it: {extras.command('tts')}"
    )
    memory = 0
    if choice.voice:
        voice = Piper(choice.voice, settings.speed)
        memory += 0 if choice.on_gpu else PIPER_MIB + (choice.voice.path.stat().st_size >> 20)
    elif settings.server.url:
        voice = RemoteSynthesizer(settings)
    if choice.whisper:
        recognizer = Whisper(choice.whisper, choice.on_gpu, settings.language)
        memory += (choice.whisper.path / "model.bin").stat().st_size >> 20
        memory += WHISPER_GPU_MIB if choice.on_gpu else WHISPER_MIB

    def leasing(on_wait: Callable[[str], object]) -> AbstractAsyncContextManager[HeldLease]:
        return lease(
            mebibytes(settings.memory or memory, "voice.memory"),
            holder="speech",
            priority=settings.priority,
            devices=() if choice.on_gpu else ("cpu",),
            on_wait=on_wait,
            pids=lambda: [*recognizer.pids, *voice.pids],
        )

    return Engines(recognizer, voice, leasing if memory else None)
