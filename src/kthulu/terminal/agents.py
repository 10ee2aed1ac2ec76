"""Renders sub-agents: a live row for each running one, and a permanent row when it ends."""

from rich.text import Text

from kthulu.protocol import events as ev
from kthulu.protocol.children import ENDINGS
from kthulu.protocol.text import one_line
from kthulu.terminal import blocks
from kthulu.terminal.rows import clip, literal, wrap

MAX_ROWS = 6
_COLORS = {"done": "green", "failed": "red", "stopped": "yellow", "interrupted": "yellow"}


class RunningAgents:
    def __init__(self) -> None:
        self._activities: dict[str, tuple[str, str]] = {}

    def __call__(self, event: ev.Event) -> None:
        match event:
            case ev.ChildStarted():
                self._activities[event.id] = event.name, event.task
            case ev.ChildActivity() if event.id in self._activities:
                self._activities[event.id] = event.name, event.activity
            case ev.ChildEnded():
                self._activities.pop(event.id, None)

    def rows(self, width: int) -> list[Text]:
        rows = [
            Text.assemble(
                literal(f"  ◦ {name} ", "cyan"), literal(one_line(activity, width), "dim")
            )
            for name, activity in list(self._activities.values())[:MAX_ROWS]
        ]
        more = len(self._activities) - MAX_ROWS
        return [*rows, Text(f"  … {more} more", "dim")] if more > 0 else rows


def ended_rows(event: ev.ChildEnded, width: int) -> list[Text]:
    tokens = event.usage.prompt_tokens + event.usage.completion_tokens
    stats = (
        "" if event.outcome == "done" else ENDINGS[event.outcome],
        f"{event.steps} step{'s' * (event.steps != 1)}" * bool(event.steps),
        f"{blocks.count(tokens)} tokens" * bool(tokens),
        blocks.duration(event.seconds),
    )
    name = literal(f"  ● {event.name}", _COLORS[event.outcome])
    return [clip(name + Text(" · ".join(("", *filter(None, stats))), "dim"), width)]


def report_rows(event: ev.BackgroundAgent, outcome: ev.Outcome, width: int) -> list[Text]:
    head = literal(f"● {event.name} {ENDINGS[outcome]}", _COLORS[outcome])
    hint = Text(f" · /agents read {event.id[-6:]}", "dim")
    preview = blocks.preview(event.report, "dim", width - 2, 3)
    return [*wrap(head + hint, width), *(Text("  ") + row for row in preview)]
