"""Lists the points that /rewind offers, each just before a prompt that began a turn."""

from collections.abc import Sequence
from typing import NamedTuple

from kthulu.protocol import events as ev
from kthulu.protocol.text import one_line
from kthulu.workspace.changes.journal import TurnRecord
from kthulu.workspace.changes.report import file_count


class RewindPoint(NamedTuple):
    prompt: ev.UserMessage
    before: int
    """The conversation is rewound to this `seq`."""
    changed: str


def points(standing: Sequence[ev.Event], turns: Sequence[TurnRecord]) -> list[RewindPoint]:
    found: list[RewindPoint] = []
    between_turns, opening = True, 0
    for event in standing:
        if isinstance(event, ev.Note) and event.topic == "opening" and not found:
            opening = opening or event.seq  # an empty conversation is given a new one
        elif isinstance(event, ev.TurnComplete):
            between_turns = True
        elif isinstance(event, ev.UserMessage):
            own = [turn for turn in turns if turn.started.seq == event.seq]
            if between_turns or own:  # a turn that was killed has no end
                changes = [change for turn in own if not turn.undone for change in turn.changes]
                undone = any(turn.undone for turn in own)
                changed = file_count(changes) if changes else "undone" if undone else ""
                found.append(RewindPoint(event, (opening or event.seq) - 1, changed))
            between_turns, opening = False, 0
    return found


def listing(found: Sequence[RewindPoint]) -> str:
    if not found:
        return "There is nothing to rewind: this conversation has no prompts."
    rows = [
        f"{number:>3}  {point.changed:>10}  {one_line(point.prompt.text, 60)}"
        for number, point in enumerate(found, 1)
    ]
    usage = "/rewind N goes back to before prompt N. Add files or conversation for only that."
    return "\n".join([*rows, usage])
