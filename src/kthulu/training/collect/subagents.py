"""Sub-agents have no checks or rating of their own: the turn that they worked in is their judge."""

from collections.abc import Iterator, Mapping, Sequence

from kthulu.core.history import History
from kthulu.protocol import events as ev
from kthulu.training.collect.turns import Turn, turns


def verified_turns(
    kept: Sequence[Turn], logs: Mapping[str, Sequence[ev.Event]], place: str
) -> Iterator[list[Turn]]:
    """For each sub-agent, at any depth, its turns that went into those that are `kept`.

    Only work in the session's own folder, its `place`, is known to be what was checked.
    """
    spans = [span for turn in kept for span in _spans(turn)]
    for id in dict.fromkeys(started.id for started, _ in spans):
        events = logs.get(id)
        if not (events and isinstance(events[0], ev.SessionStart) and events[0].cwd == place):
            continue
        times = [(started.time, ended.time) for started, ended in spans if started.id == id]
        own = [
            turn
            for turn in turns(events)
            if turn.outcome == "done" and turn.prompts
            if any(start <= turn.prompts[0].time <= end for start, end in times)
        ]
        yield own
        yield from verified_turns(own, {k: v for k, v in logs.items() if k != id}, place)


def _spans(turn: Turn) -> Iterator[tuple[ev.ChildStarted, ev.ChildEnded]]:
    """The sub-agents that the turn waited for, but for those of attempts that were taken back."""
    started: dict[str, ev.ChildStarted] = {}
    for event in History(turn.events).standing():
        if isinstance(event, ev.ChildStarted) and not event.background:
            started[event.id] = event
        elif isinstance(event, ev.ChildEnded) and event.id in started:
            yield started.pop(event.id), event
