"""The boss's HTTP routes."""

from msgspec import Struct
from starlette.routing import Route, Router

from kthulu.boss.service.boss import Boss
from kthulu.boss.service.gateway import Gateway
from kthulu.boss.service.lease_routes import LeaseRoutes
from kthulu.boss.service.metrics import Metrics
from kthulu.boss.service.middleware import CHAT, RouteHandler
from kthulu.boss.service.request import BossRequest
from kthulu.runtime.http_errors import HttpError


class _Unload(Struct):
    path: str


def routes(boss: Boss) -> Router:
    metrics, leases = Metrics(boss), LeaseRoutes(boss)
    gateway = Gateway(boss, metrics)

    async def health(request: BossRequest) -> None:
        await request.respond({"status": "ok"})

    async def status(request: BossRequest) -> None:
        await request.respond(boss.status())

    async def unload(request: BossRequest) -> None:
        path = request.parse_body(_Unload).path
        for each in list(boss.pool.all):
            if path and each.backend.status().path == path:
                boss.pool.retire(each, "its removal")
        await request.respond({})

    async def unknown(request: BossRequest) -> None:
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
    known = [Route(path, RouteHandler(handle), methods=[method]) for method, path, handle in table]
    return Router([*known, Route("/{rest:path}", RouteHandler(unknown))], redirect_slashes=False)
