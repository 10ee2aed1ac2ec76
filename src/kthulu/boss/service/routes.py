"""The boss's HTTP routes."""

from msgspec import Struct
from starlette.routing import Route, Router

from kthulu.boss.service.boss import Boss
from kthulu.boss.service.call import Call
from kthulu.boss.service.door import CHAT, Handler
from kthulu.boss.service.gateway import Gateway
from kthulu.boss.service.leasing import Leasing
from kthulu.boss.service.metrics import Metrics
from kthulu.runtime.http_errors import HttpError


class _Unload(Struct):
    path: str


def routes(boss: Boss) -> Router:
    metrics, leases = Metrics(boss), Leasing(boss)
    gateway = Gateway(boss, metrics)

    async def health(call: Call) -> None:
        await call.respond({"status": "ok"})

    async def status(call: Call) -> None:
        await call.respond(boss.status())

    async def unload(call: Call) -> None:
        path = call.parse_body(_Unload).path
        for each in list(boss.residents.all):
            if path and each.backend.status().path == path:
                boss.residents.retire(each, "its removal")
        await call.respond({})

    async def unknown(call: Call) -> None:
        raise HttpError(404, "The boss has no such route, or not for this method.")

    table = (
        ("GET", "/health", health),
        ("GET", "/metrics", metrics.answer),
        ("GET", "/v1/status", status),
        ("GET", "/v1/models", gateway.models),
        ("GET", "/v1/models/{id:path}", gateway.model),
        ("POST", CHAT, gateway.chat),
        ("POST", "/v1/unload", unload),
        ("POST", "/v1/sessions", gateway.join),
        ("PUT", "/v1/sessions/{id}", gateway.heartbeat),
        ("DELETE", "/v1/sessions/{id}", gateway.leave),
        ("POST", "/v1/leases", leases.acquire),
        ("POST", "/v1/leases/{id}/renew", leases.renew),
        ("DELETE", "/v1/leases/{id}", leases.release),
    )
    known = [Route(path, Handler(handle), methods=[method]) for method, path, handle in table]
    return Router([*known, Route("/{rest:path}", Handler(unknown))], redirect_slashes=False)
