"""Implements /agents and /team, by which the user starts agents without the model's help."""

import re

from kthulu.features.agents.background import latest
from kthulu.features.agents.definitions import DEFAULT
from kthulu.features.agents.launcher import Launcher
from kthulu.features.agents.team import mode_of
from kthulu.protocol import events as ev
from kthulu.protocol.children import ENDINGS
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.text import one_line

_AGENTS = "/agents run|start NAME TASK, list, read ID or cancel ID|all"
_HINT = f"\n{_AGENTS}. start runs it in the background."
_TEAM = "/team round-robin|debate|parallel [--rounds N] [--members A,B] TASK"


async def agents(launcher: Launcher, context: Context, arguments: str) -> str:
    verb, rest = _split_word(arguments)
    match verb.lower():
        case "":
            return "\n".join([*_definitions(launcher), *_listed(launcher, context), _HINT])
        case "list":
            return "\n".join(_listed(launcher, context)) or "No agent has run in this session."
        case "read" if rest:
            return _read(launcher, context, _find_id(context, rest))
        case "cancel" if rest:
            ids = list(launcher.background.running) if rest == "all" else [_find_id(context, rest)]
            if not (ids := [id for id in ids if id in launcher.background.running]):
                raise UsageError("No such agent is running in the background.")
            await launcher.background.cancel(ids)
            return ""
        case "run" | "start" if rest:
            return await _begin(launcher, context, verb.lower(), rest)
    if rest and launcher.definitions.get(verb):
        return await _begin(launcher, context, "run", arguments)
    raise UsageError(f"Use {_AGENTS}.")


def team(launcher: Launcher, context: Context, arguments: str) -> str:
    written, task = _split_word(arguments)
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
    return _as_turn(
        launcher, context, f"/team {arguments}", ToolCall("Team", wanted | {"task": task})
    )


async def _begin(launcher: Launcher, context: Context, verb: str, arguments: str) -> str:
    name, task = _split_word(arguments)
    launcher.reload()
    if (role := launcher.definitions.get(name)) is None or not task:
        known = ", ".join(launcher.definitions.found)
        raise UsageError(f"Name an agent ({known}), then its task: /agents {verb} {DEFAULT} TASK.")
    if verb == "start" and not launcher.services.current_settings().agents.wait:
        await context.connect()
        await launcher.check_rules(context, role)
        return await launcher.launch(context, role, task)
    call = ToolCall("Agent", {"subagent_type": role.name, "prompt": task, "background": False})
    return _as_turn(launcher, context, f"/agents {verb} {arguments}", call)


def _as_turn(launcher: Launcher, context: Context, line: str, call: ToolCall) -> str:
    """Runs the call as a turn, so that it is budgeted, checked and undone like other work."""
    launcher.requested = line, call
    context.emit(ev.FollowUp(line))
    return ""


def _definitions(launcher: Launcher) -> list[str]:
    launcher.reload()
    definitions = launcher.definitions
    width = max(map(len, definitions.found))
    rows = [
        f"{name:<{width}}  {one_line(each.role.description, 70)}"
        for name, each in definitions.found.items()
    ]
    return [*rows, *definitions.problems]


def _runs(context: Context) -> dict[str, ev.Event]:
    """Returns the latest event about each agent of this session."""
    background = latest(context.state.events)
    kinds = ev.ChildStarted | ev.ChildEnded | ev.BackgroundAgent
    return {e.id: background.get(e.id, e) for e in context.state.events if isinstance(e, kinds)}


def _listed(launcher: Launcher, context: Context) -> list[str]:
    kinds = ev.ChildStarted | ev.BackgroundAgent
    first = {e.id: e for e in reversed(context.state.events) if isinstance(e, kinds)}
    return [
        f"{id[-6:]}  {first[id].name} {_state(launcher, id, run)}: {one_line(first[id].task, 50)}"
        for id, run in _runs(context).items()
    ]


def _state(launcher: Launcher, id: str, run: ev.Event) -> str:
    if id in launcher.background.running:
        return "is running"
    outcome = run.outcome if isinstance(run, ev.ChildEnded | ev.BackgroundAgent) else None
    return ENDINGS[outcome or "interrupted"]


def _find_id(context: Context, written: str) -> str:
    """Returns the id of an agent, given the end of its id or its name."""
    runs, wanted = _runs(context), written.lower()
    found = [id for id in runs if id.endswith(wanted)] if len(wanted) >= 3 else []
    found = found or [id for id, run in runs.items() if getattr(run, "name", "").lower() == wanted]
    if not found:
        raise UsageError(
            f"No agent of this session is {one_line(written, 40)!r}. See /agents list."
        )
    return found[-1]


def _read(launcher: Launcher, context: Context, id: str) -> str:
    if id in launcher.background.running:
        return f"Still running.\n{launcher.background.running[id][0].findings()}".strip()
    run = _runs(context)[id]
    text = run.report if isinstance(run, ev.BackgroundAgent) else getattr(run, "result", "")
    return text or "It left no report."


def _split_word(text: str) -> tuple[str, str]:
    first, rest, *_ = (*text.split(maxsplit=1), "", "")
    return first, rest.strip()
