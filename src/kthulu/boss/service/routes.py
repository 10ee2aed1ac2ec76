"""The boss's HTTP routes, and the checks of each request's Host, Origin, key and size."""

from msgspec import Struct
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from kthulu.boss.service import gateway, lease_routes, metrics
from kthulu.boss.service.boss import Boss
from kthulu.boss.service.request import MESSAGES, SESSION_KEY_PREFIX, BossRequest
from kthulu.models.proxy import MAX_CHAT_BYTES
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import guards
from kthulu.runtime.http_errors import HttpError

CHAT_ROUTES = {
    "/v1/chat/completions": gateway.chat,
    "/v1/responses": gateway.responses,
    MESSAGES: gateway.messages,
    f"{MESSAGES}/count_tokens": gateway.count_tokens,
    "/v1/read-ahead": gateway.read_ahead,
}
"""These take a whole conversation, and a session's key opens them."""
MAX_BODY_BYTES = 256 << 10


class _Unload(Struct):
    path: str


async def _unload(request: BossRequest) -> None:
    pool, path = request.boss.pool, request.parse_body(_Unload).path
    for each in list(pool.all):
        if path and each.backend.status().path == path:
            pool.retire(each, "its removal")
    await request.respond({})


_ROUTES = (
    Route("/health", lambda request: request.respond({"status": "ok"})),
    Route("/metrics", metrics.answer),
    Route("/v1/status", lambda request: request.respond(request.boss.status())),
    Route("/v1/models", gateway.models),
    Route("/v1/models/{id:path}", gateway.model),
    *(Route(path, answer, methods=["POST"]) for path, answer in CHAT_ROUTES.items()),
    Route("/v1/unload", _unload, methods=["POST"]),
    Route("/v1/sessions", gateway.join, methods=["POST"]),
    Route("/v1/sessions/{id}", gateway.heartbeat, methods=["PUT"]),
    Route("/v1/sessions/{id}", gateway.leave, methods=["DELETE"]),
    Route("/v1/leases", lease_routes.acquire, methods=["POST"]),
    Route("/v1/leases/{id}/renew", lease_routes.renew, methods=["POST"]),
    Route("/v1/leases/{id}", lease_routes.release, methods=["DELETE"]),
)


async def _route(request: BossRequest) -> None:
    for route in _ROUTES:
        match, scope = route.matches(request.scope)
        if match == Match.FULL:
            request.id = scope["path_params"].get("id", "")
            await route.endpoint(request)
            return
    raise HttpError(404, "The boss has no such route, or not for this method.")


class App:
    """The boss's ASGI application, which cancels a request if its client disconnects."""

    def __init__(self, boss: Boss, owner: str, token: str, host: str) -> None:
        self._boss, self._owner, self._token = boss, owner, token
        self._names = guards.own_names(host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = BossRequest(self._boss, scope, send)
        try:
            if scope["path"] != "/health":
                names = (*self._names, *self._boss.settings.boss.hosts)
                guards.check_origin(request.headers, names, "boss")
                self._check_key(request, scope["path"])
            max_bytes = MAX_CHAT_BYTES if scope["path"] in CHAT_ROUTES else MAX_BODY_BYTES
            if (body := await guards.read_body(request.headers, receive, max_bytes)) is None:
                return
            request.body = body
            await guards.cancel_on(receive(), _route(request), lambda: request.finished)
        except KthuluError as error:
            await request.fail(error)

    def _check_key(self, request: BossRequest, path: str) -> None:
        key = guards.bearer(request.headers) or request.headers.get("x-api-key", "")
        request.is_owner = guards.is_same_secret(key, self._owner)
        if request.is_owner or guards.is_same_secret(key, self._token):
            return
        if not key.startswith(SESSION_KEY_PREFIX):
            raise HttpError(401, "The boss's token is missing or wrong.", "invalid_boss_token")
        if (session := self._boss.sessions.get(key)) is None:
            raise HttpError(410, "The session's lease has ended.", "session_lapsed")
        if path not in (*CHAT_ROUTES, "/v1/models"):
            raise HttpError(403, "A session's key is good only for chat. Use the boss's token.")
        request.session = session
