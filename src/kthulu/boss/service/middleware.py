"""Checks each request's Host, Origin, key and size, and cancels it if the client disconnects."""

from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from kthulu.boss.service.boss import Boss
from kthulu.boss.service.request import BossRequest
from kthulu.models.proxy import MAX_CHAT_BYTES
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import guards
from kthulu.runtime.http_errors import HttpError

CHAT = "/v1/chat/completions"
MAX_BODY_BYTES = 256 << 10
SESSION_KEY_PREFIX = "kthulu-session-"


class RouteHandler:
    def __init__(self, handle: Callable[[BossRequest], Awaitable[None]]) -> None:
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handle(scope["call"])


class Middleware:
    def __init__(self, app: ASGIApp, boss: Boss, owner: str, token: str, host: str) -> None:
        self._app, self._boss, self._owner, self._token = app, boss, owner, token
        self._names = guards.own_names(host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = scope["call"] = BossRequest(scope, send)
        try:
            if scope["path"] != "/health":
                names = (*self._names, *self._boss.settings.boss.hosts)
                guards.check_origin(request.headers, names, "boss")
                self._check_key(request, scope["path"])
            max_bytes = MAX_CHAT_BYTES if scope["path"] == CHAT else MAX_BODY_BYTES
            if (body := await guards.read_body(request.headers, receive, max_bytes)) is None:
                return
            request.body = body
            handling = self._app(scope, receive, send)
            await guards.cancel_on(receive(), handling, lambda: request.finished)
        except KthuluError as error:
            await request.fail(error)

    def _check_key(self, request: BossRequest, path: str) -> None:
        key = guards.bearer(request.headers)
        request.is_owner = guards.is_same_secret(key, self._owner)
        if request.is_owner or guards.is_same_secret(key, self._token):
            return
        if not key.startswith(SESSION_KEY_PREFIX):
            raise HttpError(401, "The boss's token is missing or wrong.", "invalid_boss_token")
        if (session := self._boss.sessions.get(key)) is None:
            raise HttpError(410, "The session's lease has ended.", "session_lapsed")
        if path not in (CHAT, "/v1/models"):
            raise HttpError(403, "A session's key is good only for chat. Use the boss's token.")
        request.session = session
