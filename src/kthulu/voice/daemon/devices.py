"""Finds sound devices, and opens each in a format that it takes."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal

from kthulu.config import extras
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line

Kind = Literal["input", "output"]
NAMES: dict[Kind, str] = {"input": "microphone", "output": "speaker"}
LATENCY = {"input": 0.15, "output": 0.1}
"""With less latency than this, in seconds, a busy machine drops sound."""
_LIST = "`kthulu voice devices` lists them."
_PROBE = "import resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); import sounddevice"


def portaudio() -> Any:
    # PortAudio aborts on some configurations of ALSA, with stderr shut, so a child goes first.
    if sys.platform == "linux" and "sounddevice" not in sys.modules:
        probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], input=b"", capture_output=True)
        if probe.returncode < 0:
            raise KthuluError(
                "PortAudio crashes as it starts, as it does when ALSA's configuration defines no "
                "device. Check ALSA_CONFIG_PATH and ~/.asoundrc, or reinstall ALSA's "
                "configuration (libasound2-data on Debian)."
            )
    try:
        import sounddevice
    except ImportError:
        advice = extras.command("daemon")
        raise KthuluError(f"Sound needs Kthulu's daemon extra. Install it with: {advice}") from None
    except Exception as error:
        raise KthuluError(
            f"Sound needs PortAudio ({error}). Install your system's package of it, as in "
            "`sudo apt install libportaudio2`."
        ) from None
    return sounddevice


class Devices:
    """PortAudio blocks and is not safe across threads, so one thread makes every call."""

    def __init__(self) -> None:
        self._library = portaudio()
        self._thread = ThreadPoolExecutor(1)
        self._streams: set[Any] = set()

    def listing(self, kind: Kind) -> dict[int, Any]:
        found = enumerate(self._library.query_devices())
        return {number: each for number, each in found if each[f"max_{kind}_channels"]}

    def find(self, kind: Kind, wanted: int | str) -> int:
        """Find a device by number or part of its name, never substituting another for it."""
        found, words, what = self.listing(kind), str(wanted).lower(), NAMES[kind]
        if not found:
            raise KthuluError(f"This machine has no {what}. Plug one in.")
        if not words:
            default = self._library.default.device[kind == "output"]
            return int(default) if default in found else min(found)
        names = {number: each["name"].lower() for number, each in found.items()}
        if words.isdecimal():
            matching = [number for number in names if str(number) == words]
        else:
            matching = [number for number in names if names[number] == words][:1]
            matching = matching or [number for number in names if words in names[number]]
        if len(matching) != 1:
            how_many = f"{len(matching)} {what}s match" if matching else f"No {what} matches"
            raise KthuluError(f'{how_many} "{one_line(str(wanted), 60)}". {_LIST}')
        return matching[0]

    async def open(self, kind: Kind, wanted: int | str, rate: int, callback: Any) -> Any:
        """Start a stream of int16, which is mono at `rate` if the device takes that.

        `callback` gets the buffer, as frames by channels, and the rate.
        """

        def opened() -> Any:
            try:
                return self._open(kind, wanted, rate, callback)
            except KthuluError:
                if self._streams:
                    raise
            # PortAudio learns of devices that came or went only by starting afresh.
            with suppress(self._library.PortAudioError):
                self._library._terminate()
            try:
                self._library._initialize()
                return self._open(kind, wanted, rate, callback)
            except self._library.PortAudioError as error:
                raise KthuluError(f"The sound system failed: {error.args[0]}.") from None

        opening = asyncio.wrap_future(self._thread.submit(opened))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            with suppress(KthuluError):
                await self.close(await opening)
            raise

    async def close(self, stream: Any) -> None:
        def closing() -> None:
            self._streams.discard(stream)
            stream.close()

        closed = asyncio.wrap_future(self._thread.submit(closing))
        try:
            await asyncio.shield(closed)
        finally:  # even a daemon that is ending waits until the microphone is closed
            await closed

    def _open(self, kind: Kind, wanted: int | str, rate: int, callback: Any) -> Any:
        library, reason = self._library, ""
        number = self.find(kind, wanted)
        device = library.query_devices(number)
        max_channels = device[f"max_{kind}_channels"]
        for each in dict.fromkeys((rate, round(device["default_samplerate"]), 48_000, 44_100)):
            for channels in dict.fromkeys((1, min(2, max_channels), max_channels)):
                stream = None
                try:
                    stream = (library.InputStream if kind == "input" else library.OutputStream)(
                        device=number,
                        samplerate=each,
                        channels=channels,
                        dtype="int16",
                        latency=LATENCY[kind],
                        callback=lambda buffer, *_, rate=each: callback(buffer, rate),
                    )
                    stream.start()
                except library.PortAudioError as error:
                    reason = reason or str(error.args[0]).rpartition(": ")[2]
                    if stream is not None:
                        stream.close()
                else:
                    self._streams.add(stream)
                    return stream
        name = one_line(device["name"], 60)
        raise KthuluError(f'Cannot open the {NAMES[kind]} "{name}": {reason}. {_LIST}')
