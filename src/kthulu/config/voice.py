"""`[voice]`: speech to text and back. `docs/reference/voice.md` says what each does."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from kthulu.config.boss import Priority
from kthulu.config.kinds import Fraction, Seconds, Section


class SpeechServer(Section, frozen=True):
    """`[voice.server]`: speaks in place of Piper."""

    url: str = ""
    api_key: str | None = None
    model: str = "tts-1"
    voice: str = "alloy"
    exaggeration: Annotated[float, Meta(ge=0, le=10)] | None = None
    cfg_weight: Fraction | None = None
    extra: dict[str, Any] = field(default_factory=dict)


class VoiceSettings(Section, frozen=True):
    # What a session goes by.
    speak: bool = True
    send: bool = False
    talk_key: str = "ctrl-t"
    # What the speech service goes by.
    whisper: str = ""
    language: str = "en"
    device: Literal["auto", "cpu", "gpu"] = "auto"
    voice: str = "en_US-ljspeech-medium"
    speed: Annotated[float, Meta(ge=0.25, le=4)] = 1.0
    server: SpeechServer = field(default_factory=SpeechServer)
    pause_seconds: Annotated[float, Meta(ge=0.3, le=10)] = 1.2
    port: Annotated[int, Meta(ge=0, le=65535)] = 31770
    hosts: tuple[str, ...] = ()
    idle_minutes: Seconds = 10
    priority: Priority = "normal"
    memory: int | str | None = None
