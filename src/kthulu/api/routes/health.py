"""Reports the health of the service, its dependencies and this machine's devices."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Literal

import msgspec
from fastapi import APIRouter, Response

from kthulu.api.responses import content, json, returns
from kthulu.api.routes.proxy import configured_server
from kthulu.api.service import ApiService, CurrentService
from kthulu.boss import local, rpc
from kthulu.boss.wire import Status
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.version import VERSION

router = APIRouter(prefix="/api", tags=["service"])
TIMEOUT_SECONDS = 5
MODEL_CHECK_SECONDS = 5
"""The health route needs no token, so it probes the model server at most this often."""


@dataclass(frozen=True)
class Health:
    status: Literal["ok", "degraded", "down"]
    database: Literal["ok", "down"]
    redis: Literal["ok", "down", "off"]
    model: Literal["ok", "down", "unknown"]
    """The model is `unknown` when no server is configured."""
    boss: Literal["ok", "off"]


@dataclass(frozen=True)
class About:
    version: str
    folders: list[str]
    """Sessions may start in these folders, or below them."""
    model: str
    """The model is empty when it is chosen automatically."""
    database: str
    indexing: int
    """Lists and reports lack this many local sessions, which are still being indexed."""


@dataclass(frozen=True)
class Devices:
    running: bool
    """This says whether the boss is running."""
    problem: str
    status: Status | None


@router.head("/health", include_in_schema=False)  # as monitors ask
@router.get(
    "/health",
    responses={200: content(Health), 503: content(Health)},
    openapi_extra={"security": []},
)
async def get_health(service: CurrentService) -> Response:
    """Needs no token, and answers 503 while the database is down."""
    database, model = await asyncio.gather(_succeeds(service.archive.version()), _model(service))
    redis = service.redis_client.up if service.redis_client else None
    health = Health(
        status="down" if not database else "degraded" if False in (redis, model) else "ok",
        database="ok" if database else "down",
        redis="off" if redis is None else "ok" if redis else "down",
        model="unknown" if model is None else "ok" if model else "down",
        boss="ok" if local.running() else "off",
    )
    return json(health, 200 if database else 503)


@router.get("/service", **returns(About))
async def get_service(service: CurrentService) -> Response:
    folders, model = list(service.options.folders), service.settings.model or ""
    return json(About(VERSION, folders, model, service.archive.kind, service.backlog))


@router.get("/devices", **returns(Devices))
async def get_devices() -> Response:
    """Lists the devices, leases and models of this machine's boss, without starting one."""
    if (boss := local.running()) is None:
        return json(Devices(False, "", None))
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            status = await rpc.call(rpc.endpoint(boss), "GET", "status")
        return json(Devices(True, "", msgspec.convert(status, Status)))
    except (KthuluError, TimeoutError, msgspec.ValidationError):
        problem = "The boss does not answer. `kthulu boss status` may say why."
        return json(Devices(True, problem, None))


async def _model(service: ApiService) -> bool | None:
    if not service.settings.base_url:
        return None
    if not service.model_state or time.monotonic() > service.model_state[0] + MODEL_CHECK_SECONDS:
        asking = asyncio.create_task(_succeeds(configured_server(service)))
        service.model_state = time.monotonic(), asking
    return await asyncio.shield(service.model_state[1])


async def _succeeds(check: Awaitable[object]) -> bool:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await check
    except (KthuluError, TimeoutError):
        return False
    return True
