"""Serves the stored runs of `kthulu eval`, their tasks' records, and comparisons of two runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from fastapi import APIRouter, Response

from kthulu.api.responses import AnyEvent, json, returns
from kthulu.api.routes.sessions import Text
from kthulu.evaluation import report, statistics
from kthulu.evaluation.results import SKIPPED, EvalRun, Result
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks
from kthulu.runtime.http_errors import HttpError
from kthulu.store import session_files, wire
from kthulu.store.records import LogLine

router = APIRouter(prefix="/api/evaluations", tags=["figures"])
_VERDICT = re.compile(r"Prompt: (.*?)\nAnswer: (.*?)\nVerdict: [^\n]*\n(.*)", re.DOTALL)


@dataclass(frozen=True)
class SolveRate:
    counted: int
    """This leaves out tasks that were skipped or met a server error."""
    solved: int
    low: float
    high: float
    """`low` and `high` bound the 95% interval of the solve rate, from 0 to 1."""
    seconds: float


@dataclass(frozen=True)
class Evaluation(SolveRate):
    name: str
    title: str
    started: float
    suites: list[str]
    models: list[str]
    tasks: int
    left: int
    """These tasks are yet to run, or met a server error. Skipped ones are not among them."""
    running: bool


@dataclass(frozen=True)
class EvaluationDetail(Evaluation):
    results: list[Result]


@dataclass(frozen=True)
class Evaluations:
    runs: list[Evaluation]
    problems: list[str]
    """Each names a run that cannot be read, and says why."""


@dataclass(frozen=True)
class TaskRecord:
    result: Result
    prompt: str
    answer: str
    check_output: str
    diff: str
    output: str
    """This is what another agent printed, or a plain completion's reply."""
    events: list[AnyEvent]
    """This is the log of Kthulu's session, or of the sub-agent that was asked for."""


@dataclass(frozen=True)
class EvaluationComparison:
    """Compares two runs on the tasks that both have a result for."""

    rates: tuple[SolveRate, SolveRate]
    pairs: list[tuple[Result, Result]]
    conclusion: list[str]


@router.get("", **returns(Evaluations))
def list_evaluations() -> Response:
    """Lists the runs of `kthulu eval` on this machine, the latest first."""
    problems: list[str] = []
    return json(Evaluations([*map(_summary, EvalRun.stored(problems.append))], problems))


@router.get("/{name}", **returns(EvaluationDetail))
def get_evaluation(name: str) -> Response:
    run = _load(name)
    return json(EvaluationDetail(**vars(_summary(run)), results=list(run.results.values())))


@router.get("/{name}/tasks/{task:path}", **returns(TaskRecord))
def get_task(name: str, task: str, agent: Text = "") -> Response:
    run = _load(name)
    if task not in run.results:
        raise HttpError(404, f"The run {name} has no result for that task. Check its name.")
    folder = run.folder / "tasks" / task
    if (log := session_files.log_paths(folder / "log.jsonl").get(agent)) is None:
        raise HttpError(404, "The task has no such sub-agent. Check its id.")
    verdict, diff, output = (
        _read(folder / each).decode(errors="replace")
        for each in ("verdict.txt", "changes.diff", "output.txt")
    )
    parts = _VERDICT.fullmatch(verdict)
    prompt, answer, checked = parts.groups() if parts else ("", "", verdict)
    lines = enumerate(_read(log).split(b"\n")[:-1], 1)
    events = [msgspec.Raw(wire.as_json(LogLine(*each))) for each in lines]
    return json(TaskRecord(run.results[task], prompt, answer, checked, diff, output, events))


@router.get("/{name}/compare/{other}", **returns(EvaluationComparison))
def compare_evaluations(name: str, other: str) -> Response:
    runs = _load(name), _load(other)
    pairs = report.pairs(*runs)
    rates = _rate([first for first, _ in pairs]), _rate([second for _, second in pairs])
    return json(EvaluationComparison(rates, pairs, [*report.conclusion(*runs)] if pairs else []))


def _load(name: str) -> EvalRun:
    try:
        return EvalRun.load(name)
    except (KthuluError, OSError) as error:
        said = error if isinstance(error, KthuluError) else "There is no such run. Check its name."
        raise HttpError(404, str(said)) from None


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _rate(results: Sequence[Result]) -> SolveRate:
    solved = sum(each.solved for each in results)
    low, high = statistics.wilson_interval(solved, len(results)) if results else (0.0, 1.0)
    return SolveRate(len(results), solved, low, high, sum(each.seconds for each in results))


def _summary(run: EvalRun) -> Evaluation:
    skipped = {each.task for each in run.results.values() if each.failure == SKIPPED}
    left = len(run.remaining - skipped)
    return Evaluation(
        **vars(_rate(run.counted)),
        name=run.name,
        title=report.title(run),
        started=run.started,
        suites=list(run.setup.suites),
        models=list(dict.fromkeys(each.model for each in run.counted if each.model)),
        tasks=len(run.tasks),
        left=left,
        running=bool(left) and locks.is_held(run.folder / "run.lock"),
    )
