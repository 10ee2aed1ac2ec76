"""Formats a report as plain-text tables."""

from collections.abc import Sequence

from kthulu.analytics.analyzer import Figures, Latency, Report
from kthulu.protocol.text import abbreviated, one_line, printable

MAX_ROWS, MAX_FAILURES = 14, 8
_COLUMNS = ("Sessions", "Turns", "Done", "In", "Out", "Cached", "First token")


def text(report: Report) -> str:
    total = report.total
    ends = [(total.done, "done"), (total.failed, "failed"), (total.stopped, "stopped")]
    outcomes = ", ".join(f"{n:,} {end}" for n, end in [*ends, (total.interrupted, "interrupted")])
    head = [
        f"Sessions  {total.sessions:,}",
        f"Turns     {total.turns:,}: {outcomes}",
        f"Tokens    {abbreviated(total.prompt_tokens)} in, "
        f"{total.cache_hit_rate:.0%} of them cached; "
        f"{abbreviated(total.completion_tokens)} out, at {total.tokens_per_second:,.0f} a second",
        f"Calls     {total.calls:,}: {total.failure_rate:.0%} failed, "
        f"{total.repair_rate:.0%} repaired",
    ]
    times = {"First token": total.first_token, "Reply": total.reply, "Turn": total.turn}
    latencies = [(name, *map(_seconds, vars(t).values())) for name, t in times.items() if t]
    tools = [
        (
            *(each.name, f"{each.calls:,}", f"{each.failure_rate:.0%}", f"{each.repair_rate:.0%}"),
            *(f"{each.refused:,}", _seconds(each.seconds / max(each.calls, 1))),
        )
        for each in report.tools
    ]
    failures = [
        f"{each.count:>7,}  {printable(one_line(f'{each.source}: {each.message}', 70))}"
        for each in report.failures[:MAX_FAILURES]
    ]
    parts = [
        head,
        _table(("Latency", "p50", "p90", "p95", "p99"), latencies),
        _table(("Day (UTC)", *_COLUMNS), [*map(_row, reversed(report.by_day))]),
        _table(("Model", *_COLUMNS), [*map(_row, report.by_model)]),
        _table(("Project", *_COLUMNS), [*map(_row, report.by_project)]),
        _table(("Tool", "Calls", "Failed", "Repaired", "Refused", "Mean time"), tools),
        ["Commonest failures", *failures] if failures else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _row(figures: Figures) -> tuple[str, ...]:
    done = f"{figures.done / figures.turns:.0%}" if figures.turns else "-"
    tokens = map(abbreviated, (figures.prompt_tokens, figures.completion_tokens))
    counts = (f"{figures.sessions:,}", f"{figures.turns:,}", done, *tokens)
    return (figures.key, *counts, f"{figures.cache_hit_rate:.0%}", _median(figures.first_token))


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
