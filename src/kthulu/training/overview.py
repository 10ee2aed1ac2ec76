"""Gathers what `kthulu train status` and the dashboard show of training. It needs no extra."""

from collections.abc import Iterator
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from kthulu.boss.library import deployed
from kthulu.evaluation.statistics import wilson_interval
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks
from kthulu.training import registry, runs
from kthulu.training.registry import Change, Registry
from kthulu.training.runs import StoredRun
from kthulu.training.verdict import Decision, GateVerdict, Suite

MAX_POINTS = 500
State = Literal[
    "waiting", "training", "interrupted", "failed", "trained",
    "passed", "refused", "deployed", "replaced", "rolled back",
]  # fmt: skip
"""A `replaced` adapter was deployed before the current one, and a rollback returns to it."""
SideName = Literal["base", "current", "candidate"]


class Dropped(Struct, frozen=True):
    reason: str
    count: int


class DataSet(Struct, frozen=True):
    at: float
    examples: int
    training: int
    held_back: int
    held_out_tasks: int
    dropped: tuple[Dropped, ...]


class Setting(Struct, frozen=True):
    key: str
    value: str


class Point(Struct, frozen=True):
    step: int
    loss: float


class Checkpoint(Struct, frozen=True):
    step: int
    held_back_loss: float | None
    kept: bool
    chosen: bool


class Score(Struct, frozen=True):
    side: SideName
    suite: Suite
    solved: int
    total: int
    low: float
    high: float


class TaskRow(Struct, frozen=True):
    """A side is None where it has no result for the task."""

    task: str
    suite: Suite
    base: bool | None
    current: bool | None
    candidate: bool | None


class Comparison(Decision, frozen=True):
    scores: tuple[Score, ...]
    tasks: tuple[TaskRow, ...]


class TrainingRun(Struct, frozen=True):
    name: str
    base: str
    started: float
    state: State
    detail: str
    step: int
    steps: int
    data: DataSet
    settings: tuple[Setting, ...]
    loss: tuple[Point, ...]
    held_back_loss: tuple[Point, ...]
    checkpoints: tuple[Checkpoint, ...]
    comparison: Comparison | None


class Deployment(Struct, frozen=True):
    base: str
    adapter: str
    since: float
    problem: str


class Overview(Struct, frozen=True):
    data: DataSet | None
    runs: tuple[TrainingRun, ...]
    deployed: tuple[Deployment, ...]
    history: tuple[Change, ...]
    problems: tuple[str, ...]


def overview() -> Overview:
    """Lists the latest runs first, and names what cannot be read in `problems`."""
    problems: list[str] = []
    try:
        known = registry.load()
    except KthuluError as error:
        known, problems = Registry(), [str(error)]
    found = tuple(_run(each, known) for each in StoredRun.stored(problems.append))
    tops = sorted((s[-1] for s in known.deployed.values() if s), key=lambda each: -each.since)
    return Overview(
        data=found[0].data if found else None,
        runs=found,
        deployed=tuple(_deployment(each, known) for each in tops),
        history=tuple(reversed(known.history)),
        problems=tuple(problems),
    )


def comparison(verdict: GateVerdict) -> Comparison:
    scores, rows, sides = [], [], get_args(SideName)
    for suite in get_args(Suite):
        solved = {name: side.solved(suite) for name, side in verdict.sides.items()}
        for side in sides:
            if own := solved.get(side):
                count, total = sum(own.values()), len(own)
                scores.append(Score(side, suite, count, total, *wilson_interval(count, total)))
        for task in dict.fromkeys(task for own in solved.values() for task in own):
            rows.append(TaskRow(task, suite, *(solved.get(side, {}).get(task) for side in sides)))
    decision = {name: getattr(verdict, name) for name in Decision.__struct_fields__}
    decision["against"] = verdict.against or "base"
    return Comparison(tuple(scores), tuple(rows), **decision)


def _deployment(top: deployed.Deployed, known: Registry) -> Deployment:
    problem = deployed.problem(top.adapter, top.sha256)
    return Deployment(known.base_of(top.adapter), top.adapter, top.since, problem)


def _run(run: runs.StoredRun, known: Registry) -> TrainingRun:
    adapter, data = known.adapters.get(run.name), run.data
    curve, kept = runs.curve(run.folder), runs.checkpoints(run.folder)
    chosen = adapter and adapter.step
    last = next((each for each in reversed(known.history) if each.adapter == run.name), None)
    state: State = run.state
    if adapter and known.current(run.base) == run.name:
        state = "deployed"
    elif run.name in known.needed:
        state = "replaced"
    elif last and last.action == "rolled back":
        state = "rolled back"
    elif adapter and adapter.verdict:
        state = "passed" if adapter.verdict.passed else "refused"
    elif state in ("waiting", "training") and not locks.is_held(run.folder / "run.lock"):
        state = "interrupted"
    dropped = tuple(Dropped(*each) for each in data.dropped.items())
    return TrainingRun(
        name=run.name,
        base=run.base.name,
        started=run.started,
        state=state,
        detail=run.detail if state in ("waiting", "failed") else "",
        step=curve.step,
        steps=curve.steps,
        data=DataSet(
            run.started, data.examples, data.training, data.held_back, data.held_out_tasks, dropped
        ),
        settings=tuple(
            Setting(key, ", ".join(value) if isinstance(value, tuple) else str(value))
            for key, value in msgspec.structs.asdict(run.recipe).items()
            if value is not None
        ),
        loss=tuple(downsample(curve.loss)),
        held_back_loss=tuple(downsample(curve.held_back)),
        checkpoints=tuple(
            Checkpoint(step, curve.held_back.get(step), kept=step in kept, chosen=step == chosen)
            for step in sorted(curve.saved, reverse=True)
        ),
        comparison=comparison(adapter.verdict) if adapter and adapter.verdict else None,
    )


def downsample(losses: dict[int, float], most: int = MAX_POINTS) -> Iterator[Point]:
    """Yields at most `most` points, each the mean loss since the one before."""
    steps, stride = sorted(losses), -(-len(losses) // most) or 1
    for start in range(0, len(steps), stride):
        some = steps[start : start + stride]
        yield Point(some[-1], sum(losses[step] for step in some) / len(some))
