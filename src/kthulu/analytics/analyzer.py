"""Sums session metrics by day, model and project, with exact latency percentiles."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, get_args

import numpy as np

from kthulu.store.metrics import COUNTS, Cell
from kthulu.store.records import DIMENSIONS, EVERYTHING, Failure, Filter, Rating, Status, ToolUse

if TYPE_CHECKING:
    from kthulu.store.database.queries import SqlStore

MAX_GROUPS = 200
"""A report lists at most this many models, and this many projects."""
Ratings = Mapping[int | str, Rating]


@dataclass(frozen=True)
class Latency:
    """Holds latency percentiles in seconds, by nearest rank."""

    p50: float
    p90: float
    p95: float
    p99: float


@dataclass(frozen=True)
class MeanRating:
    """Averages people's ratings, from 1 to 5. Automatic scores are left out."""

    sessions: int
    overall: float
    correctness: float
    completeness: float
    code_quality: float
    efficiency: float


@dataclass(frozen=True)
class Figures:
    key: str
    """The key is the day, the model or the project's folder."""
    sessions: int
    """A session that was active on two days counts in both, and once in the total."""
    turns: int
    done: int
    failed: int
    stopped: int
    interrupted: int
    unfinished: int
    """These turns were killed, or are still running."""
    requests: int
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    calls: int
    failed_calls: int
    repaired_calls: int
    cache_hit_rate: float
    failure_rate: float
    repair_rate: float
    tokens_per_second: float
    first_token: Latency | None
    reply: Latency | None
    turn: Latency | None
    rating: MeanRating | None


Groups = tuple[Figures, list[Figures], list[Figures], list[Figures]]
"""A report begins with the total, then the figures by day, by model and by project."""


@dataclass(frozen=True)
class Report:
    total: Figures
    by_day: list[Figures]
    by_model: list[Figures]
    by_project: list[Figures]
    tools: list[ToolUse]
    failures: list[Failure]
    refusals: list[Failure]


async def analyze(store: "SqlStore", where: Filter = EVERYTHING) -> Report:
    """Builds the report from the database, running its queries side by side."""

    async def aggregated() -> Groups:
        return await asyncio.to_thread(aggregate, await store.cells(where), await store.ratings())

    groups, tools, failures, refusals = await asyncio.gather(
        aggregated(), store.tools(where), store.failures(where), store.failures(where, refused=True)
    )
    return Report(*groups, tools, failures, refusals)


def aggregate(cells: Sequence[Cell], ratings: Ratings) -> Groups:
    groups = _grouped(cells, "day"), _busiest(cells, "model"), _busiest(cells, "project")
    days, models, projects = ([_figures(*each, ratings) for each in some] for some in groups)
    return _figures("", cells, ratings), days, models, projects


def _grouped(cells: Sequence[Cell], field: str) -> list[tuple[str, list[Cell]]]:
    groups, place = defaultdict[str, list[Cell]](list), Cell._fields.index(field)
    for cell in cells:
        groups[str(cell[place])].append(cell)
    return sorted(groups.items())


def _busiest(cells: Sequence[Cell], field: str) -> list[tuple[str, list[Cell]]]:
    return sorted(_grouped(cells, field), key=lambda group: -len(_sessions(group[1])))[:MAX_GROUPS]


def _sessions(cells: Sequence[Cell]) -> set[int | str]:
    return {cell.session for cell in cells}


def _mean_rating(given: Sequence[Rating]) -> MeanRating | None:
    if not given:
        return None
    means = [fmean(getattr(each, name) for each in given) for name in DIMENSIONS]
    return MeanRating(len(given), *(round(each, 2) for each in (fmean(means), *means)))


def _latency(packed: list[bytes]) -> Latency | None:
    times = np.sort(np.frombuffer(b"".join(packed), "<f4"))
    ranks = [(times.size * percent - 1) // 100 for percent in (50, 90, 95, 99)]
    return Latency(*times[ranks].astype(float).round(3).tolist()) if times.size else None


def _figures(key: str, cells: Sequence[Cell], ratings: Ratings) -> Figures:
    table = np.frombuffer(b"".join([cell.counts for cell in cells]), "<f8").reshape(-1, len(COUNTS))
    counts = dict(zip(COUNTS, table.sum(axis=0).tolist(), strict=True))
    speed = _rate(counts.pop("timed_tokens"), counts.pop("write_seconds"))
    whole = {name: int(count) for name, count in counts.items()}
    sessions = _sessions(cells)
    return Figures(
        key=key,
        sessions=len(sessions),
        turns=sum(whole[status] for status in get_args(Status)),
        **whole,
        cache_hit_rate=_rate(whole["cached_tokens"], whole["prompt_tokens"]),
        failure_rate=_rate(whole["failed_calls"], whole["calls"]),
        repair_rate=min(_rate(whole["repaired_calls"], whole["calls"]), 1.0),
        tokens_per_second=round(speed, 1),
        first_token=_latency([cell.first_token for cell in cells]),
        reply=_latency([cell.reply for cell in cells]),
        turn=_latency([cell.turn for cell in cells]),
        rating=_mean_rating([ratings[each] for each in sessions & ratings.keys()]),
    )


def _rate(part: float, whole: float) -> float:
    return round(part / whole, 4) if whole else 0.0
