"""Sums session metrics by day, model and project, with exact latency percentiles."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kthulu.store.metrics import COUNTS, MetricColumns
from kthulu.store.records import EVERYTHING, Failure, Filter, ToolUse

if TYPE_CHECKING:
    from kthulu.store.database.queries import SqlStore

MAX_GROUPS = 200
"""A report lists at most this many models, and this many projects."""
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Latency:
    """Holds latency percentiles in seconds, by nearest rank."""

    p50: float
    p90: float
    p95: float
    p99: float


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


async def analyze(store: "SqlStore", where: Filter = EVERYTHING) -> Report:
    """Builds the report from the database, running its three queries side by side."""

    async def aggregated() -> Groups:
        return await asyncio.to_thread(aggregate, await store.cells(where))

    groups, tools, failures = await asyncio.gather(
        aggregated(), store.tools(where), store.failures(where)
    )
    return Report(*groups, tools, failures)


def aggregate(cells: MetricColumns) -> Groups:
    if not cells.day:
        return _figures("", 0, [0.0] * len(COUNTS), None, None, None), [], [], []
    table = _Table(cells)
    [total] = table.by([""] * len(cells.day))
    by_model, by_project = (
        sorted(table.by(keys), key=lambda group: -group.sessions)[:MAX_GROUPS]
        for keys in (cells.model, cells.project)
    )
    return total, table.by(cells.day), by_model, by_project


class _Table:
    """Holds the metrics as arrays, so that each group is summed as one sorted range."""

    def __init__(self, cells: MetricColumns) -> None:
        self._sessions = _factorize(cells.session)[1]
        self._counts = np.frombuffer(b"".join(cells.counts), "<f8").reshape(-1, len(COUNTS))
        self._times = [_Times(each) for each in (cells.first_token, cells.reply, cells.turn)]

    def by(self, keys: Sequence[str]) -> list[Figures]:
        """Returns the figures of each distinct key, sorted by key."""
        names, groups = _factorize(keys)
        order = np.lexsort((self._sessions, groups))
        begins = np.diff(groups[order], prepend=-1) != 0
        starts = np.flatnonzero(begins)
        another_session = begins | (np.diff(self._sessions[order], prepend=-1) != 0)
        sessions = np.add.reduceat(another_session, starts).tolist()
        counts = np.add.reduceat(self._counts[order], starts).tolist()
        latencies = [each.latencies(order, starts) for each in self._times]
        return list(map(_figures, names, sessions, counts, *latencies))


class _Times:
    def __init__(self, packed: Sequence[bytes]) -> None:
        self._packed = np.fromiter(packed, object)
        self._sizes = np.fromiter(map(len, packed), np.intp) // 4

    def latencies(self, order: Rows, starts: Rows) -> list[Latency | None]:
        times = np.frombuffer(bytearray().join(self._packed[order].tolist()), "<f4")
        sizes = np.add.reduceat(self._sizes[order], starts)
        ends = np.cumsum(sizes)
        for start, end in pairwise([0, *ends.tolist()]):
            times[start:end].sort()
        ranks = (ends - sizes)[:, None] + (sizes[:, None] * (50, 90, 95, 99) - 1) // 100
        found = iter(times[ranks[sizes > 0]].astype(float).round(3).tolist())
        return [Latency(*next(found)) if size else None for size in sizes.tolist()]


def _factorize(keys: Sequence[Any]) -> tuple[list[Any], Rows]:
    """Returns the distinct keys in order, and the index of each key among them."""
    names = sorted(set(keys))
    places = {name: place for place, name in enumerate(names)}
    return names, np.fromiter(map(places.__getitem__, keys), np.intp)


def _figures(key: str, sessions: int, sums: list[float], *latencies: Latency | None) -> Figures:
    counts = dict(zip(COUNTS, sums, strict=True))
    speed = _rate(counts.pop("timed_tokens"), counts.pop("write_seconds"))
    whole = {name: int(count) for name, count in counts.items()}
    first_token, reply, turn = latencies
    return Figures(
        key=key,
        sessions=sessions,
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


def _rate(part: float, whole: float) -> float:
    return round(part / whole, 4) if whole else 0.0
