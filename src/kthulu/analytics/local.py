"""Builds the report straight from this machine's logs, so that `kthulu stats` needs no database."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kthulu.analytics.analyzer import Report, aggregate
from kthulu.config.home import home
from kthulu.store import metrics, session_files, wire
from kthulu.store.metrics import Bucket, LogMetrics
from kthulu.store.records import EVERYTHING, MAX_FAILURES, MAX_TOOLS, Failure, Filter, ToolUse


class Row(NamedTuple):
    session: str
    project: str
    bucket: Bucket


def read_rows() -> Iterator[Row]:
    for path in (home() / "sessions").glob("*.jsonl"):
        with suppress(OSError):  # deleted meanwhile, or not a file
            if wire.is_valid_id(path.stem) and session_files.head_digest(path):
                logs = [_read(*each) for each in session_files.log_paths(path).items()]
                for log in logs:
                    yield from (Row(path.stem, logs[0].project, b) for b in log.slices.values())


def analyze_rows(rows: Sequence[Row], where: Filter = EVERYTHING) -> Report:
    rows = [row for row in rows if _matches(row, where)]
    groups = aggregate([row.bucket.cell(row.session, row.project) for row in rows])
    return Report(*groups, _tools(rows), _failures(rows))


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
    kinds = defaultdict[tuple[str, str], Counter[str]](Counter)
    for row in rows:
        for source, messages in row.bucket.failures.items():
            for message, count in messages.items():
                kinds[source, message][row.session] += count
    found = [Failure(*kind, ids.total(), len(ids), max(ids)) for kind, ids in kinds.items()]
    return sorted(found, key=lambda each: (-each.count, each.source, each.message))[:MAX_FAILURES]
