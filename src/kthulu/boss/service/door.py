"""What every request passes: Host, Origin, key and size. A client that leaves cancels its work."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from kthulu.boss.service import guards
from kthulu.boss.service.boss import Boss, Seat
from kthulu.boss.service.refusal import RefusalError, refusal
from kthulu.config.boss import PRIORITIES
from kthulu.models.client import WAITING
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.messages import Json

CHAT = "/v1/chat/completions"
LARGEST_CHAT, LARGEST_OTHER = 64 << 20, 256 << 10
SEAT_PREFIX = "kthulu-session-"
JSON, EVENTS = "application/json", "text/event-stream"
T = TypeVar("T")


class Call:
    """One request, and the way to answer it."""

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


class Handler:
    def __init__(self, handle: Callable[[Call], Awaitable[None]]) -> None:
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handle(scope["call"])


class Door:
    def __init__(self, app: ASGIApp, boss: Boss, owner: str, token: str, host: str) -> None:
        self._app, self._boss, self._owner, self._token = app, boss, owner, token
        self._names = guards.own_names(host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = scope["call"] = Call(scope, send)
        try:
            if scope["path"] != "/health":
                names = (*self._names, *self._boss.settings.boss.hosts)
                guards.check_origin(call.headers, names, "boss")
                self._check_key(call, scope["path"])
            most = LARGEST_CHAT if scope["path"] == CHAT else LARGEST_OTHER
            if (body := await guards.read_body(call.headers, receive, most)) is None:
                return
            call.body = body
            await guards.unless(receive(), self._app(scope, receive, send), lambda: call.finished)
        except KthuluError as error:
            refused = refusal(error)
            await call.answer(refused.body(), refused.status)

    def _check_key(self, call: Call, path: str) -> None:
        key = guards.bearer(call.headers)
        call.is_owner = guards.is_same(key, self._owner)
        if call.is_owner or guards.is_same(key, self._token):
            return
        if not key.startswith(SEAT_PREFIX):
            raise RefusalError(401, "The boss's token is missing or wrong.", "invalid_boss_token")
        if (seat := self._boss.seats.get(key)) is None:
            raise RefusalError(410, "The session's lease has ended.", "session_lapsed")
        if path not in (CHAT, "/v1/models"):
            raise RefusalError(403, "A session's key is good only for chat. Use the boss's token.")
        call.seat = seat
