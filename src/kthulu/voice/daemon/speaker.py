"""Plays what it is given, in order. It holds the device only while there is something to play."""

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
MOST_QUEUED = 10_000
Samples = NDArray[np.int16]


class Speaker:
    def __init__(self, devices: Devices, wanted: int | str, trouble: Callable[[str], None]) -> None:
        self._devices, self._wanted, self._trouble = devices, wanted, trouble
        self._queue: deque[Samples | Callable[[], None]] = deque()
        self._rest: Samples = np.zeros(0, np.int16)
        """Of the piece being played, at the device's rate."""
        self._lock, self._given = Lock(), asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._asked = self._busy = 0.0
        """When the device last asked for sound, and when it last got some."""

    def play(self, sound: bytes) -> None:
        self._add(np.frombuffer(sound, "<i2", len(sound) // 2))

    def beep(self, pitch: int) -> None:
        swell = np.hanning(RATE // 12)
        wave = np.sin(2 * np.pi * pitch / RATE * np.arange(len(swell)))
        self._add((5000 * swell * wave).astype(np.int16))

    def then(self, reached: Callable[[], None]) -> None:
        """Call it once all before it has been played or dropped."""
        self._add(reached)

    def hush(self) -> None:
        with self._lock:
            waiting = [each for each in self._queue if callable(each)]
            self._queue.clear()
            self._rest = self._rest[:0]
        for reached in waiting:
            reached()

    async def run(self) -> None:
        said = ""
        while True:
            await self._given.wait()
            try:
                await self._play_all()
                said = ""
            except KthuluError as error:
                if str(error) != said:
                    self._trouble(said := str(error))
                self.hush()
            if not self._queue:
                self._given.clear()

    def _add(self, piece: Samples | Callable[[], None]) -> None:
        if len(self._queue) < MOST_QUEUED:
            self._queue.append(piece)
            self._given.set()

    async def _play_all(self) -> None:
        stream = await self._devices.open("output", self._wanted, RATE, self._fill)
        self._asked = self._busy = time.monotonic()
        try:
            while self._queue or time.monotonic() < self._busy + LINGER_SECONDS:
                await asyncio.sleep(0.1)
                if not stream.active or time.monotonic() > self._asked + STALL_SECONDS:
                    raise KthuluError("The speaker has gone. Plug it in again.")
        finally:
            await self._devices.close(stream)

    def _fill(self, buffer: Samples, rate: int) -> None:
        """In PortAudio's thread."""
        self._asked = time.monotonic()
        with self._lock:
            while len(buffer) and (len(self._rest) or self._queue):
                self._busy = self._asked
                if len(self._rest):
                    now, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
                    buffer[: len(now)] = now[:, None]
                    buffer = buffer[len(now) :]
                elif callable(piece := self._queue.popleft()):
                    self._loop.call_soon_threadsafe(piece)
                else:
                    self._rest = _at(rate, piece)
        buffer[:] = 0


def _at(rate: int, samples: Samples) -> Samples:
    if rate == RATE or not len(samples):
        return samples
    moments = np.arange(round(len(samples) * rate / RATE)) * (RATE / rate)
    return np.asarray(np.interp(moments, np.arange(len(samples)), samples), np.int16)
