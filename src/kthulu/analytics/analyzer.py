"""Sums a store's cells by day, model and project. Percentiles are exact: every time is kept."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from kthulu.store.flight.interface import EVERYTHING, Cell, Reader
from kthulu.store.flight.records import Failure, Filter, ToolUse
from kthulu.store.flight.tally import COUNTS

MOST_GROUPS = 200
"""Of models, and of projects."""


@dataclass(frozen=True)
class Latency:
    """Seconds, by nearest rank."""

    p50: float
    p90: float
    p95: float
    p99: float


@dataclass(frozen=True)
class Figures:
    key: str
    """The day, the model or the project's folder."""
    sessions: int
    """Those that were active. One that spans two days counts in both, and once in the total."""
    turns: int
    done: int
    failed: int
    stopped: int
    interrupted: int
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


@dataclass(frozen=True)
class Report:
    total: Figures
    by_day: list[Figures]
    by_model: list[Figures]
    by_project: list[Figures]
    tools: list[ToolUse]
    failures: list[Failure]


async def analyze(reader: Reader, where: Filter = EVERYTHING) -> Report:
    async def summed() -> tuple[Figures, list[Figures], list[Figures], list[Figures]]:
        return await asyncio.to_thread(_summed, await reader.cells(where))

    sums, tools, failures = await asyncio.gather(
        summed(), reader.tools(where), reader.failures(where)
    )
    return Report(*sums, tools, failures)


def _summed(cells: Sequence[Cell]) -> tuple[Figures, list[Figures], list[Figures], list[Figures]]:
    days, models, projects = (_grouped(cells, field) for field in ("day", "model", "project"))
    by_day = [_figures(day, days[day]) for day in sorted(days)]
    return _figures("", cells), by_day, _busiest(models), _busiest(projects)


def _grouped(cells: Sequence[Cell], field: str) -> dict[str, list[Cell]]:
    groups = defaultdict[str, list[Cell]](list)
    for key, cell in zip(map(itemgetter(Cell._fields.index(field)), cells), cells, strict=True):
        groups[key].append(cell)
    return groups


def _busiest(groups: dict[str, list[Cell]]) -> list[Figures]:
    keys = sorted(groups, key=lambda key: (-len(set(map(itemgetter(0), groups[key]))), key))
    return [_figures(key, groups[key]) for key in keys[:MOST_GROUPS]]


def _figures(key: str, cells: Sequence[Cell]) -> Figures:
    sessions, _, _, _, packed, *times = zip(*cells, strict=True) if cells else [()] * 8
    sums = np.frombuffer(b"".join(packed), "<f8").reshape(-1, len(COUNTS)).sum(axis=0)
    counts = dict(zip(COUNTS, sums.tolist(), strict=True))
    speed = _rate(counts.pop("timed_tokens"), counts.pop("write_seconds"))
    whole = {name: round(count) for name, count in counts.items()}
    first_token, reply, turn = map(_latency, times)
    return Figures(
        key=key,
        sessions=len(set(sessions)),
        turns=whole["done"] + whole["failed"] + whole["stopped"] + whole["interrupted"],
        **whole,
        cache_hit_rate=_rate(whole["cached_tokens"], whole["prompt_tokens"]),
        failure_rate=_rate(whole["failed_calls"], whole["calls"]),
        repair_rate=min(_rate(whole["repaired_calls"], whole["calls"]), 1.0),
        tokens_per_second=round(speed, 1),
        first_token=first_token,
        reply=reply,
        turn=turn,
    )


def _latency(packed: Sequence[bytes]) -> Latency | None:
    times = np.sort(np.frombuffer(b"".join(packed), "<f4"))
    if not times.size:
        return None
    return Latency(*(round(float(times[(times.size * p - 1) // 100]), 3) for p in (50, 90, 95, 99)))


def _rate(part: float, whole: float) -> float:
    return round(part / whole, 4) if whole else 0.0
