"""Formats a report as plain-text tables."""

from collections.abc import Sequence
from typing import get_args

from kthulu.analytics.analyzer import Figures, Latency, Report
from kthulu.protocol.text import abbreviated, one_line, printable
from kthulu.store.records import DIMENSIONS, Failure, Status

MAX_ROWS, MAX_FAILURES = 14, 8
_COLUMNS = ("Sessions", "Turns", "Done", "In", "Out", "Cached", "First token", "Rating")
_TOOL_COLUMNS = ("Tool", "Calls", "Failed", "Repaired", "Refused", "Interrupted", "Mean time")


def text(report: Report) -> str:
    total = report.total
    ends = {name: getattr(total, name) for name in get_args(Status)}
    outcomes = ", ".join(f"{count:,} {name}" for name, count in ends.items())
    head = [
        f"Sessions  {total.sessions:,}",
        f"Turns     {total.turns:,}: {outcomes}",
        f"Tokens    {abbreviated(total.prompt_tokens)} in, "
        f"{total.cache_hit_rate:.0%} of them cached; "
        f"{abbreviated(total.completion_tokens)} out, at {total.tokens_per_second:,.0f} a second",
        f"Calls     {total.calls:,}: {total.failed_calls:,} failed ({total.failure_rate:.0%}), "
        f"{total.repaired_calls:,} repaired ({total.repair_rate:.0%})",
    ]
    if rating := total.rating:
        means = (f"{name.replace('_', ' ')} {getattr(rating, name):.1f}" for name in DIMENSIONS)
        head.append(f"Rated     {rating.sessions:,}: {', '.join(means)}")
    times = {"First token": total.first_token, "Reply": total.reply, "Turn": total.turn}
    latencies = [(name, *map(_seconds, vars(t).values())) for name, t in times.items() if t]
    tools = [
        (
            *(each.name, f"{each.calls:,}", f"{each.failures:,} ({each.failure_rate:.0%})"),
            *(f"{each.repaired:,} ({each.repair_rate:.0%})", f"{each.refused:,}"),
            *(f"{each.interrupted:,}", _seconds(each.seconds / max(each.calls, 1))),
        )
        for each in report.tools
    ]
    parts = [
        head,
        _table(("Latency", "p50", "p90", "p95", "p99"), latencies),
        _table(("Day (UTC)", *_COLUMNS), [*map(_row, reversed(report.by_day))]),
        _table(("Model", *_COLUMNS), [*map(_row, report.by_model)]),
        _table(("Project", *_COLUMNS), [*map(_row, report.by_project)]),
        _table(_TOOL_COLUMNS, tools),
        _failures("Commonest failures, by their latest example", report.failures),
        _failures("Commonest refusals", report.refusals),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _failures(title: str, failures: Sequence[Failure]) -> list[str]:
    lines = [
        f"{each.count:>7,}  {printable(one_line(f'{each.source}: {each.latest.text}', 70))}"
        for each in failures[:MAX_FAILURES]
    ]
    return [title, *lines] if lines else []


def _row(figures: Figures) -> tuple[str, ...]:
    done = f"{figures.done / figures.turns:.0%}" if figures.turns else "-"
    tokens = map(abbreviated, (figures.prompt_tokens, figures.completion_tokens))
    counts = (f"{figures.sessions:,}", f"{figures.turns:,}", done, *tokens)
    speed = (f"{figures.cache_hit_rate:.0%}", _median(figures.first_token))
    return (
        figures.key,
        *counts,
        *speed,
        f"{figures.rating.overall:.1f}" if figures.rating else "-",
    )


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    shown = [titles, *((_name(row[0]), *row[1:]) for row in rows[:MAX_ROWS])]
    first, *widths = (max(map(len, column)) for column in zip(*shown, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in shown]
    more = len(rows) - MAX_ROWS
    return [*lines, f"and {more:,} more, which --json gives"] if more > 0 else lines


def _name(key: str) -> str:
    """Shortens a path or a model's name from the left, since its end says the most."""
    name = printable(" ".join(key.split())) or "(unknown)"
    return name if len(name) <= 24 else f"…{name[-23:]}"


def _median(latency: Latency | None) -> str:
    return _seconds(latency.p50) if latency else "-"


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
