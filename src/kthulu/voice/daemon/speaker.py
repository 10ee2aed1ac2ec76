"""Plays queued sound in order, holding the device only while there is something to play."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from kthulu.protocol.errors import KthuluError
from kthulu.voice.daemon.devices import Devices

RATE = 22_050
LINGER_SECONDS = 3.0
STALL_SECONDS = 5.0
MAX_QUEUED = 10_000
Samples = NDArray[np.int16]


class Speaker:
    def __init__(
        self, devices: Devices, wanted: int | str, on_error: Callable[[str], None]
    ) -> None:
        self._devices, self._wanted, self._on_error = devices, wanted, on_error
        self._queue: deque[Samples | Callable[[], None]] = deque()
        self._rest: Samples = np.zeros(0, np.int16)
        """These samples of the current piece, at the device's rate, are still to be played."""
        self._lock, self._has_work = Lock(), asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._last_callback = self._last_sound = 0.0

    def play(self, sound: bytes) -> None:
        self._add(np.frombuffer(sound, "<i2", len(sound) // 2))

    def beep(self, pitch: int) -> None:
        swell = np.hanning(RATE // 12)
        wave = np.sin(2 * np.pi * pitch / RATE * np.arange(len(swell)))
        self._add((5000 * swell * wave).astype(np.int16))

    def then(self, reached: Callable[[], None]) -> None:
        """Call `reached` once everything queued so far has been played or dropped."""
        self._add(reached)

    def stop_speaking(self) -> None:
        with self._lock:
            waiting = [each for each in self._queue if callable(each)]
            self._queue.clear()
            self._rest = self._rest[:0]
        for reached in waiting:
            reached()

    async def run(self) -> None:
        last_error = ""
        while True:
            await self._has_work.wait()
            try:
                await self._play_all()
                last_error = ""
            except KthuluError as error:
                if str(error) != last_error:
                    self._on_error(last_error := str(error))
                self.stop_speaking()
            if not self._queue:
                self._has_work.clear()

    def _add(self, piece: Samples | Callable[[], None]) -> None:
        if len(self._queue) < MAX_QUEUED:
            self._queue.append(piece)
            self._has_work.set()

    async def _play_all(self) -> None:
        stream = await self._devices.open("output", self._wanted, RATE, self._fill)
        self._last_callback = self._last_sound = time.monotonic()
        try:
            while self._queue or time.monotonic() < self._last_sound + LINGER_SECONDS:
                await asyncio.sleep(0.1)
                if not stream.active or time.monotonic() > self._last_callback + STALL_SECONDS:
                    raise KthuluError("The speaker has gone. Plug it in again.")
        finally:
            await self._devices.close(stream)

    def _fill(self, buffer: Samples, rate: int) -> None:
        """Fill the device's buffer, in PortAudio's thread."""
        self._last_callback = time.monotonic()
        with self._lock:
            while len(buffer) and (len(self._rest) or self._queue):
                self._last_sound = self._last_callback
                if len(self._rest):
                    now, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
                    buffer[: len(now)] = now[:, None]
                    buffer = buffer[len(now) :]
                elif callable(piece := self._queue.popleft()):
                    self._loop.call_soon_threadsafe(piece)
                else:
                    self._rest = _resample(rate, piece)
        buffer[:] = 0


def _resample(rate: int, samples: Samples) -> Samples:
    if rate == RATE or not len(samples):
        return samples
    positions = np.arange(round(len(samples) * rate / RATE)) * (RATE / rate)
    return np.asarray(np.interp(positions, np.arange(len(samples)), samples), np.int16)
