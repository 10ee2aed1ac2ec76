"""One utterance. Its sound goes from the device to the link, and is kept nowhere."""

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
        self._wanted = True
        self.was_live = self._begun = self._audible = False
        self._heard = 0.0

    @property
    def open(self) -> bool:
        return not self._ended.is_set()

    def finish(self) -> None:
        self._ended.set()

    def cancel(self) -> None:
        self._wanted = False
        self._ended.set()

    async def record(
        self, devices: Devices, wanted: int | str, seconds: float, live: Callable[[], None]
    ) -> None:
        """`live` is called once the microphone is open. Raises what the user should be told."""
        stream = await devices.open("input", wanted, wire.RATE, self._captured)
        try:
            self.was_live = True
            live()
            self._heard = started = self._loop.time()
            await self._last(started + seconds, lambda: stream.active)
            cut_short, finished = self.open, self._wanted and not self.open
            if finished:
                await asyncio.sleep(TAIL_SECONDS)
        finally:
            self._ended.set()
            await devices.close(stream)
            if self._begun:
                self._send(wire.Done() if self._wanted else wire.Cancel())
            self._wanted = False
        if cut_short:
            raise KthuluError(f"The microphone closed at its limit of {seconds:g} s.")
        if finished and not self._audible and self._heard > started + 1:
            raise KthuluError(
                "The microphone gave pure silence. Unmute it, or let your terminal use it."
            )

    async def _last(self, deadline: float, active: Callable[[], bool]) -> None:
        while self.open and (now := self._loop.time()) < deadline:
            if not active() or now > self._heard + STALL_SECONDS:
                raise KthuluError("The microphone has gone. Plug it in again.")
            with suppress(TimeoutError):
                async with asyncio.timeout(min(0.2, deadline - now)):
                    await self._ended.wait()

    def _captured(self, buffer: NDArray[np.int16], rate: int) -> None:
        """In PortAudio's thread."""
        mono = buffer.mean(axis=1).astype("<i2")
        self._loop.call_soon_threadsafe(self._pass_on, mono.tobytes(), rate)

    def _pass_on(self, sound: bytes, rate: int) -> None:
        if not self._wanted:
            return
        if not self._begun:
            self._begun = True
            self._send(wire.Talk(rate, self._until_silence))
        self._heard, self._audible = self._loop.time(), self._audible or any(sound)
        self._send(sound)
