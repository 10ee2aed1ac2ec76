"""The messages on the speech service's WebSockets, described in `docs/reference/voice.md`.

A text frame is one of these messages, as JSON with its kind in `type`. A binary frame is sound:
mono, signed 16-bit, little-endian. Readers skip kinds and fields that they do not know.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

VERSION = 1
PORT = 31770
HEALTH, DAEMON, SESSION, STT, TTS = "/health", "/ws/daemon", "/ws/session", "/ws/stt", "/ws/tts"

RATE = 16_000
LARGEST_FRAME = 1 << 20
LONGEST_UTTERANCE_SECONDS = 600
LONGEST_TEXT = 20_000
MOST_HINTS, LONGEST_HINT = 5_000, 100

Rate = Annotated[int, Meta(ge=8_000, le=192_000)]
Label = Annotated[str, Meta(max_length=200)]
Id = Annotated[int, Meta(ge=0, le=1 << 53)]


class Message(Struct, frozen=True, tag=str.lower):
    pass


class Hello(Message, frozen=True):
    """A daemon's first message. Speech will come at `speaker_rate`."""

    name: Label
    speaker_rate: Rate = 22_050
    version: int = VERSION


class Link(Message, frozen=True):
    """A session's first message, and its way to take the daemon back from another session."""

    title: Label = ""
    daemon: Label = ""
    """A daemon's name. Empty: whichever was last connected or talked into."""
    version: int = VERSION


class Welcome(Message, frozen=True):
    """The service's first message, on every route."""

    version: int = VERSION


class Linked(Message, frozen=True):
    """To a daemon: the title of the session that it serves, or None."""

    title: str | None


class Presence(Message, frozen=True):
    """To a session: its daemon or None, whether that serves this session, and all that are here."""

    daemon: str | None
    active: bool = False
    daemons: tuple[str, ...] = ()


class Status(Message, frozen=True):
    """Whether the models are loaded and, if not, why not."""

    ready: bool
    text: str = ""


class Hints(Message, frozen=True):
    """The project's names, the most important first. They replace those sent before."""

    words: Annotated[
        tuple[Annotated[str, Meta(max_length=LONGEST_HINT)], ...], Meta(max_length=MOST_HINTS)
    ]


class Listen(Message, frozen=True):
    """From a session, passed on to its daemon: the user asks for the microphone."""

    until_silence: bool = True


class Talk(Message, frozen=True):
    """An utterance begins. Passed on to the session, whose speech it has cut off."""

    rate: Rate = RATE
    until_silence: bool = False
    """The service ends it at a pause."""
    partials: bool = True


class Done(Message, frozen=True):
    """The utterance is over: transcribe it. To a daemon: close the microphone, and answer Done."""


class Cancel(Message, frozen=True):
    """The utterance is over: forget it. To a daemon: close the microphone."""


class Partial(Message, frozen=True):
    """All of the utterance so far. The next one replaces it."""

    text: str


class Final(Message, frozen=True):
    """Empty if nothing was said."""

    text: str


class Speak(Message, frozen=True):
    id: Id
    text: Annotated[str, Meta(max_length=LONGEST_TEXT)]


class Sound(Message, frozen=True):
    """On /ws/tts: the rate of the frames that follow."""

    rate: int


class Mark(Message, frozen=True):
    """Follows the last frame of a text."""

    id: Id


class Played(Message, frozen=True):
    """From a daemon: all that came before this mark has left the speaker."""

    id: Id


class Spoken(Message, frozen=True):
    """To a session, once for each Speak. Not `heard`: it was cut off, dropped or failed."""

    id: Id
    heard: bool = True


class Hush(Message, frozen=True):
    """Stop speaking at once, and forget what is queued."""


class Problem(Message, frozen=True):
    """A line for the user. After a fatal one the socket closes, and dialling again is no cure."""

    text: Annotated[str, Meta(max_length=2_000)]
    fatal: bool = False


class _Kind(Struct):
    type: str


_KINDS: dict[str, Any] = {kind.__name__.lower(): kind for kind in Message.__subclasses__()}


def encode(message: Message) -> str:
    return msgspec.json.encode(message).decode()


def decode(frame: str) -> Message | None:
    """None for a kind from a later release. ValueError if it is no message at all."""
    try:
        kind = _KINDS.get(msgspec.json.decode(frame, type=_Kind).type)
        message: Message | None = kind and msgspec.json.decode(frame, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)[:200]) from None
    return message
