"""Renders the events that can be shown without knowing the events before them."""

import os
from pathlib import Path

from rich.text import Text

from kthulu.protocol import events as ev
from kthulu.protocol.children import ENDINGS
from kthulu.protocol.messages import Mode, Usage
from kthulu.protocol.text import abbreviated, one_line
from kthulu.protocol.version import VERSION
from kthulu.terminal.rows import clip, literal, wrap

MODE_COLORS: dict[Mode, str] = {"plan": "magenta", "act": "green"}
CALL_ROWS = 3
MAX_PROMPT_LINES = 30
MAX_RULE_WIDTH = 79
"""A wider rule would break across rows when the window is narrowed."""
_STEP_STYLES = {
    "pending": ("○", "", ""),
    "in_progress": ("◉", "cyan", "bold"),
    "done": ("●", "green", "dim"),
    "failed": ("✗", "red", "red"),
}
_OUTCOME_COLORS = {"done": "green", "failed": "red", "stopped": "red", "interrupted": "yellow"}


def event_rows(event: ev.Event, width: int, preview_lines: int | None) -> list[Text]:
    """Render an event, or return no rows for a kind that is not shown."""
    match event:
        case ev.Error():
            return error(event.message, width)
        case ev.Notice(level="warning"):
            return notice("!", event.text, "yellow", width)
        case ev.Notice():
            return wrap(literal(event.text, "dim"), width)
        case ev.Plan():
            title = Text("To do" if event.todo else "Plan", "bold")
            return [title, *(row for each in event.steps for row in _step(each, width))]
        case ev.Verification():
            return _verification(event, width, preview_lines)
        case ev.Candidate(chosen=False):
            return notice(
                "↻", f"Fix {event.number}, in {event.place}: {event.result}", "dim", width
            )
        case ev.Attempt():
            return notice("↻", f"Attempt {event.number}: {event.summary}", "dim", width)
        case ev.BackgroundAgent() if event.outcome:
            return _agent_report(event, event.outcome, width)
        case ev.Reflection():
            return _reflection(event, width)
        case ev.ModeChange():
            effect = "looks and plans; changes nothing" if event.mode == "plan" else "makes changes"
            return wrap(Text(f"The agent {effect}.", "dim"), width, badge(event.mode) + " ")
        case ev.Summary():
            sizes = f" from {event.tokens_before:,} to {event.tokens_after:,} tokens"
            text = f"The context was compressed{sizes if event.tokens_before else ''}."
            return notice("≡", text, "dim", width)
        case ev.CheckpointCreated():
            return [literal(f"  checkpoint {one_line(event.id)}", "dim")]
        case ev.BudgetWarning():
            share = event.used / event.limit if event.limit else 1
            return notice(
                "!", f"{share:.0%} of the {event.budget} budget is used.", "yellow", width
            )
        case ev.BudgetExceeded():
            amounts = f"{event.used:,.0f} of {event.limit:,.0f}"
            text = f"Stopped: the {event.budget} budget is spent ({amounts})."
            return notice("■", text, "bold red", width)
    return []


def greeting(folder: Path, width: int) -> list[Text]:
    where = str(folder).replace(os.path.expanduser("~/"), "~/", 1)
    title = Text.assemble(("Kthulu", "bold cyan"), literal(f" {VERSION} · {where}", "dim"))
    return [clip(title, width)]


def prompt(text: str, width: int) -> list[Text]:
    lines = text.strip("\n").split("\n")
    shown = "\n".join(lines[:MAX_PROMPT_LINES])
    rows = wrap(literal(shown[:4000], "bold"), width, Text("› ", "bold cyan"))
    if left_out := len("\n".join(lines)) - len(shown[:4000]):
        rows.append(Text(f"  … {left_out:,} more characters", "dim"))
    return rows


def tool_call(event: ev.ToolStarted, width: int) -> list[Text]:
    name = literal(f"▸ {one_line(event.name)}", "bold cyan")
    summary = literal(one_line(event.summary, CALL_ROWS * width), "dim")
    return wrap(Text.assemble(name, " ", summary), width, "", "  ")


def tool_result(result: ev.ToolResult, text: str, width: int, max_lines: int | None) -> list[Text]:
    """Render an icon and at most `max_lines` lines, keeping the end of commands and failures."""
    passed = not result.is_error
    keep_end = result.is_error or result.name in ("Bash", "Job")
    style = "dim" if passed else "red"
    first, *rest = preview(text, style, width - 4, max_lines, keep_end) or [Text()]
    return [Text.assemble("  ", _icon(passed), first), *(Text.assemble("    ", r) for r in rest)]


def live_output(text: str, width: int, max_lines: int) -> list[Text]:
    """Render the last lines of a running command's output."""
    lines = text.rstrip().splitlines()[-max_lines:] if max_lines else []
    return [clip(literal(f"    {line[: 2 * width]}", "dim"), width) for line in lines]


