"""Checks each request's Host, Origin, token and size, and turns errors into responses."""

from collections.abc import Sequence

from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kthulu.api.options import push_token
from kthulu.api.responses import json
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.text import one_line
from kthulu.runtime import guards
from kthulu.runtime.http_errors import HttpError, as_http_error
from kthulu.store import wire
from kthulu.store.errors import ConflictError, DatabaseUnavailableError, UnknownSessionError

MAX_BODY_BY_ROUTE = {wire.ROUTE: wire.MAX_BODY_BYTES, "/v1/chat/completions": 64 << 20}
MAX_BODY_BYTES = 4 << 20
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
FAULT = "Kthulu failed. The output of `kthulu serve` says where."
_NO_TOKEN = (
    "The token is missing or wrong. Open the link that `kthulu serve` prints, or send its token "
    "as Authorization: Bearer."
)
_STATUSES = ((UnknownSessionError, 404), (ConflictError, 409), (DatabaseUnavailableError, 503))


def is_api(path: str) -> bool:
    return f"{path}/".startswith(("/api/", "/v1/"))


class AccessMiddleware:
    def __init__(self, app: ASGIApp, token: str, names: Sequence[str]) -> None:
        self._app, self._token, self._names = app, token, names
        self._push_token = push_token(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                given = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    given.setdefault(name, value)
            await send(message)

        async def receiving() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        headers, path = Headers(scope=scope), scope["path"]
        try:
            guards.check_origin(headers, self._names, "service")
            is_open = path == "/api/health" or not is_api(path)
            if not is_open:
                self._check_token(guards.bearer(headers), path)
            most = 0 if is_open else MAX_BODY_BY_ROUTE.get(path, MAX_BODY_BYTES)
            unread = [await guards.read_body(headers, receive, most)]
        except HttpError as error:
            await _error_response(error)(scope, receive, sending)
            return
        if unread != [None]:
            await self._app(scope, receiving, sending)

    def _check_token(self, given: str, path: str) -> None:
        if guards.is_same_secret(given, self._push_token):
            if path != wire.ROUTE:
                text = "That token is good only for pushing. Use the one in the server's link."
                raise HttpError(401, text, "invalid_token")
        elif not guards.is_same_secret(given, self._token):
            raise HttpError(401, _NO_TOKEN, "invalid_token")


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def handle_error(request: Request, error: Exception) -> Response:
    """Answers with an error in OpenAI's format, which the boss uses too."""
    response = _error_response(as_refusal(error))
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def as_refusal(error: Exception) -> HttpError:
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return HttpError(status, str(error))
    match error:
        case HttpError() | UsageError() | ModelError():
            return as_http_error(error)
        case KthuluError():
            return HttpError(503, str(error))
        case OSError():
            text = f"{error.strerror or error}. `kthulu doctor` on the server may say why."
            return HttpError(503, text)
        case RequestValidationError(body=bytes()):
            return HttpError(415, "Send the body as JSON, with Content-Type: application/json.")
        case RequestValidationError():
            first = error.errors()[0]
            part, *path = map(str, first["loc"])
            field = part if first["type"] == "json_invalid" else ".".join(path) or part
            text = f"Correct the {one_line(field)}: {first['msg'].removeprefix('Value error, ')}."
            return HttpError(422, text)
        case HTTPException():
            text = f"{error.detail}. /api/openapi.json describes the routes."
            return HttpError(error.status_code, text)
    return HttpError(500, FAULT)


def _error_response(error: HttpError) -> Response:
    response = json(error.body(), error.status)
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    elif error.status in (429, 503):
        response.headers["retry-after"] = "2"
    return response
