"""Words a sub-agent's instructions, and the reports of its work."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kthulu.core.prompts import read_prompt
from kthulu.protocol import events as ev
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import State
from kthulu.protocol.text import one_line

MAX_NAMED = 20
LAST_RESULTS, MAX_RESULT_CHARACTERS = 3, 800


def prompt(name: str, /, **values: object) -> str:
    return read_prompt(__file__, f"prompts/{name}", **values)


def briefing(role: Role, turns: int | None) -> str:
    """Returns the note that tells a sub-agent its limits, which its tool list does not show."""
    lines = [prompt("briefing", name=role.name, turns=turns)]
    for each in filter(None, (role.base, role)):
        if each.tools is not None:
            lines.append(f"You may use only: {', '.join(each.tools) or 'no tools'}.")
        if each.disallowed:
            lines.append(f"You may not use: {', '.join(each.disallowed)}.")
    if role.read_only:
        lines.append("You may only read.")
    if role.isolated:
        lines.append("You work in a copy of the project; your changes are taken over afterwards.")
    return f"{' '.join(dict.fromkeys(lines))}\n\n{role.prompt}".strip()


def may_wrap_up(state: State) -> bool:
    """Returns whether a stopped sub-agent may sum up: not once tokens or time have run out."""
    exceeded = _exceeded(state)
    return state.profile.supports("conversation") and (not exceeded or exceeded.budget == "turns")


def unfinished(state: State, result: ev.Result, found: str) -> str:
    why = result.result
    if exceeded := _exceeded(state):
        turns = f"It used its {exceeded.limit:g} turn{'s' * (exceeded.limit != 1)}."
        why = turns if exceeded.budget == "turns" else f"The {exceeded.budget} ran out."
    return f"[Unfinished. {why}]\n{found}".strip()


def findings(events: Sequence[ev.Event]) -> str:
    """Sums up the last turn from the log alone, for when the model cannot be asked."""
    turn = _last_turn(events)
    said = [e.text.strip() for e in turn if isinstance(e, ev.AssistantMessage) and e.text.strip()]
    calls = {e.call_id: f"{e.name} {e.summary}" for e in turn if isinstance(e, ev.ToolStarted)}
    results = [e for e in turn if isinstance(e, ev.ToolResult) and e.call_id in calls]
    lines = [*said, f"Its calls: {'; '.join(map(one_line, calls.values()))}" * bool(calls)]
    for each in [each for each in results if not each.is_error][-LAST_RESULTS:]:
        lines.append(f"{one_line(calls[each.call_id])}:\n{each.content[:MAX_RESULT_CHARACTERS]}")
    return "\n".join(filter(None, lines))


def edited(names: Sequence[str]) -> str:
    return f"[It edited {listed(names)}.]" if names else ""


def waiting(worktree: str, held: str) -> str:
    return (
        f"[Its work ({held}) is not in the project. It waits in worktree {worktree}; "
        f'Use(tool="Merge", arguments={{"worktree": "{worktree}"}}) applies it.]'
    )


def listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + f" and {more:,} more" * (more > 0)


def clipped(text: str, most: int, spill: Callable[[str], Path]) -> str:
    """Keeps a text's start and its end, where the conclusion usually is."""
    if len(text) <= most:
        return text
    gap = "\n[…]\n"
    with suppress(OSError, KthuluError):
        gap = f"\n[… all of it is in {spill(text)}]\n"
    half = max(most - len(gap), 80) // 2
    return text[:half] + gap + text[-half:]


def _exceeded(state: State) -> ev.BudgetExceeded | None:
    return next((e for e in _last_turn(state.events) if isinstance(e, ev.BudgetExceeded)), None)


def _last_turn(events: Sequence[ev.Event]) -> Sequence[ev.Event]:
    prompts = (at for at, event in enumerate(events) if isinstance(event, ev.UserMessage))
    return events[max(prompts, default=0) :]
