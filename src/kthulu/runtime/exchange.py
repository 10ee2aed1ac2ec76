"""One HTTP request and its response, which is written at once or as a stream, on plain ASGI."""

from collections.abc import Mapping
from typing import ClassVar, TypeVar

import msgspec
from starlette.datastructures import Headers
from starlette.types import Scope, Send

from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.runtime.http_errors import as_http_error

JSON, EVENTS = "application/json", "text/event-stream"
T = TypeVar("T")


class Exchange:
    CURES: ClassVar[Mapping[str, str]] = {}
    """What to tell a client whose body is wrong at a JSON path."""

    def __init__(self, scope: Scope, send: Send, body: bytes = b"") -> None:
        self.scope, self.headers, self.body = scope, Headers(scope=scope), body
        self.status = 0
        """The response's status, or 0 until it has begun."""
        self.finished = False
        self._send = send

    def parse_body(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            cause = str(error)[:300]
            cure = next((self.CURES[path] for path in self.CURES if path in cause), "Correct it")
            raise UsageError(f"The body is not valid: {cause}. {cure}.") from None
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
        """Send part of the body, and wait while the client is behind."""
        self.finished = last
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def respond(self, value: object, status: int = 200) -> None:
        """Send JSON as the whole response, or as the last frame if a stream has begun."""
        data = value if isinstance(value, bytes) else encoded(value)
        if self.status:
            data = b"\n\ndata: %b\n\n" % data
        await self.begin(status, JSON, len(data))
        await self.write(data, last=True)

    async def fail(self, error: KthuluError) -> None:
        failure = as_http_error(error)
        await self.respond(failure.body(), failure.status)
