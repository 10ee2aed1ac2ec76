"""Sums a store's cells by day, model and project. Percentiles are exact: every time is kept."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kthulu.store.flight.interface import EVERYTHING, Cells, Reader
from kthulu.store.flight.records import Failure, Filter, ToolUse
from kthulu.store.flight.tally import COUNTS

MOST_GROUPS = 200
"""Of models, and of projects."""
Rows = NDArray[np.intp]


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


def _summed(cells: Cells) -> tuple[Figures, list[Figures], list[Figures], list[Figures]]:
    table = _Table(cells)
    by_day = [table.figures(day, rows) for day, rows in sorted(_grouped(cells.day).items())]
    total = table.figures("", np.arange(len(cells.day)))
    return total, by_day, table.busiest(cells.model), table.busiest(cells.project)


def _grouped(keys: Sequence[str]) -> dict[str, Rows]:
    groups = defaultdict[str, list[int]](list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return {key: np.array(rows) for key, rows in groups.items()}


class _Table:
    """The cells as arrays, so that a group's rows are picked without a loop."""

    def __init__(self, cells: Cells) -> None:
        self._sessions = np.array(cells.session, object)
        self._counts = np.frombuffer(b"".join(cells.counts), "<f8").reshape(-1, len(COUNTS))
        self._times = [
            np.array(each, object) for each in (cells.first_token, cells.reply, cells.turn)
        ]

    def busiest(self, keys: Sequence[str]) -> list[Figures]:
        groups = _grouped(keys)
        order = sorted(groups, key=lambda key: (-self._active(groups[key]), key))
        return [self.figures(key, groups[key]) for key in order[:MOST_GROUPS]]

    def figures(self, key: str, rows: Rows) -> Figures:
        counts = dict(zip(COUNTS, self._counts[rows].sum(axis=0).tolist(), strict=True))
        speed = _rate(counts.pop("timed_tokens"), counts.pop("write_seconds"))
        whole = {name: round(count) for name, count in counts.items()}
        first_token, reply, turn = (_latency(b"".join(each[rows].tolist())) for each in self._times)
        return Figures(
            key=key,
            sessions=self._active(rows),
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

    def _active(self, rows: Rows) -> int:
        return len(set(self._sessions[rows].tolist()))


def _latency(packed: bytes) -> Latency | None:
    times = np.sort(np.frombuffer(packed, "<f4"))
    if not times.size:
        return None
    return Latency(*[round(times.item((times.size * p - 1) // 100), 3) for p in (50, 90, 95, 99)])


def _rate(part: float, whole: float) -> float:
    return round(part / whole, 4) if whole else 0.0
