"""Resamples mono 16-bit PCM, and converts it to and from audio files."""

import io
from pathlib import Path
from typing import Any, BinaryIO

import av

from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.voice.wire import MAX_UTTERANCE_SECONDS

WIDTH = 2
# Before version 19, which has no such option, PyAV refuses a file whose tags are not UTF-8.
_ANY_TAGS: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
FORMATS = {
    "": ("wav", "pcm_s16le"),
    ".wav": ("wav", "pcm_s16le"),
    ".flac": ("flac", "flac"),
    ".mp3": ("mp3", "libmp3lame"),
    ".m4a": ("ipod", "aac"),
    ".ogg": ("ogg", "libopus"),
    ".opus": ("ogg", "libopus"),
}
# Others, such as playlists, would open files and addresses of their own.
_READABLE = "wav,w64,aiff,au,caf,flac,mp3,aac,ac3,amr,ogg,mov,matroska,asf,avi,wv"


class Resampler:
    """Resamples a stream whose chunks may end in the middle of a sample."""

    def __init__(self, source: int, target: int) -> None:
        self._rate, self._odd = source, b""
        self._inner = None if source == target else av.AudioResampler("s16", "mono", target)

    def __call__(self, data: bytes) -> bytes:
        data = self._odd + data
        whole = len(data) - len(data) % WIDTH
        data, self._odd = data[:whole], data[whole:]
        if self._inner is None or not data:
            return data
        return _pcm(self._inner.resample(_frame(data, self._rate)))

    def rest(self) -> bytes:
        return _pcm(self._inner.resample(None)) if self._inner else b""


def resample(sound: bytes, source: int, target: int) -> bytes:
    resampler = Resampler(source, target)
    return resampler(sound) + resampler.rest()


def decode(file: BinaryIO, name: str, rate: int = 0) -> tuple[bytes, int]:
    """Decode a file to PCM at `rate`, or by default its own, and return both."""
    sound, shape = bytearray(), None
    resampler: Any = None
    try:
        with av.open(file, options={"format_whitelist": _READABLE}, **_ANY_TAGS) as c:
            for frame in c.decode(c.streams.audio[0]) if c.streams.audio else ():
                rate = rate or frame.rate
                if shape != (shape := (frame.format.name, frame.layout.name, frame.rate)):
                    sound += _pcm(resampler.resample(None)) if resampler else b""
                    resampler = av.AudioResampler("s16", "mono", rate)
                sound += _pcm(resampler.resample(frame))
                if len(sound) > MAX_UTTERANCE_SECONDS * rate * WIDTH:
                    minutes = MAX_UTTERANCE_SECONDS // 60
                    raise KthuluError(f"{name} is longer than {minutes} minutes. Cut it up.")
            sound += _pcm(resampler.resample(None)) if resampler else b""
    except (av.FFmpegError, ValueError, OSError):
        raise KthuluError(
            f"{name} is damaged, or is not sound. Use WAV, FLAC, MP3, M4A, Ogg or WebM."
        ) from None
    if not sound:
        raise KthuluError(f"{name} holds no sound. Record it again.")
    return bytes(sound), rate


def format_of(path: Path) -> tuple[str, str]:
    if (found := FORMATS.get(path.suffix.lower())) is None:
        known = ", ".join(filter(None, FORMATS))
        raise UsageError(f"Cannot write a {path.suffix} file. Use one of {known}.")
    return found


def encode(sound: bytes, rate: int, container: str, codec: str) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, 48_000 if codec == "libopus" else rate, layout="mono")
        frame = _frame(sound, rate)
        frame.pts = 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _frame(sound: bytes, rate: int) -> Any:
    frame = av.AudioFrame("s16", "mono", len(sound) // WIDTH)
    frame.planes[0].update(sound.ljust(frame.planes[0].buffer_size, b"\0"))
    frame.rate = rate
    return frame


def _pcm(frames: list[Any]) -> bytes:
    return b"".join(bytes(frame.planes[0])[: frame.samples * WIDTH] for frame in frames)
