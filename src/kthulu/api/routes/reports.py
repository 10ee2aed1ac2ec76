"""Serves the analytics, the evaluation runs and the training overview."""

from dataclasses import dataclass

from fastapi import APIRouter, Response

from kthulu.analytics.analyzer import Report, analyze
from kthulu.api.responses import JSON, json, returns
from kthulu.api.routes.sessions import Where
from kthulu.api.service import CurrentService
from kthulu.evaluation import report, results, statistics
from kthulu.evaluation.results import EvalRun
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.version import VERSION
from kthulu.runtime.http_errors import HttpError
from kthulu.training.overview import Overview, overview

router = APIRouter(prefix="/api", tags=["figures"])


@dataclass(frozen=True)
class Evaluation:
    name: str
    title: str
    started: float
    suites: list[str]
    models: list[str]
    tasks: int
    counted: int
    """This leaves out tasks that were skipped or met a server error."""
    solved: int
    low: float
    high: float
    """`low` and `high` bound the 95% interval of the solve rate, from 0 to 1."""
    seconds: float


@dataclass(frozen=True)
class EvaluationDetail(Evaluation):
    results: list[results.Result]


@dataclass(frozen=True)
class Evaluations:
    runs: list[Evaluation]


@router.get("/analytics", **returns(Report))
async def get_analytics(service: CurrentService, where: Where) -> Response:
    """Days are in UTC, and both ends of the range are included."""

    async def afresh() -> bytes:
        return encoded(await analyze(service.archive, where))

    await service.index_all()
    return Response(await service.cached(f"{VERSION} {where}", afresh), media_type=JSON)


@router.get("/evaluations", **returns(Evaluations))
def list_evaluations() -> Response:
    """Lists the runs of `kthulu eval` on this machine, the latest first."""
    return json(Evaluations([_summary(each) for each in EvalRun.stored()]))


@router.get("/evaluations/{name}", **returns(EvaluationDetail))
def get_evaluation(name: str) -> Response:
    try:
        run = EvalRun.load(name)
    except (KthuluError, OSError) as error:
        said = error if isinstance(error, KthuluError) else "There is no such run. Check its name."
        raise HttpError(404, str(said)) from None
    return json(EvaluationDetail(**vars(_summary(run)), results=list(run.results.values())))


@router.get("/training", **returns(Overview, prefix="Training"))
def get_training() -> Response:
    return json(overview())


def _summary(run: results.EvalRun) -> Evaluation:
    counted = run.counted
    solved = sum(each.solved for each in counted)
    low, high = statistics.wilson_interval(solved, len(counted)) if counted else (0.0, 1.0)
    return Evaluation(
        name=run.name,
        title=report.title(run),
        started=run.started,
        suites=list(run.setup.suites),
        models=list(dict.fromkeys(each.model for each in counted if each.model)),
        tasks=len(run.tasks),
        counted=len(counted),
        solved=solved,
        low=low,
        high=high,
        seconds=sum(each.seconds for each in counted),
    )
