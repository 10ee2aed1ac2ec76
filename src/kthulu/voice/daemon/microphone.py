"""Records one utterance, sending its sound to the service without storing it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from kthulu.protocol.errors import KthuluError
from kthulu.voice import wire
from kthulu.voice.daemon.devices import Devices

TAIL_SECONDS = 0.15
"""People let go of the key within their last syllable."""
STALL_SECONDS = 5.0


class Utterance:
    def __init__(self, send: Callable[[wire.Message | bytes], None], until_silence: bool) -> None:
        self._send, self._until_silence = send, until_silence
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()
        self._keep = True
        self.was_live = self._begun = self._audible = False
        self._last_sound = 0.0

    @property
    def open(self) -> bool:
        return not self._ended.is_set()

    def finish(self) -> None:
        self._ended.set()

    def cancel(self) -> None:
        self._keep = False
        self._ended.set()

    async def record(
        self, devices: Devices, wanted: int | str, seconds: float, live: Callable[[], None]
    ) -> None:
        """Record until finished, calling `live` once the microphone is open."""
        stream = await devices.open("input", wanted, wire.RATE, self._captured)
        try:
            self.was_live = True
            live()
            self._last_sound = started = self._loop.time()
            await self._wait_until_done(started + seconds, lambda: stream.active)
            cut_short, finished = self.open, self._keep and not self.open
            if finished:
                await asyncio.sleep(TAIL_SECONDS)
        finally:
            self._ended.set()
            await devices.close(stream)
            if self._begun:
                self._send(wire.Done() if self._keep else wire.Cancel())
            self._keep = False
        if cut_short:
            raise KthuluError(f"The microphone closed at its limit of {seconds:g} s.")
        if finished and not self._audible and self._last_sound > started + 1:
            raise KthuluError(
                "The microphone gave pure silence. Unmute it, or let your terminal use it."
            )

    async def _wait_until_done(self, deadline: float, active: Callable[[], bool]) -> None:
        while self.open and (now := self._loop.time()) < deadline:
            if not active() or now > self._last_sound + STALL_SECONDS:
                raise KthuluError("The microphone has gone. Plug it in again.")
            with suppress(TimeoutError):
                async with asyncio.timeout(min(0.2, deadline - now)):
                    await self._ended.wait()

    def _captured(self, buffer: NDArray[np.int16], rate: int) -> None:
        """Pass a buffer from PortAudio's thread to the event loop."""
        mono = buffer.mean(axis=1).astype("<i2")
        self._loop.call_soon_threadsafe(self._forward, mono.tobytes(), rate)

    def _forward(self, sound: bytes, rate: int) -> None:
        if not self._keep:
            return
        if not self._begun:
            self._begun = True
            self._send(wire.Talk(rate, self._until_silence))
        self._last_sound, self._audible = self._loop.time(), self._audible or any(sound)
        self._send(sound)
