"""Defines the format in which a log travels to a store, from this machine or another.

The sender keeps no count of its own. A receipt says how much the store has, and the next push
begins with the last line of that, so that the store can tell that both mean the same log.
"""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line
from kthulu.store.errors import ConflictError
from kthulu.store.records import LogLine, Marks

FORMAT = 1
ROUTE = "/api/push"
MAX_BODY_BYTES = 256 << 20
MAX_LINES, MAX_CHUNKS = 100_000, 1000
"""One push holds at most this many lines and chunks."""
_ID = re.compile("[A-Za-z0-9][A-Za-z0-9_.~-]{0,99}")


@dataclass(frozen=True)
class Chunk:
    data: bytes
    """The data is complete lines, each with its line feed."""
    after: int = 0
    """This many lines of the log come before the chunk."""
    agent: str = ""
    """This names the sub-agent whose log it is, and is empty for the session's own."""


@dataclass(frozen=True)
class Push:
    session: str
    head: str
    """The digest of the log's first line tells two sessions of one id apart."""
    machine: str
    host: str = ""
    chunks: list[Chunk] = field(default_factory=list)
    marks: Marks | None = None
    delete: bool = False
    format: int = FORMAT

    def __post_init__(self) -> None:
        names = [self.session, self.head, self.machine, *(c.agent for c in self.chunks if c.agent)]
        if self.format != FORMAT:
            raise UsageError(
                f"This server reads pushes of format {FORMAT}. Upgrade the older side."
            )
        if not all(map(is_valid_id, names)):
            raise UsageError("An id has 1 to 100 letters, digits and `_.~-`. Correct the push.")
        if any(c.after < 0 or not c.data.endswith(b"\n") for c in self.chunks):
            raise UsageError("A chunk holds whole lines, and `after` is 0 or more. Correct it.")
        if len({chunk.agent for chunk in self.chunks}) < len(self.chunks):
            raise UsageError("A push holds one chunk of each log. Join them.")
        if any(not (c.agent or c.after) and digest(c.data) != self.head for c in self.chunks):
            raise UsageError("`head` is not the digest of the log's first line. Correct it.")
        lines = sum(chunk.data.count(b"\n") for chunk in self.chunks)
        if lines > MAX_LINES or len(self.chunks) > MAX_CHUNKS:
            raise UsageError(
                f"A push holds at most {MAX_LINES:,} lines in {MAX_CHUNKS:,} chunks. Split it."
            )

    @property
    def has_first_line(self) -> bool:
        """Nothing of a new session is stored until a push has its first line."""
        return any(not chunk.agent and not chunk.after for chunk in self.chunks)


@dataclass(frozen=True)
class Position:
    """Says how much of a log is stored."""

    lines: int = 0
    size: int = 0
    last: int = 0
    """This is the size of the last line."""

    def advanced(self, lines: list[bytes]) -> "Position":
        size = self.size + sum(map(len, lines)) + len(lines)
        return Position(self.lines + len(lines), size, len(lines[-1]) + 1) if lines else self


@dataclass(frozen=True)
class Receipt:
    logs: dict[str, Position] = field(default_factory=dict)
    """The keys are sub-agents' ids, and the empty name for the session's own log."""
    deleted: bool = False
    changed: bool = False


def is_valid_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def digest(data: bytes) -> str:
    """Returns the digest of the first line of `data`."""
    return hashlib.sha256(data.split(b"\n", 1)[0]).hexdigest()[:32]


def decode(body: bytes) -> Push:
    try:
        return msgspec.json.decode(body, type=Push)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"This is not a push: {one_line(str(error), 200)}.") from None


def new_lines(chunk: Chunk, stored: int, read: Callable[[int, int], list[bytes]]) -> list[bytes]:
    """Returns the lines that a log of `stored` lines lacks, checking the rest by `read`."""
    if chunk.after > stored:  # the receipt tells the sender where to go back to
        return []
    lines = chunk.data.split(b"\n")[:-1]
    shared = min(len(lines), stored - chunk.after)
    if shared and read(chunk.after, shared) != lines[:shared]:
        raise conflict()
    return lines[shared:]


def conflict() -> ConflictError:
    return ConflictError("Another session is stored under this id. Push this one under another.")


class _Envelope(msgspec.Struct):
    type: str
    seq: int


_envelope = msgspec.json.Decoder(_Envelope)


def as_json(line: LogLine) -> bytes:
    """Returns any line as one JSON object with `type` and `seq`, in UTF-8."""
    data = line.data.removeprefix(b"\xef\xbb\xbf").strip()
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        data.decode()  # the decoder does not check the fields that it skips
        if _envelope.decode(data).seq == line.seq and b"\r" not in data:
            return data
    text = data.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        event = json.loads(text)
        if isinstance(event, dict) and isinstance(event.get("type"), str):
            return encoded(event | {"seq": line.seq})
    return encoded({"type": "unreadable", "seq": line.seq, "text": text})
