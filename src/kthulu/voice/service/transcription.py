"""Turns streamed sound into partial and final transcripts, keeping it only in memory."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import printable
from kthulu.voice import wire
from kthulu.voice.service.audio import WIDTH, Resampler
from kthulu.voice.service.backends import Span
from kthulu.voice.service.engines import LOADING, Engines
from kthulu.voice.service.vocabulary import Vocabulary

# In samples.
STEP = wire.RATE * 3 // 10
MARGIN = wire.RATE * 3 // 10
PARTIAL_EVERY = wire.RATE * 8 // 10
MIN_SEGMENT, WINDOW = 20 * wire.RATE, 29 * wire.RATE
INITIAL_SILENCE = 10 * wire.RATE
MAX_SAMPLES = wire.MAX_UTTERANCE_SECONDS * wire.RATE
MAX_UNFINISHED = 4

Send = Callable[[wire.Message], object]
log = logging.getLogger("kthulu.voice")


class Transcriber:
    """Transcribes one connection's utterances, and reports them in the order that they began."""

    def __init__(self, engines: Engines, pause_seconds: float, to_sender: Send) -> None:
        self._engines, self._to_sender = engines, to_sender
        self._pause = int(pause_seconds * wire.RATE)
        self._open: _Utterance | None = None
        self._unfinished: dict[asyncio.Task[None], _Utterance] = {}

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def begin(self, talk: wire.Talk, names: Vocabulary, send: Send) -> None:
        self.finish()
        if self._engines.unavailable:
            raise KthuluError(self._engines.unavailable)
        if len(self._unfinished) >= MAX_UNFINISHED:
            raise KthuluError("What was said before is still being transcribed. Wait for it.")
        self._open = _Utterance(self._engines, talk, self._pause, names, send, self.cut_short)
        task = asyncio.create_task(self._report_result(self._open, list(self._unfinished)))
        self._unfinished[task] = self._open
        task.add_done_callback(self._unfinished.pop)

    def receive(self, message: wire.Message | bytes) -> None:
        """Take the sound of the open utterance, or its end."""
        if isinstance(message, bytes) and self._open:
            self._open.hear(message)
        elif isinstance(message, wire.Done):
            self.finish()
        elif isinstance(message, wire.Cancel):
            self.cancel()

    def finish(self) -> None:
        if utterance := self._open:
            self._open = None
            utterance.finish()
            utterance.send(wire.Done())

    def cut_short(self) -> None:
        """Finish the utterance before its sender has, and tell the sender."""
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

    async def _report_result(
        self, utterance: "_Utterance", earlier: list[asyncio.Task[None]]
    ) -> None:
        await asyncio.wait([utterance.work, *earlier])
        if self._open is utterance:
            self._open = None
            self._to_sender(wire.Cancel())
        if utterance.work.cancelled():
            utterance.send(wire.Cancel())
        elif error := utterance.work.exception():
            if not isinstance(error, KthuluError):
                log.error("A fault in the speech service", exc_info=error)
            utterance.send(wire.Problem(str(error)[:1000]))
            utterance.send(wire.Cancel())
        else:
            utterance.send(wire.Final(utterance.work.result()))


