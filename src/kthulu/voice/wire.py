"""The messages on the speech service's WebSockets, described in `docs/reference/voice.md`.

A text frame is one of these messages, as JSON with its kind in `type`. A binary frame is sound:
mono, signed 16-bit, little-endian. Readers skip kinds and fields that they do not know.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kthulu.protocol.errors import KthuluError

VERSION = 1
PORT = 31770
HEALTH, DAEMON, SESSION, STT, TTS = "/health", "/ws/daemon", "/ws/session", "/ws/stt", "/ws/tts"

RATE = 16_000
MAX_FRAME_BYTES = 1 << 20
MAX_UTTERANCE_SECONDS = 600
MAX_TEXT_LENGTH = 20_000
MAX_HINTS, MAX_HINT_LENGTH = 5_000, 100

Rate = Annotated[int, Meta(ge=8_000, le=192_000)]
Label = Annotated[str, Meta(max_length=200)]
Id = Annotated[int, Meta(ge=0, le=1 << 53)]


class Message(Struct, frozen=True, tag=str.lower):
    pass


class Hello(Message, frozen=True):
    """A daemon sends this first, and then receives speech at `speaker_rate`."""

    name: Label
    speaker_rate: Rate = 22_050
    version: int = VERSION


class Link(Message, frozen=True):
    """A session sends this first, and again to take the daemon back from another session."""

    title: Label = ""
    daemon: Label = ""
    """An empty name selects the daemon that was last connected or spoken into."""
    version: int = VERSION


class Welcome(Message, frozen=True):
    """The service sends this first, on every route."""

    version: int = VERSION


class Linked(Message, frozen=True):
    """Tells a daemon the title of the session that it serves, if any."""

    title: str | None


class Presence(Message, frozen=True):
    """Tells a session its daemon, whether that is serving it, and all connected daemons."""

    daemon: str | None
    active: bool = False
    daemons: tuple[str, ...] = ()


class Status(Message, frozen=True):
    """Says whether the models are loaded and, if not, why not."""

    ready: bool
    text: str = ""


class Hints(Message, frozen=True):
    """Replaces the project's names, which are listed with the most important first."""

    words: Annotated[
        tuple[Annotated[str, Meta(max_length=MAX_HINT_LENGTH)], ...], Meta(max_length=MAX_HINTS)
    ]


class Listen(Message, frozen=True):
    """A session sends this, through the service, to ask its daemon to open the microphone."""

    until_silence: bool = True


class Talk(Message, frozen=True):
    """Begins an utterance, and is forwarded to the session, whose speech it interrupts."""

    rate: Rate = RATE
    until_silence: bool = False
    """If true, the service ends the utterance at a pause."""
    partials: bool = True


class Done(Message, frozen=True):
    """Ends an utterance for transcription; a daemon closes the microphone and echoes it."""


class Cancel(Message, frozen=True):
    """Discards an utterance; a daemon closes the microphone."""


class Partial(Message, frozen=True):
    """Carries the whole transcript so far, replacing the previous one."""

    text: str


class Final(Message, frozen=True):
    """Carries the final transcript, which is empty if nothing was said."""

    text: str


class Speak(Message, frozen=True):
    id: Id
    text: Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]


class Sound(Message, frozen=True):
    """Gives the sample rate of the frames that follow, on /ws/tts."""

    rate: int


class Mark(Message, frozen=True):
    """Follows the last frame of a text."""

    id: Id


class Played(Message, frozen=True):
    """A daemon sends this when everything before the mark has been played."""

    id: Id


class Spoken(Message, frozen=True):
    """Answers each Speak; `heard` is false if it was cut off, dropped or failed."""

    id: Id
    heard: bool = True


class Hush(Message, frozen=True):
    """Stop speaking at once, and forget what is queued."""


class Problem(Message, frozen=True):
    """Carries an error for the user; after a fatal one, reconnecting will not help."""

    text: Annotated[str, Meta(max_length=2_000)]
    fatal: bool = False


class MalformedError(KthuluError):
    pass


_KINDS = {kind.__name__.lower(): kind for kind in Message.__subclasses__()}


def encode(message: Message | bytes) -> str | bytes:
    return message if isinstance(message, bytes) else msgspec.json.encode(message).decode()


def decode(frame: str | bytes) -> Message | bytes | None:
    """Return a frame's message or sound, or None if its kind is unknown."""
    if isinstance(frame, bytes):
        return frame
    try:
        fields = msgspec.json.decode(frame, type=dict)
        kind = _KINDS.get(msgspec.convert(fields.get("type"), str))
        return msgspec.convert(fields, kind) if kind else None
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error)[:200]
        raise MalformedError(f"That is not a speech message: {cause}. Correct it.") from None
