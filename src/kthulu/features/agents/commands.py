"""Implements /agents and /team, by which the user starts agents without the model's help."""

import re
from collections.abc import Collection, Iterator, Sequence

from kthulu.features.agents.agent import check_rules, start_in_background
from kthulu.features.agents.background import Background, latest
from kthulu.features.agents.definitions import DEFAULT, Definitions
from kthulu.features.agents.team import mode_of
from kthulu.protocol import events as ev
from kthulu.protocol.children import ENDINGS
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.text import one_line, split_word
from kthulu.runtime.tasks import cancel_and_wait
from kthulu.services import Services

_AGENTS = "/agents run|start NAME TASK, list, read ID or cancel ID|all"
_HINT = f"\n{_AGENTS}. start runs it in the background."
_TEAM = "/team round-robin|debate|parallel [--rounds N] [--members A,B] TASK"
_Run = ev.ChildStarted | ev.ChildEnded | ev.BackgroundAgent
Turn = tuple[str, ToolCall]
"""A line and its call. It runs as a turn, to be budgeted, checked and undone like other work."""


async def agents(services: Services, arguments: str) -> str | Turn:
    verb, rest = split_word(arguments)
    definitions = Definitions(services.workspace.origin, services.claude_plugins())
    events = services.session.state.events
    runs, running = _runs(events), services.find(Background).running
    match verb.lower():
        case "":
            return "\n".join([*_definitions(definitions), *_listed(events, running), _HINT])
        case "list":
            return "\n".join(_listed(events, running)) or "No agent has run in this session."
        case "read" if rest:
            if (id := _find_id(runs, rest)) in running:
                return f"Still running.\n{running[id][0].findings()}".strip()
            run = runs[id]
            text = run.report if isinstance(run, ev.BackgroundAgent) else getattr(run, "result", "")
            return text or "It left no report."
        case "cancel" if rest:
            ids = list(running) if rest == "all" else [_find_id(runs, rest)]
            if not (tasks := [running[id][1] for id in ids if id in running]):
                raise UsageError("No such agent is running in the background.")
            await cancel_and_wait(tasks)
            return ""
        case "run" | "start" if rest:
            return await _begin(services, definitions, verb.lower(), rest)
    if rest and definitions.get(verb):
        return await _begin(services, definitions, "run", arguments)
    raise UsageError(f"Use {_AGENTS}.")


def team(arguments: str) -> Turn:
    written, task = split_word(arguments)
    if not task:
        raise UsageError(f"Use {_TEAM}.")
    try:
        wanted: Json = {"mode": mode_of(written)}
    except ToolError as error:
        raise UsageError(f"{error} Use {_TEAM}.") from None
    while option := re.match(r"--(\w+)(?:=|\s+|$)((?:[^\s,]+,\s*)*\S*)\s*", task):
        task = task[option.end() :]
        if option[1] == "rounds" and re.fullmatch(r"[1-9][0-9]?", option[2]):
            wanted["rounds"] = int(option[2])
        elif option[1] == "members":
            wanted["members"] = [{"name": name} for name in re.findall(r"[^\s,]+", option[2])]
        else:
            raise UsageError(f"Cannot use {one_line(option[0], 40)}. Use {_TEAM}.")
    if not task:
        raise UsageError(f"The task is missing. Use {_TEAM}.")
    parts = [each.strip() for each in re.split(r"\s\|\s", task) if each.strip()]
    if wanted["mode"] == "parallel" and len(parts) > 1:
        members = wanted.get("members") or [{"name": "worker"}] * len(parts)
        if len(members) != len(parts):
            raise UsageError(f"There are {len(parts)} tasks for {len(members)} members.")
        wanted["members"] = [m | {"task": part} for m, part in zip(members, parts, strict=True)]
    return f"/team {arguments}", ToolCall("Team", wanted | {"task": task})


async def _begin(services: Services, definitions: Definitions, verb: str, rest: str) -> str | Turn:
    name, task = split_word(rest)
    if (role := definitions.get(name)) is None or not task:
        known = ", ".join(definitions.found)
        raise UsageError(f"Name an agent ({known}), then its task: /agents {verb} {DEFAULT} TASK.")
    if verb == "start" and not services.current_settings().agents.wait:
        await services.session.connect()
        await check_rules(services, role)
        return await start_in_background(services, role, task)
    call = ToolCall("Agent", {"subagent_type": role.name, "prompt": task, "background": False})
    return f"/agents {verb} {rest}", call


def _definitions(definitions: Definitions) -> list[str]:
    width = max(map(len, definitions.found))
    rows = [
        f"{name:<{width}}  {one_line(each.role.description, 70)}"
        for name, each in definitions.found.items()
    ]
    return [*rows, *definitions.problems, *definitions.hidden]


def _runs(events: Sequence[ev.Event]) -> dict[str, _Run]:
    """Returns the latest event about each agent of this session."""
    return {event.id: event for event in events if isinstance(event, _Run)} | latest(events)


def _listed(events: Sequence[ev.Event], running: Collection[str]) -> Iterator[str]:
    kinds = ev.ChildStarted | ev.BackgroundAgent
    first = {event.id: event for event in reversed(events) if isinstance(event, kinds)}
    for id, run in _runs(events).items():
        outcome = None if isinstance(run, ev.ChildStarted) else run.outcome
        state = "is running" if id in running else ENDINGS[outcome or "interrupted"]
        yield f"{id[-6:]}  {run.name} {state}: {one_line(first[id].task, 50)}"


def _find_id(runs: dict[str, _Run], written: str) -> str:
    """Returns the id of an agent, given the end of its id or its name."""
    wanted = written.lower()
    found = [id for id in runs if id.endswith(wanted)] if len(wanted) >= 3 else []
    found = found or [id for id, run in runs.items() if run.name.lower() == wanted]
    if not found:
        raise UsageError(f"This session has no agent {one_line(written, 40)!r}. See /agents list.")
    return found[-1]