class _Utterance:
    """Transcribes a long utterance in segments, split at pauses, to keep up with it."""

    def __init__(
        self,
        engines: Engines,
        talk: wire.Talk,
        pause: int,
        names: Vocabulary,
        send: Send,
        stop: Callable[[], object],
    ) -> None:
        self._engines, self._talk, self._pause, self._names = engines, talk, pause, names
        self.send, self._stop = send, stop
        self._transcribe = partial(engines.recognizer.transcribe, hints=names.prompt)
        self._resampler = Resampler(talk.rate, wire.RATE)
        self._sound = bytearray()
        """This is the sound not yet transcribed, which begins at sample `_offset` of the whole."""
        self._offset = self._scanned = self._partial_end = self._speech_ended = 0
        self._segments: list[str] = []
        self._finished, self._new_audio = False, asyncio.Event()
        self._partial: asyncio.Task[None] | None = None
        self.work = asyncio.create_task(self._transcript())

    def hear(self, sound: bytes) -> None:
        self._sound += self._resampler(sound)
        heard = self._offset + len(self._sound) // WIDTH
        if heard > MAX_SAMPLES:
            self._stop()
        elif heard - self._scanned >= STEP:
            self._new_audio.set()

    def finish(self) -> None:
        self._sound += self._resampler.rest()
        self._finished = True
        self._drop_partial()
        self._new_audio.set()

    async def _transcript(self) -> str:
        with self._engines.in_use(self._stop):
            try:
                if self._engines.status is LOADING:
                    await self._engines.loaded()
                while not await self._step():
                    pass
            finally:
                self._drop_partial()
        return self._text()

    async def _step(self) -> bool:
        """Process the new sound, and return True once all of it is transcribed."""
        await self._new_audio.wait()
        sound = bytes(self._sound[: WINDOW * WIDTH])
        length, is_all = len(sound) // WIDTH, len(sound) == len(self._sound)
        last, self._scanned = self._finished and is_all, self._offset + length
        if is_all:
            self._new_audio.clear()
        spans = await self._engines.recognizer.speech(sound)
        if spans:
            self._speech_ended = self._offset + spans[-1][1]
        quiet = self._scanned - self._speech_ended
        max_silence = self._pause if self._speech_ended else INITIAL_SILENCE
        if self._talk.until_silence and not self._finished and quiet >= max_silence:
            self._stop()
        elif cut := length if last else _segment_end(spans, length):
            self._drop_partial()
            if speech := _speech_only(sound[: cut * WIDTH], spans):
                self._segments.append(await self._transcribe(speech, final=True))
            del self._sound[: cut * WIDTH]
            self._offset += cut
        elif self._is_partial_due():
            self._partial_end = self._speech_ended
            self._partial = asyncio.create_task(self._send_partial(_speech_only(sound, spans)))
        return last

    def _is_partial_due(self) -> bool:
        idle = self._partial is None or self._partial.done()
        fresh = self._speech_ended - max(self._partial_end, self._offset)
        due = fresh >= PARTIAL_EVERY or (fresh > 0 and self._scanned - self._speech_ended >= STEP)
        return self._talk.partials and idle and due and not self._finished

    async def _send_partial(self, speech: bytes) -> None:
        with suppress(KthuluError):  # the final will say so
            if words := await self._transcribe(speech, final=False):
                self.send(wire.Partial(self._text(words)))

    def _drop_partial(self) -> None:
        if self._partial:
            self._partial.cancel()

    def _text(self, *more: str) -> str:
        text = " ".join(" ".join([*self._segments, *more]).split())
        return printable(self._names.restored(text)) if any(map(str.isalnum, text)) else ""


def _segment_end(spans: list[Span], length: int) -> int:
    """Return the middle of the longest late pause, or 0 if the segment should go on."""
    if length < MIN_SEGMENT:
        return 0
    if not spans:
        return length - wire.RATE
    edges = pairwise([(0, 0), *spans, (length, length)])
    pauses = [(start - end, (start + end) // 2) for (_, end), (start, _) in edges]
    late = [(width, middle) for width, middle in pauses if middle > length // 3 and width > MARGIN]
    if length < WINDOW:
        return max(late, default=(0, 0))[1]
    return max(((w, m) for w, m in pauses if m > length // 3), default=(0, length))[1]


def _speech_only(sound: bytes, spans: list[Span]) -> bytes:
    """Remove the long silences, in which Whisper makes up words."""
    pieces, done = [], 0
    for start, end in spans:
        if start * WIDTH < len(sound):
            pieces.append(sound[max(start - MARGIN, done) * WIDTH : (end + MARGIN) * WIDTH])
            done = end + MARGIN
    return b"".join(pieces)
