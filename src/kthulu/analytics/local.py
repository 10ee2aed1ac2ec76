"""Builds the report straight from this machine's logs, so that `kthulu stats` needs no database."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from kthulu.analytics.analyzer import Ratings, Report, aggregate
from kthulu.config.home import home
from kthulu.protocol.version import VERSION
from kthulu.store import annotations, index, metrics, session_files, wire
from kthulu.store.metrics import Bucket, LogMetrics
from kthulu.store.records import (
    EVERYTHING,
    MAX_FAILURES,
    MAX_TOOLS,
    Failure,
    FailureKind,
    Filter,
    Occurrence,
    Rating,
    ToolUse,
)


class Row(NamedTuple):
    session: str
    agent: str
    project: str
    prompt: str
    rating: Rating | None
    bucket: Bucket


def read_rows() -> Iterator[Row]:
    logs, stamps = {path.stem: path for path in (home() / "sessions").glob("*.jsonl")}, {}
    build = f"{VERSION} {os.stat(metrics.__file__).st_mtime_ns}"  # another may count otherwise
    for id in filter(wire.is_valid_id, logs):
        with suppress(OSError):
            stamps[id] = f"{build} {session_files.fingerprint(logs[id])}"
    for data in index.statistics(stamps, lambda id: _encoded_rows(logs[id])):
        yield from msgspec.msgpack.decode(data, type=list[Row])


def analyze_rows(rows: Sequence[Row], where: Filter = EVERYTHING) -> Report:
    rows = [row for row in rows if _matches(row, where)]
    ratings: Ratings = {row.session: row.rating for row in rows if row.rating}
    groups = aggregate([row.bucket.cell(row.session, row.project) for row in rows], ratings)
    found = _failures(rows)
    failures = [each for each in found if not each.refused][:MAX_FAILURES]
    refusals = [each for each in found if each.refused][:MAX_FAILURES]
    return Report(*groups, _tools(rows), failures, refusals)


def _encoded_rows(path: Path) -> bytes | None:
    with suppress(OSError):  # deleted meanwhile, or not a file
        if session_files.head_digest(path):
            logs = {id: _read(id, log) for id, log in session_files.log_paths(path).items()}
            about = logs[""].project, logs[""].prompt, annotations.read(path).rating
            buckets = ((id, each) for id, log in logs.items() for each in log.slices.values())
            return msgspec.msgpack.encode([Row(path.stem, id, *about, b) for id, b in buckets])
    return None


def _read(agent: str, path: Path) -> LogMetrics:
    found = LogMetrics(is_agent=bool(agent))
    with path.open("rb") as file:
        found.add(line for line in file if line.endswith(b"\n"))
    return found


def _matches(row: Row, where: Filter) -> bool:
    return (
        str(where.since or "") <= row.bucket.day <= str(where.until or "~")
        and metrics.sanitize(where.model, 200) in ("", row.bucket.model)
        and metrics.sanitize(where.project, 4096) in ("", row.project)
    )


def _tools(rows: Sequence[Row]) -> list[ToolUse]:
    sums = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        for name, counts in row.bucket.tools.items():
            sums[name].update(counts)
    found = [metrics.tool_use(n, [s[k] for k in metrics.TOOL_COUNTS]) for n, s in sums.items()]
    return sorted(found, key=lambda use: (-use.calls, use.name))[:MAX_TOOLS]


def _failures(rows: Sequence[Row]) -> list[Failure]:
    kinds = defaultdict[FailureKind, list[Occurrence]](list)
    for row in rows:
        for kind, n in row.bucket.all_failures():
            place = n.time, row.session, row.agent, n.seq
            kinds[kind].append(Occurrence(*place, n.times, n.text, row.prompt))
    found = []
    for kind, places in kinds.items():
        count, sessions = sum(each.count for each in places), {each.session for each in places}
        fields, last = (kind.refused, kind.source, kind.message), max(places)
        found.append(Failure(*fields, count, len(sessions), last.session, last))
    return sorted(found, key=lambda each: (-each.count, each.refused, each.source, each.message))
