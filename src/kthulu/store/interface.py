"""What every store offers, whatever it keeps its sessions in."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

import msgspec

from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line, printable
from kthulu.store.records import Detail, Failure, Filter, Line, Page, Query, Rating, ToolUse

if TYPE_CHECKING:
    from kthulu.store.wire import Push, Receipt

EVERYTHING = Query()
MAX_SESSIONS, MAX_TOOLS, MAX_FAILURES = 1000, 100, 20
MAX_LINES, MAX_BYTES = 10_000, 8 << 20
"""In one answer. A line that is longer comes alone."""


class UnknownSessionError(UsageError):
    def __init__(self, id: str) -> None:
        super().__init__(f"There is no session {printable(one_line(id))}. Check its id.")


class ConflictError(KthuluError):
    """Another session is stored under this id."""


class SessionOpenError(ConflictError):
    def __init__(self, id: str) -> None:
        super().__init__(f"Session {id} is open in a running kthulu. Quit that one first.")


class UnavailableError(KthuluError):
    """The database does not answer. The same call may succeed later."""


class MetricColumns(NamedTuple):
    """A cell is what one log holds of one day and one model. There are many, so in columns.

    The bytes are packed as `tally` says.
    """

    session: Sequence[int | str] = ()
    day: Sequence[str] = ()
    model: Sequence[str] = ()
    project: Sequence[str] = ()
    counts: Sequence[bytes] = ()
    first_token: Sequence[bytes] = ()
    reply: Sequence[bytes] = ()
    turn: Sequence[bytes] = ()


class Reader(Protocol):
    async def sessions(self, query: Query = EVERYTHING) -> Page:
        """The latest first."""

    async def session(self, id: str) -> Detail: ...

    async def lines(
        self, id: str, *, agent: str = "", after: int = 0, limit: int = 1000
    ) -> list[Line]:
        """Long lines make it give fewer than `limit`: only an empty answer is the end."""

    async def cells(self, where: Filter) -> MetricColumns: ...

    async def tools(self, where: Filter) -> list[ToolUse]:
        """The most used first."""

    async def failures(self, where: Filter) -> list[Failure]:
        """The commonest first."""


class Store(Reader, Protocol):
    async def ingest(self, push: "Push") -> "Receipt":
        """All of it or none. What is stored already is passed over."""

    async def rate(self, id: str, rating: Rating) -> Rating:
        """It replaces any other, and is returned with its time."""

    async def delete(self, id: str) -> None:
        """For good: pushing it again stores nothing."""


class _Envelope(msgspec.Struct):
    type: str
    seq: int


_envelope = msgspec.json.Decoder(_Envelope)


def as_json(line: Line) -> bytes:
    """A line as any reader can take it: one JSON object with `type` and `seq`, in UTF-8."""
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
