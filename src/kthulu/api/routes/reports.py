"""Serves the analytics and the training overview."""

from dataclasses import dataclass

from fastapi import APIRouter, Response

from kthulu.analytics.analyzer import Report, analyze
from kthulu.api.responses import JSON, json, returns
from kthulu.api.routes.sessions import Limit, Text, Where
from kthulu.api.service import CurrentService
from kthulu.protocol.encoding import encoded
from kthulu.protocol.version import VERSION
from kthulu.store.records import FailureKind, Occurrence
from kthulu.training.overview import Overview, overview

router = APIRouter(prefix="/api", tags=["figures"])


@dataclass(frozen=True)
class Occurrences:
    occurrences: list[Occurrence]


@router.get("/analytics", **returns(Report))
async def get_analytics(service: CurrentService, where: Where) -> Response:
    """Days are in UTC, and both ends of the range are included."""

    async def afresh() -> bytes:
        return encoded(await analyze(service.archive, where))

    await service.index_all()
    return Response(await service.cached(f"{VERSION} {where}", afresh), media_type=JSON)


@router.get("/analytics/failures", **returns(Occurrences))
async def list_occurrences(
    service: CurrentService,
    where: Where,
    source: Text = "",
    message: Text = "",
    refused: Text = "",
    limit: Limit = 200,
) -> Response:
    """Lists where one of a report's failures or refusals happened, the latest first."""
    kind = FailureKind(refused, source, message)
    return json(Occurrences(await service.archive.occurrences(kind, where, limit)))


@router.get("/training", **returns(Overview, prefix="Training"))
def get_training() -> Response:
    return json(overview())
