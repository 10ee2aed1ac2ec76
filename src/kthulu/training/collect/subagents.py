"""Selects the work of sub-agents and further attempts, which their parent's turn vouches for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kthulu.core.history import History
from kthulu.protocol import events as ev
from kthulu.training.collect.redaction import replace_all
from kthulu.training.collect.turns import Turn, turns


def verified_turns(
    kept: Sequence[Turn], logs: Mapping[str, Sequence[ev.Event]], place: str
) -> Iterator[list[Turn]]:
    """Yields, for each sub-agent at any depth, its turns that went into the `kept` ones.

    Only work in the session's own folder, its `place`, is known to be what was checked.
    """
    # A winning attempt replaced whatever its turn's own sub-agents did.
    spans = [span for turn in kept if not turn.winner for span in _spans(turn)]
    for id in dict.fromkeys(started.id for started, _ in spans):
        events = logs.get(id)
        if not (events and isinstance(events[0], ev.SessionStart) and events[0].cwd == place):
            continue
        times = [(started.time, ended.time) for started, ended in spans if started.id == id]
        own = [
            turn
            for turn in turns(events)
            if turn.ended_well
            if any(start <= turn.prompts[0].time <= end for start, end in times)
        ]
        yield own
        yield from verified_turns(own, {k: v for k, v in logs.items() if k != id}, place)


def winning_turns(turn: Turn, logs: Mapping[str, Sequence[ev.Event]], place: str) -> list[Turn]:
    """Returns the turns of the attempt that won, with its copy's paths rewritten to `place`."""
    events = logs.get(turn.winner)
    if not (events and isinstance(events[0], ev.SessionStart)):
        return []
    own = turns(replace_all(events, {events[0].cwd}, place))
    return [replace(each, parent_prompt=turn.prompts[0]) for each in own if each.ended_well]


def _spans(turn: Turn) -> Iterator[tuple[ev.ChildStarted, ev.ChildEnded]]:
    """Yields the sub-agents that a turn waited for, except attempts and those rewound."""
    attempts = {event.id for event in turn.events if isinstance(event, ev.Attempt)}
    started: dict[str, ev.ChildStarted] = {}
    for event in History(turn.events).standing():
        if isinstance(event, ev.ChildStarted) and not event.background:
            started[event.id] = event
        elif isinstance(event, ev.ChildEnded) and event.id in started.keys() - attempts:
            yield started.pop(event.id), event
