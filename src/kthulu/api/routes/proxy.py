"""Proxies OpenAI's routes to the model server that a session would use."""

import asyncio

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace
from starlette.types import Receive, Scope, Send

from kthulu.api.middleware import wait_for_disconnect
from kthulu.api.responses import EVENTS, JSON, json
from kthulu.api.service import ApiService, CurrentService
from kthulu.app.connect import address, discovered, probe
from kthulu.boss import local, rpc
from kthulu.models import discovery
from kthulu.models.proxy import checked_messages, forward_chat, relay_reply
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.runtime import guards, http
from kthulu.runtime.exchange import Exchange
from kthulu.runtime.http_errors import HttpError

router = APIRouter(prefix="/v1", tags=["models"])
VIA = "Kthulu-Via"
_OBJECT = {"schema": {"type": "object", "additionalProperties": True}}
_CHAT = {
    "type": "object",
    "properties": {
        "model": {"type": "string"},
        "messages": {"type": "array", "items": {"type": "object"}, "minItems": 1},
        "stream": {"type": "boolean"},
    },
    "required": ["messages"],
}


@router.get("/models", responses={200: {"content": {JSON: _OBJECT}}})
async def list_models(service: CurrentService, request: Request) -> Response:
    from kthulu.boss.service import targets

    if request.headers.get(VIA) == service.options.name:
        raise HttpError(400, "base_url names `kthulu serve` itself. Name the model's server.")
    if server := await _server(service):
        windows = {each.name: each.window for each in server.models}
    else:
        windows = dict.fromkeys(await asyncio.to_thread(targets.model_names, service.settings))
    common = {"object": "model", "created": 0, "owned_by": "kthulu"}
    data = [{"id": name, "context_length": window} | common for name, window in windows.items()]
    return json({"object": "list", "data": data})


@router.post(
    "/chat/completions",
    responses={200: {"content": {JSON: _OBJECT, EVENTS: {"schema": {"type": "string"}}}}},
    openapi_extra={"requestBody": {"required": True, "content": {JSON: {"schema": _CHAT}}}},
)
async def chat(service: CurrentService, request: Request) -> Response:
    """Passes other fields through in both directions. A disconnect stops the generation."""
    return _Chat(service, await request.body())


class _Chat(Response):
    def __init__(self, service: ApiService, body: bytes) -> None:
        super().__init__()
        self._service, self._body = service, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, send, self._body)

        async def relay() -> None:
            body = exchange.parse_body(Json)
            checked_messages(body)
            to = await self._destination(body)
            timeouts = to.limits.first_token_seconds, to.limits.stall_seconds
            async with forward_chat(to, body, *timeouts) as response:
                await relay_reply(response, exchange, streaming=bool(body.get("stream")))

        try:
            await guards.cancel_on(wait_for_disconnect(receive), relay(), lambda: exchange.finished)
        except KthuluError as error:
            await exchange.fail(error)
        except TimeoutError:
            await exchange.fail(ModelError("The model's server has gone silent. Check its log."))

    async def _destination(self, body: Json) -> http.Endpoint:
        """Returns where to send a request, and fills in its model if it names none."""
        settings, server = self._service.settings, await _server(self._service)
        if not body.get("model"):
            body["model"] = server.choose(settings.model).name if server else settings.model
        if not isinstance(body["model"], str):
            raise UsageError("The body names no model. GET /v1/models lists them.")
        if server is None:
            return rpc.endpoint(await local.started(), settings.server)
        key = settings.for_model(body["model"]).api_key
        return http.endpoint(server.endpoint.url, key, settings.server) if key else server.endpoint


async def configured_server(service: ApiService) -> discovery.Server:
    to = address(service.settings, service.settings.base_url or "")
    return await probe(replace(to, headers=((VIA, service.options.name),)))


async def _server(service: ApiService) -> discovery.Server | None:
    """Returns the model server, or None for this user's own boss."""
    if service.settings.base_url:
        return await configured_server(service)
    return await discovered(service.settings)
