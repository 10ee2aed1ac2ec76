"""Synthesizes a phrase at a time, so that one is heard while the next is being made."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Callable, Iterator

from kthulu.protocol.errors import KthuluError
from kthulu.voice import wire
from kthulu.voice.connection import Connection
from kthulu.voice.service.audio import WIDTH, resample
from kthulu.voice.service.engines import Engines

FIRST_PHRASE, MAX_PHRASE, MIN_PHRASE = 40, 300, 12
CHARACTERS_PER_BUFFERED_SECOND = 50
MAX_BUFFERED_SECONDS, FRAME_SECONDS, BREATH_SECONDS = 10, 0.2, 0.2
MAX_QUEUED = 1_000
_SENTENCE = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)[.!?…][\"')\]]*\s|[。！？]|\n")
_BREAKS = (
    re.compile(r"[,;:)—–]\s|[，、；]"),
    re.compile(r"\s(?=(?:and|but|or|so|because|which|that|when|where|while|if|unless)\s)"),
    re.compile(r"\s(?=(?:to|in|on|of|for|with|from|by|before|after)\s)"),
    re.compile(r"\s"),
)


def phrases(text: str, max_length: Callable[[], int]) -> Iterator[str]:
    """Yield sentences, split at a clause when one is longer than `max_length` allows."""
    while text := text.lstrip():
        limit = max_length()
        if sentence := _SENTENCE.search(text, 0, limit + MIN_PHRASE):
            end = sentence.end()
        elif len(text) <= limit + MIN_PHRASE:
            end = len(text)
        else:
            found = ([*pattern.finditer(text, MIN_PHRASE, limit + 10)] for pattern in _BREAKS)
            end = next((each[-1].end() for each in found if each), limit)
        phrase, text = text[:end].strip(), text[end:]
        if any(map(str.isalnum, phrase)):
            # A comma keeps the voice from falling as if the sentence were over.
            yield f"{phrase}," if text and not sentence and phrase[-1].isalnum() else phrase


class SpeechQueue:
    """Speaks one connection's texts in order, paced to playback if it has a `rate`."""

    def __init__(
        self,
        engines: Engines,
        peer: Connection,
        failed: Callable[[int, str], object],
        rate: int = 0,
    ) -> None:
        self._engines, self._peer, self._failed = engines, peer, failed
        self._rate, self._live = rate, bool(rate)
        self._queue: deque[wire.Speak] = deque()
        self._task: asyncio.Task[None] | None = None
        self._playing_until = 0.0

    def add(self, speak: wire.Speak) -> None:
        if len(self._queue) >= MAX_QUEUED:
            self._failed(speak.id, "Too much is waiting to be spoken. The rest is left out.")
            return
        self._queue.append(speak)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    def stop_speaking(self) -> None:
        if self._task:
            self._task.cancel()
        self._queue.clear()
        self._task, self._playing_until = None, 0.0

    async def _run(self) -> None:
        while self._queue:
            speak = self._queue.popleft()
            try:
                await self._say(speak.text)
                self._peer.send(wire.Mark(speak.id))
            except KthuluError as error:
                self._failed(speak.id, str(error))
            except Exception as error:  # or whoever waits for the mark would wait for ever
                self._failed(speak.id, f"Speaking failed: {type(error).__name__}: {error}")

    async def _say(self, text: str) -> None:
        for number, phrase in enumerate(phrases(text, self._max_phrase)):
            await self._engines.loaded()
            sound, rate = await self._engines.synthesizer.speak(phrase)
            if not (self._live or number):
                self._rate = rate
                self._peer.send(wire.Sound(rate))
            sound = resample(sound, rate, self._rate)
            if not phrase.endswith(","):
                sound += bytes(int(BREATH_SECONDS * self._rate) * WIDTH)
            await self._play(sound)

    async def _play(self, sound: bytes) -> None:
        step = int(FRAME_SECONDS * self._rate) * WIDTH
        for start in range(0, len(sound), step):
            if self._live:
                await asyncio.sleep(self._buffered_seconds() - MAX_BUFFERED_SECONDS)
            self._peer.send(frame := sound[start : start + step])
            seconds = len(frame) / WIDTH / self._rate
            self._playing_until = time.monotonic() + self._buffered_seconds() + seconds
            await self._peer.drained()

    def _buffered_seconds(self) -> float:
        return max(self._playing_until - time.monotonic(), 0)

    def _max_phrase(self) -> int:
        """Return how long a phrase can be synthesized before the buffered sound runs out."""
        extra = int(self._buffered_seconds() * CHARACTERS_PER_BUFFERED_SECOND)
        return min(FIRST_PHRASE + extra, MAX_PHRASE)
