"""Implements `/steps`, which shows what a sub-agent has done, from its own log."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from kthulu.protocol import events as ev
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Command, Context
from kthulu.protocol.text import one_line, split_word
from kthulu.services import Services
from kthulu.store import log, sessions

PREVIEW_LINES = 3


def create(services: Services) -> list[Command]:
    text = "Show a sub-agent's steps, or one in full: [AGENT] [N]"
    return [] if services.parent else [Command("steps", text, _run, immediate=True)]


async def _run(context: Context, arguments: str) -> str:
    wanted, number = split_word(arguments.lower())
    if wanted.isdecimal() and len(wanted) < 4 and not number:
        wanted, number = "", wanted
    agent, events = _find(context, wanted)
    results = [event for event in events if isinstance(event, ev.ToolResult)]
    if not number:
        more = f"/steps {agent.id[-6:]} N shows all of a step." if results else "It made no call."
        return "\n".join([f"{agent.name}: {one_line(agent.task, 300)}", *_listed(events), more])
    if number not in map(str, range(1, len(results) + 1)):
        raise UsageError(f"There is no step {one_line(number, 20)}. /steps lists them.")
    result = results[int(number) - 1]
    return result.diff or result.content


def _find(context: Context, wanted: str) -> tuple[ev.ChildStarted, list[ev.Event]]:
    """Returns the latest agent with this name or end of an id, at any depth, and its events."""
    from kthulu.store.session_files import log_paths

    # A fork's earlier agents left their logs with the session that it was forked from.
    starts = (event for event in context.state.events if isinstance(event, ev.SessionStart))
    owners = filter(None, (context.id, *(start.forked_from for start in starts)))
    paths = {id: at for each in owners for id, at in log_paths(sessions.log_path(each)).items()}
    waiting = [context.state.events]
    while waiting:
        started = [e for e in waiting.pop(0) if isinstance(e, ev.ChildStarted) and e.id in paths]
        for agent in reversed(started):
            if agent.id.endswith(wanted) or agent.name.lower() == wanted:
                return agent, log.read(paths[agent.id])
        waiting += (log.read(paths[agent.id]) for agent in started)
    if not wanted:
        raise UsageError("No sub-agent has run in this session.")
    raise UsageError(f"This session has no agent {one_line(wanted, 40)!r}. See /agents list.")


def _listed(events: Sequence[ev.Event]) -> Iterator[str]:
    calls, number = dict[str, str](), 0
    for event in events:
        match event:
            case ev.AssistantMessage() if event.text.strip():
                yield indent(event.text.strip(), "│ ", lambda _: True)
            case ev.ToolStarted():
                calls[event.call_id] = f"{event.name} {event.summary}"
            case ev.ToolResult():
                number += 1
                yield f"{number}. {calls.pop(event.call_id, event.name)}{' ✗' * event.is_error}"
                lines = event.content.strip().split("\n")
                yield from (f"   {one_line(line, 160)}" for line in lines[:PREVIEW_LINES])
                if len(lines) > PREVIEW_LINES:
                    yield f"   … {len(lines):,} lines in all"
            case ev.ChildStarted():
                yield f"It started {event.name}: /steps {event.id[-6:]}"
            case ev.Error():
                yield f"✗ {one_line(event.message, 300)}"
    yield from (f"Running: {each}" for each in calls.values())
