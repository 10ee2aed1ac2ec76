"""Implements the speech engines with Whisper, Piper or a remote server."""

import asyncio
import io
import os
from collections.abc import Mapping, Sequence

from kthulu.boss import hardware
from kthulu.config.settings import ServerSettings, VoiceSettings
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line, well_formed
from kthulu.runtime import http
from kthulu.voice.service import audio, models
from kthulu.voice.service.worker import ModelWorker
from kthulu.voice.wire import RATE

MAX_THREADS = 8
SERVER_SECONDS = 120
Span = tuple[int, int]
"""A span is the first and last sample of a stretch of speech."""


class MissingEngine:
    """Stands in for an engine that the service lacks, and raises the reason when used."""

    pids = ()

    def __init__(self, reason: str = "") -> None:
        self._reason = reason

    async def start(self, environment: Mapping[str, str]) -> None:
        pass

    async def stop(self) -> None:
        pass

    async def speak(self, text: str) -> tuple[bytes, int]:
        raise KthuluError(self._reason)

    async def speech(self, sound: bytes) -> list[Span]:
        raise KthuluError(self._reason)

    async def transcribe(self, sound: bytes, hints: Sequence[str], *, final: bool) -> str:
        raise KthuluError(self._reason)


class Whisper(ModelWorker):
    """Takes sound at 16 kHz that is at most 30 s long."""

    def __init__(self, model: models.WhisperModel, on_gpu: bool, language: str) -> None:
        language = language.strip().lower().replace("_", "-").partition("-")[0] or "auto"
        options = {"path": str(model.path), "gpu": on_gpu, "language": language}
        advice = "Check whisper and language under [voice]"
        advice += ', or set device = "cpu" there.' if on_gpu else "."
        super().__init__("Whisper", "whisper_process", options | {"threads": _threads()}, advice)

    async def start(self, environment: Mapping[str, str]) -> None:
        folders = [os.environ.get("LD_LIBRARY_PATH"), models.cublas_folder()]
        path = os.pathsep.join(str(each) for each in folders if each)
        await super().start({**environment, **({"LD_LIBRARY_PATH": path} if path else {})})
        silence = bytes(RATE * audio.WIDTH)
        await self.speech(silence)
        await self.transcribe(silence, (), final=False)

    async def speech(self, sound: bytes) -> list[Span]:
        return [(start, end) for start, end in (await self.call({}, sound))[0]["spans"]]

    async def transcribe(self, sound: bytes, hints: Sequence[str], *, final: bool) -> str:
        return str((await self.call({"hints": list(hints), "final": final}, sound))[0]["text"])


class Piper(ModelWorker):
    def __init__(self, voice: models.PiperVoice, speed: float) -> None:
        options = {"path": str(voice.path), "speed": speed, "threads": _threads()}
        super().__init__("Piper", "piper_process", options, "Check voice.voice.")

    async def start(self, environment: Mapping[str, str]) -> None:
        await super().start({})
        await self.speak("This is never heard, and warms it up.")

    async def speak(self, text: str) -> tuple[bytes, int]:
        reply, sound = await self.call({"text": well_formed(text)})
        return sound, reply["rate"]


class RemoteSynthesizer(MissingEngine):
    """Calls OpenAI's speech route, or the `/tts` route of Chatterbox-TTS-Server."""

    def __init__(self, settings: VoiceSettings) -> None:
        server = settings.server
        url = server.url.rstrip("/").removesuffix("/audio/speech")
        self._to = http.endpoint(url, server.api_key, ServerSettings())
        self._fields: dict[str, object]
        if self._to.url.endswith("/tts"):
            self._url, self._text = self._to.url, "text"
            self._fields = {"output_format": "wav", "speed_factor": settings.speed}
            self._fields["predefined_voice_id"] = server.voice
        else:
            self._url, self._text = f"{self._to.url}/audio/speech", "input"
            self._fields = {"response_format": "wav", "speed": settings.speed}
            self._fields |= {"model": server.model, "voice": server.voice}
        emotion = {"exaggeration": server.exaggeration, "cfg_weight": server.cfg_weight}
        self._fields |= {name: value for name, value in emotion.items() if value is not None}
        self._fields |= server.extra

    async def speak(self, text: str) -> tuple[bytes, int]:
        body = encoded(self._fields | {self._text: text})
        try:
            async with asyncio.timeout(SERVER_SECONDS):
                status, answer = await http.fetch(self._to, self._url, body)
        except TimeoutError:
            raise self._failed(f"gave no answer in {SERVER_SECONDS} s") from None
        except http.TransportError as error:
            raise self._failed(f"failed: {error.cause}") from None
        if status != 200:
            said = one_line(answer.decode(errors="replace"), 200)
            raise self._failed(f"answered {status}: {said or 'no reason given'}")
        try:
            return await asyncio.to_thread(audio.decode, io.BytesIO(answer), "")
        except KthuluError:
            raise self._failed("answered with something that is not sound") from None

    def _failed(self, how: str) -> KthuluError:
        return KthuluError(f"The speech server {how}. Check it, and [voice.server].")


def _threads() -> int:
    return min(hardware.machine().cores, MAX_THREADS)
