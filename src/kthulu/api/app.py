"""Assembles the routes into one application, and builds its OpenAPI document."""

from functools import cache

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from kthulu.api import responses
from kthulu.api.middleware import AccessMiddleware, handle_error
from kthulu.api.pages import DashboardMiddleware
from kthulu.api.routes import evaluations, health, proxy, reports, sessions
from kthulu.api.schemas import Refusal
from kthulu.api.service import ApiService
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Json
from kthulu.protocol.version import VERSION
from kthulu.runtime.guards import own_names
from kthulu.runtime.tokens import api_token


def application(service: ApiService) -> ASGIApp:
    api = _api()
    api.state.service = service
    names = (*own_names(service.options.host), *service.settings.service.hosts)
    return AccessMiddleware(DashboardMiddleware(api), api_token(), names)


@cache
def document() -> Json:
    found = _api().openapi()
    found["components"]["schemas"] |= responses.components()
    found["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return found | {"security": [{"token": []}]}


def _api() -> FastAPI:
    errors = (KthuluError, OSError, HTTPException, RequestValidationError, Exception)
    api = FastAPI(
        title="Kthulu",
        version=VERSION,
        openapi_url=None,  # and so no pages of docs, whose scripts would come from a CDN
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(errors, handle_error),
        responses={"default": {"description": "A refusal"} | responses.content(Refusal)},
        generate_unique_id_function=lambda route: route.name,
        # Variables such as OTEL_EXPORTER_OTLP_ENDPOINT could otherwise send requests elsewhere.
        telemetry={
            "auto_configure": False,
            "tracing": False,
            "metrics": False,
            "logs": False,
            "operation_spans": False,
        },
    )
    for module in (health, sessions, reports, evaluations, proxy):
        api.include_router(module.router)

    @api.get("/api/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return responses.json(document())

    return api
