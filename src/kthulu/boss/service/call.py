"""One request, and the way to answer it: at once, or as a stream of frames."""

import time
from typing import TYPE_CHECKING, TypeVar

import msgspec
from starlette.datastructures import Headers
from starlette.types import Scope, Send

from kthulu.config.settings import PRIORITIES
from kthulu.models.client import WAITING
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

if TYPE_CHECKING:
    from kthulu.boss.service.boss import Seat

LARGEST_CHAT = 64 << 20
JSON, EVENTS = "application/json", "text/event-stream"
T = TypeVar("T")


class Call:
    def __init__(self, scope: Scope, send: Send) -> None:
        self.headers, self.body = Headers(scope=scope), b""
        self.is_owner = False
        self.seat: Seat | None = None
        self.status = 0
        """Of the answer, once it has begun."""
        self.finished = False
        self._scope, self._send = scope, send
        self._told = "", 0.0

    @property
    def id(self) -> str:
        return str(self._scope["path_params"]["id"])

    def parsed(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            said = str(error)[:300]
            cure = f"Use one of: {', '.join(PRIORITIES)}" if "$.priority" in said else "Correct it"
            raise UsageError(f"The body is not valid: {said}. {cure}.") from None
        except RecursionError:
            raise UsageError("The body is nested too deeply. Flatten it.") from None

    async def begin(self, status: int, kind: str, length: int | None = None) -> None:
        if not self.status:
            self.status = status
            headers = {"content-type": kind, "cache-control": "no-store", "x-accel-buffering": "no"}
            headers |= {} if length is None else {"content-length": str(length)}
            headers |= {"www-authenticate": "Bearer"} if status == 401 else {}
            pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": status, "headers": pairs})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """It waits while the client is behind."""
        self.finished = last
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def answer(self, value: object, status: int = 200) -> None:
        """As the last frame, if a stream has begun."""
        data = value if isinstance(value, bytes) else encoded(value)
        if self.status:
            data = b"\n\ndata: %b\n\n" % data
        await self.begin(status, JSON, len(data))
        await self.write(data, last=True)

    async def tell(self, words: str) -> None:
        """Begins a stream. The same words are repeated now and then, as a sign of life."""
        if words != self._told[0] or time.monotonic() > self._told[1] + 10:
            self._told = words, time.monotonic()
            await self._frame({WAITING: words})

    async def tell_reading(self, progress: Json) -> None:
        """Begins a stream too. The frame is llama.cpp's own."""
        await self._frame({"choices": [], "prompt_progress": progress})

    async def _frame(self, frame: Json) -> None:
        await self.begin(200, EVENTS)
        await self.write(b"data: %b\n\n" % encoded(frame))


async def silence(words: str) -> None:
    """For a client that would not understand being told."""
