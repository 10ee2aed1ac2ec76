"""Warns of typos in permissions that would leave a rule doing nothing."""

from collections.abc import Iterable, Iterator, Sequence

from kthulu.config.rules import parse_rule
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

_THEIRS = (
    "Shell LS MultiEdit NotebookEdit NotebookRead WebFetch WebSearch Task TodoWrite TodoRead "
    "BashOutput KillBash KillShell SlashCommand AskUserQuestion EnterPlanMode ExitPlanMode "
    "EnterWorktree ExitWorktree TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop "
    "TeamCreate TeamDelete SendMessage CronCreate CronDelete CronList PowerShell Monitor "
    "ToolSearch MCPSearch ListMcpResourcesTool ReadMcpResourceTool Use Delete Mcp"
)
_OPTIONAL = ("Lsp", "Memory", "Network")
"""A rule about one of these is no mistake, though the session may have no such tool."""
_LISTS = ("deny", "ask", "allow")
_KEYS = (*_LISTS, "additionalDirectories", "defaultMode", "disableBypassPermissionsMode")


def nameable_tools(tools: Iterable[str]) -> list[str]:
    """Returns the names that rules and hooks may use: the session's `tools` and other agents'."""
    return [*tools, *_OPTIONAL, *_THEIRS.split()]


def unknown_tools(permissions: Json, tools: Sequence[str]) -> Iterator[str]:
    """Yields a warning for each rule that names none of `tools`, which may yet be intended."""
    known = {name.lower() for name in nameable_tools(tools)}
    for kind in _LISTS:
        for rule in map(parse_rule, permissions.get(kind, ())):
            if rule.tool in known or rule.tool.startswith("mcp__") or "*" in rule.tool:
                continue
            name, bracket, rest = rule.text.partition("(")
            near = closest_name(name, nameable_tools(tools), 0.65)
            if near or kind != "allow":
                hint = f"Did you mean {one_line(f'{near}{bracket}{rest}', 80)}?"
                yield (
                    f"the {kind} rule {one_line(rule.text, 80)} names no built-in tool. "
                    + (hint if near else f"They are {', '.join(tools)}.")
                )


def unknown_keys(values: Json, permissions: Json) -> Iterator[str]:
    """Yields near misses among the lower-cased keys of a `.claude` file, which holds much else."""
    for key, value in values.items():
        shown = one_line(key, 60)
        if key != "permissions" and closest_name(key, ["permissions"], 0.8):
            yield f'"{shown}" is ignored. Did you mean "permissions"?'
        elif isinstance(value, list | str) and (near := closest_name(key, _LISTS, 0.75)):
            yield f'"{shown}" is ignored there. Did you mean {{"permissions": {{"{near}": […]}}}}?'
    for key, value in permissions.items():
        near = closest_name(key, _KEYS, 0.6)
        if near.lower() != key and (near in _LISTS or isinstance(value, list)):
            hint = f'Did you mean "{near}"?' if near else "Rules go under deny, ask or allow."
            yield f"permissions.{one_line(key, 60)} is ignored. {hint}"


def closest_name(word: str, names: Iterable[str], cutoff: float) -> str:
    """Returns the name most like `word`, ignoring case and punctuation, or "" if none is close."""
    from difflib import get_close_matches

    spelled = {plain(name): name for name in names}
    near = get_close_matches(plain(word[:100]), spelled, 1, cutoff)
    return spelled[near[0]] if near else ""


def plain(name: str) -> str:
    """Normalizes a name, so that `maxTurns`, `max_turns` and `Max-Turns` are equal."""
    return "".join(filter(str.isalnum, name.lower()))
