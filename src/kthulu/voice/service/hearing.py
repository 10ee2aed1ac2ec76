"""From a stream of sound to partial and final transcripts. The sound lives only in memory."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import printable
from kthulu.voice import wire
from kthulu.voice.service.audio import WIDTH, Resampler
from kthulu.voice.service.engines import LOADING, Engines, Span
from kthulu.voice.service.spelling import Names

# In samples.
STEP = wire.RATE * 3 // 10
MARGIN = wire.RATE * 3 // 10
PARTIAL_EVERY = wire.RATE * 8 // 10
SETTLE, WINDOW = 20 * wire.RATE, 29 * wire.RATE
PATIENCE = 10 * wire.RATE
LONGEST = wire.LONGEST_UTTERANCE_SECONDS * wire.RATE
MOST_UNFINISHED = 4

Tell = Callable[[wire.Message], object]
log = logging.getLogger("kthulu.voice")


class Microphone:
    """One connection's utterances. Their ends are told in the order that they began."""

    def __init__(self, engines: Engines, pause_seconds: float, to_sender: Tell) -> None:
        self._engines, self._to_sender = engines, to_sender
        self._pause = int(pause_seconds * wire.RATE)
        self._open: _Utterance | None = None
        self._unfinished: dict[asyncio.Task[None], _Utterance] = {}

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def begin(self, talk: wire.Talk, names: Names, tell: Tell) -> None:
        self.finish()
        if self._engines.unavailable:
            raise KthuluError(self._engines.unavailable)
        if len(self._unfinished) >= MOST_UNFINISHED:
            raise KthuluError("What was said before is still being transcribed. Wait for it.")
        self._open = _Utterance(self._engines, talk, self._pause, names, tell, self.cut_short)
        task = asyncio.create_task(self._conclude(self._open, list(self._unfinished)))
        self._unfinished[task] = self._open
        task.add_done_callback(self._unfinished.pop)

    def hear(self, sound: bytes) -> None:
        if self._open:
            self._open.hear(sound)

    def finish(self) -> None:
        if utterance := self._open:
            self._open = None
            utterance.finish()
            utterance.tell(wire.Done())

    def cut_short(self) -> None:
        """Finishes it, though the sender has not."""
        if self._open:
            self._to_sender(wire.Done())
            self.finish()

    def cancel(self) -> None:
        if utterance := self._open:
            self._open = None
            utterance.work.cancel()

    def close(self) -> None:
        self._open = None
        for utterance in self._unfinished.values():
            utterance.work.cancel()

    async def _conclude(self, utterance: "_Utterance", earlier: list[asyncio.Task[None]]) -> None:
        await asyncio.wait([utterance.work, *earlier])
        if self._open is utterance:
            self._open = None
            self._to_sender(wire.Cancel())
        if utterance.work.cancelled():
            utterance.tell(wire.Cancel())
        elif error := utterance.work.exception():
            if not isinstance(error, KthuluError):
                log.error("A fault in the speech service", exc_info=error)
            utterance.tell(wire.Problem(str(error)[:1000]))
            utterance.tell(wire.Cancel())
        else:
            utterance.tell(wire.Final(utterance.work.result()))


class _Utterance:
    """A long one is settled piece by piece, at its pauses, so its end is never far behind."""

    def __init__(
        self,
        engines: Engines,
        talk: wire.Talk,
        pause: int,
        names: Names,
        tell: Tell,
        enough: Callable[[], object],
    ) -> None:
        self._engines, self._talk, self._pause, self._names = engines, talk, pause, names
        self.tell, self._enough = tell, enough
        self._resampler = Resampler(talk.rate, wire.RATE)
        self._sound = bytearray()
        """What is not settled. It begins at sample `_offset` of the whole."""
        self._offset = self._looked = self._guessed = self._speech_ended = 0
        self._settled: list[str] = []
        self._over, self._news = False, asyncio.Event()
        self._partial: asyncio.Task[None] | None = None
        self.work = asyncio.create_task(self._transcript())

    def hear(self, sound: bytes) -> None:
        self._sound += self._resampler(sound)
        heard = self._offset + len(self._sound) // WIDTH
        if heard > LONGEST:
            self._enough()
        elif heard - self._looked >= STEP:
            self._news.set()

    def finish(self) -> None:
        self._sound += self._resampler.rest()
        self._over = True
        self._drop_partial()
        self._news.set()

    async def _transcript(self) -> str:
        with self._engines.in_use():
            try:
                if self._engines.status is LOADING:
                    await self._engines.loaded()
                while not await self._step():
                    pass
            finally:
                self._drop_partial()
        return self._text()

    async def _step(self) -> bool:
        """True once all is settled."""
        await self._news.wait()
        sound = bytes(self._sound[: WINDOW * WIDTH])
        length, is_all = len(sound) // WIDTH, len(sound) == len(self._sound)
        last, self._looked = self._over and is_all, self._offset + length
        if is_all:
            self._news.clear()
        spans = await self._engines.ears.speech(sound)
        if spans:
            self._speech_ended = self._offset + spans[-1][1]
        quiet = self._looked - self._speech_ended
        patience = self._pause if self._speech_ended else PATIENCE
        if self._talk.until_silence and not self._over and quiet >= patience:
            self._enough()
        elif cut := length if last else _cut(spans, length):
            self._drop_partial()
            if speech := _spoken(sound[: cut * WIDTH], spans):
                self._settled.append(await self._heard(speech, final=True))
            del self._sound[: cut * WIDTH]
            self._offset += cut
        elif self._is_time_to_guess():
            self._guessed = self._speech_ended
            self._partial = asyncio.create_task(self._guess(_spoken(sound, spans)))
        return last

    def _is_time_to_guess(self) -> bool:
        idle = self._partial is None or self._partial.done()
        fresh = self._speech_ended - max(self._guessed, self._offset)
        due = fresh >= PARTIAL_EVERY or (fresh > 0 and self._looked - self._speech_ended >= STEP)
        return self._talk.partials and idle and due and not self._over

    async def _guess(self, speech: bytes) -> None:
        with suppress(KthuluError):  # the final will say so
            if words := await self._heard(speech, final=False):
                self.tell(wire.Partial(self._text(words)))

    async def _heard(self, speech: bytes, *, final: bool) -> str:
        return await self._engines.ears.transcribe(speech, self._names.prompt, final=final)

    def _drop_partial(self) -> None:
        if self._partial:
            self._partial.cancel()

    def _text(self, *more: str) -> str:
        text = " ".join(" ".join([*self._settled, *more]).split())
        return printable(self._names.restored(text)) if any(map(str.isalnum, text)) else ""


def _cut(spans: list[Span], length: int) -> int:
    """Up to where to settle now: the middle of the longest late pause, or 0 for not yet."""
    if length < SETTLE:
        return 0
    if not spans:
        return length - wire.RATE
    edges = pairwise([(0, 0), *spans, (length, length)])
    pauses = [(start - end, (start + end) // 2) for (_, end), (start, _) in edges]
    late = [(width, middle) for width, middle in pauses if middle > length // 3 and width > MARGIN]
    if length < WINDOW:
        return max(late, default=(0, 0))[1]
    return max(((w, m) for w, m in pauses if m > length // 3), default=(0, length))[1]


def _spoken(sound: bytes, spans: list[Span]) -> bytes:
    """Without the long silences, in which Whisper makes up words."""
    pieces, done = [], 0
    for start, end in spans:
        if start * WIDTH < len(sound):
            pieces.append(sound[max(start - MARGIN, done) * WIDTH : (end + MARGIN) * WIDTH])
            done = end + MARGIN
    return b"".join(pieces)
