"""The latest prompt, with what the log says about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from kthulu.guided.intent import UNKNOWN, shortened
from kthulu.protocol import events as ev
from kthulu.protocol.messages import ToolCall
from kthulu.solver.prompt import WORD, Prompt, is_compound

MAX_PROMPT = 4000
"""Characters."""


@dataclass(frozen=True)
class Task(Prompt):
    intent: ev.Intent | None = None
    failures: Sequence[ev.Failure] = ()
    """What failed before any change, if the task is to fix that."""
    started: float = 0.0
    """When the prompt arrived, in seconds since the epoch."""
    events: Sequence[ev.Event] = ()
    """Those that followed the prompt."""

    @property
    def action(self) -> str:
        return self.intent.answer if self.intent else UNKNOWN

    @property
    def targets(self) -> Sequence[str]:
        return self.intent.targets if self.intent else ()

    @property
    def new_name(self) -> str:
        return self.intent.new_name if self.intent else ""

    @cached_property
    def done(self) -> list[tuple[ToolCall, ev.ToolResult]]:
        """The calls that were made for this prompt, with their results."""
        calls = {call.id: call for call in _calls(self.events)}
        results = (event for event in self.events if isinstance(event, ev.ToolResult))
        return [(calls[result.call_id], result) for result in results if result.call_id in calls]

    def clauses(self, names: Sequence[str]) -> list[str]:
        """Cuts the prompt at punctuation, into one part for each name in turn, if it can."""
        starts = [0]
        for name in names[1:]:
            at = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.text)
            cuts = [
                cut.end() for cut in re.finditer(r"[,.;]\s", self.text[: at.start() if at else 0])
            ]
            if not cuts or cuts[-1] <= starts[-1]:
                return []
            starts.append(cuts[-1])
        parts = [self.text[a:b].strip(" ,;") for a, b in pairwise([*starts, len(self.text)])]
        return parts if names[0] in parts[0] else []


def current_task(events: Sequence[ev.Event]) -> Task:
    at, prompt = next(
        (at, event)
        for at, event in reversed(list(enumerate(events)))
        if isinstance(event, ev.UserMessage)
    )
    since = events[at + 1 :]
    intents = (e for e in since if isinstance(e, ev.Intent) and not e.question)
    checks = (c for e in since if isinstance(e, ev.Verification) and e.before for c in e.checks)
    failures = [failure for check in checks for failure in check.failures]
    words = {word for word in WORD.findall(prompt.text) if is_compound(word)}
    named = [f for f in failures if words.intersection(WORD.findall(f.id))]
    paths = (call.arguments.get("file_path") for call in _calls(events[:at])[-2:])
    return Task(
        shortened(prompt.text, MAX_PROMPT),
        [path for path in paths if isinstance(path, str)],
        next(intents, None),
        named or failures,
        prompt.time,
        since,
    )


def _calls(events: Sequence[ev.Event]) -> list[ToolCall]:
    return [call for e in events if isinstance(e, ev.AssistantMessage) for call in e.calls]