def preview(
    text: str, style: str, width: int, max_lines: int | None, keep_end: bool = False
) -> list[Text]:
    """Shorten text to `max_lines`; with `keep_end`, half of them come from its end."""
    lines = text.strip("\n").rstrip().split("\n") if text.strip() else []
    if max_lines is None:
        return [row for line in lines for row in wrap(literal(line, style), width)]
    if len(lines) == 1:  # a sentence, whose end may say what to do
        rows = wrap(literal(lines[0][: width * (max_lines + 1)], style), width)
        return rows if len(rows) <= max_lines else [*rows[:max_lines], more(0)]
    left_out, head = max(len(lines) - max_lines, 0), max_lines // 2 if keep_end else max_lines
    del lines[head : head + left_out]
    rows = [clip(literal(line[: 2 * width], style), width) for line in lines]
    return [*rows[:head], more(left_out), *rows[head:]] if left_out else rows


def more(lines: int) -> Text:
    return Text(f"… {lines:,} more line{'s' * (lines != 1)}" if lines else "…", "dim")


def turn_summary(event: ev.TurnComplete, width: int, *, cache_known: bool) -> Text:
    usage, parts = event.usage, list[str]()
    if usage.prompt_tokens or usage.completion_tokens:
        parts += [
            f"{abbreviated(usage.prompt_tokens)} in",
            f"{abbreviated(usage.completion_tokens)} out",
        ]
    parts += filter(None, (cached(usage) * cache_known, speed(usage), duration(event.seconds)))
    row = Text.assemble(("── ", "dim"))
    if event.outcome != "done":
        row.append(event.outcome, _OUTCOME_COLORS[event.outcome]).append(" · ", "dim")
    while len(parts) > 1 and row.cell_len + len(" · ".join(parts)) >= width:
        del parts[-2]  # the time stays
    row.append(" · ".join(parts) + " ", "dim")
    return clip(row.append("─" * (min(width, MAX_RULE_WIDTH) - row.cell_len), "dim"), width)


def error(message: str, width: int) -> list[Text]:
    return notice("✗", message, "red", width)


def notice(icon: str, text: str, style: str, width: int) -> list[Text]:
    return wrap(literal(text, style), width, Text(f"{icon} ", style))


def badge(mode: Mode) -> Text:
    return Text(f"[{mode.upper()}]", f"bold {MODE_COLORS[mode]}")


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def speed(usage: Usage) -> str:
    rate = usage.completion_tokens / usage.write_seconds if usage.write_seconds else 0
    return f"{rate:.{0 if rate >= 10 else 1}f} tok/s" if rate else ""


def cached(usage: Usage) -> str:
    share = 100 * usage.cached_tokens // usage.prompt_tokens if usage.prompt_tokens else None
    return "" if share is None else f"{share}% cached"


def _icon(passed: bool) -> Text:
    return Text("✓ ", "green") if passed else Text("✗ ", "red")


def _step(step: ev.PlanStep, width: int) -> list[Text]:
    icon, color, style = _STEP_STYLES[step.status]
    return wrap(literal(step.text, style), width, Text(f"  {icon} ", color))


def _verification(event: ev.Verification, width: int, max_lines: int | None) -> list[Text]:
    """Show each check and the result. A mark is green only when nothing is amiss."""
    rows = [Text("Verification", "bold")] if event.checks else []
    all_well = event.status != "not_checked" and all(check.passed for check in event.checks)
    for check in event.checks:
        icon = Text("✓ ", "dim") if check.passed and not all_well else _icon(check.passed)
        rows += wrap(literal(check.name), width, Text.assemble("  ", icon))
        detail = preview(check.detail, "dim", width - 4, max_lines, keep_end=not check.passed)
        rows += (Text.assemble("    ", row) for row in detail)
    if event.needs_review:
        rows += notice("!", event.summary, "yellow", width)
    return rows


def _reflection(event: ev.Reflection, width: int) -> list[Text]:
    rows = [Text("Reflection", "bold"), *wrap(literal(event.assessment), width, "  ")]
    for issue in event.issues:
        rows += wrap(literal(issue), width, Text("  ! ", "yellow"))
    for correction in event.corrections:
        rows += wrap(literal(correction), width, Text("  → ", "cyan"))
    return rows


def agent_ended(event: ev.ChildEnded, width: int) -> list[Text]:
    tokens = event.usage.prompt_tokens + event.usage.completion_tokens
    stats = (
        "" if event.outcome == "done" else ENDINGS[event.outcome],
        f"{event.steps} step{'s' * (event.steps != 1)}" * bool(event.steps),
        f"{abbreviated(tokens)} tokens" * bool(tokens),
        duration(event.seconds),
        f"/steps {event.id[-6:]}",
    )
    name = literal(f"  ● {event.name}", _OUTCOME_COLORS[event.outcome])
    return [clip(name + Text(" · ".join(("", *filter(None, stats))), "dim"), width)]


def _agent_report(event: ev.BackgroundAgent, outcome: ev.Outcome, width: int) -> list[Text]:
    head = literal(f"● {event.name} {ENDINGS[outcome]}", _OUTCOME_COLORS[outcome])
    hint = Text(f" · /agents read {event.id[-6:]} · /steps {event.id[-6:]}", "dim")
    report = preview(event.report, "dim", width - 2, 3)
    return [*wrap(head + hint, width), *(Text("  ") + row for row in report)]
