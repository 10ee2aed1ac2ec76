"""Decides which calls a list of tools, in a sub-agent's role or a skill, permits."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from kthulu.config.rules import parse_rule, wildcard
from kthulu.protocol.children import Role
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services.permissions.commands import first_match, missing_allow_rules
from kthulu.services.permissions.rules import Rules, names_of
from kthulu.workspace.guard import Guard
from kthulu.workspace.shell_syntax import parse

_TOOL_ALIASES = {
    **dict.fromkeys(("multiedit", "notebookedit"), "edit"),
    **dict.fromkeys(("bashoutput", "killshell", "killbash", "taskoutput"), "job"),
    "notebookread": "read",
    "ls": "glob",
    "webfetch": "fetch",
    "task": "agent",
    "shell": "bash",
    "todowrite": "todo",
    "askuserquestion": "ask",
}
_READING = {"read", "glob", "grep", "search", "lsp", "fetch", "websearch", "job", "plan"}
_READING |= {"agent", "team", "skill", "ask", "todo"}


def refusal(role: Role, call: ToolCall, action: Action, guard: Guard) -> str:
    """Returns why the role may not make this call, or "" if it may."""
    changes = action.effect in ("write", "execute")
    if role.tools is not None and not allows(role.tools, call, action, guard):
        return f"may use only {', '.join(role.tools) or 'its own words'}"
    if rule := _disallowing(role.disallowed, call, action, guard):
        return f"may not use {rule}"
    if (changes and not can_write(role)) or (role.read_only and action.effect != "read"):
        return "may only read" + ", as with ls, grep and git log" * bool(action.command)
    return refusal(role.base, call, action, guard) if role.base else ""


def _disallowing(written: Sequence[str], call: ToolCall, action: Action, guard: Guard) -> str:
    """Returns the first rule that matches any part of the command or any of the paths."""
    for each in _split(written):
        rules = Rules((each,), guard)
        if rules.all[0].what:
            on_path = any(rules.for_path(path, action) for path in action.paths)
            in_command = action.command and first_match(action.command, rules, guard)
            if on_path or in_command or rules.for_tool(call, action):
                return each
        elif _names(each, call) or (_tool(each) == "bash" and _is_model_command(call, action)):
            return each
    return ""


def can_write(role: Role) -> bool:
    only_reads = role.tools is not None and all(_tool(each) in _READING for each in role.tools)
    return not (role.read_only or only_reads) and (role.base is None or can_write(role.base))


def allows(written: Sequence[str], call: ToolCall, action: Action, guard: Guard) -> bool:
    """Returns whether the list permits the call. Here `Read` does not also cover Grep."""
    entries = tuple(_split(written))
    whole = [each for each in entries if not parse_rule(each).what]
    rules, tools = Rules(entries, guard), set(map(_tool, entries))
    if any(_names(each, call) for each in whole) and not _is_model_command(call, action):
        return True
    if action.command:
        if any(_tool(each) in ("bash", "*") for each in whole):
            return True
        parts = (shlex.join(part.texts) for part in parse(action.command).parts if part.words)
        narrow = Rules(tuple(rule.text for rule in rules.commands), guard)
        named = rules.commands and all(first_match(part, narrow, guard) for part in parts)
        by_verb = call.name == "Git" and rules.for_tool(call, action)
        return bool(by_verb or (named and missing_allow_rules(action.command, rules, guard) == ()))
    if call.name == "Job":
        return "bash" in tools
    if call.name == "Mcp":
        return any(each.startswith("mcp__") for each in tools)
    some = Rules(tuple(each for each in entries if each not in whole), guard)
    files = [path for path in action.paths if action.effect == "read" or not Path.is_dir(path)]
    by_path = files and all(some.for_path(path, action) for path in files)
    return bool(by_path or some.for_tool(call, action))


def _is_model_command(call: ToolCall, action: Action) -> bool:
    """Returns whether the model wrote the command itself, whatever tool carries it."""
    return bool(action.command) and call.name != "Git"


def _names(rule: str, call: ToolCall) -> bool:
    names = names_of(call)
    if "merge" in names:
        names |= {"edit", "write"}
    return any(wildcard(_tool(rule), each) for each in names)


def _tool(rule: str) -> str:
    name = rule.partition("(")[0].strip().lower()
    return _TOOL_ALIASES.get(name, name)


def _split(written: Sequence[str]) -> Iterator[str]:
    """Yields the rules, with `Agent(a, b)` split into two."""
    for each in written:
        listed = re.fullmatch(r"(?i)(?:agent|task)\s*\((.*)\)", each.strip())
        yield from (f"Agent({n.strip()})" for n in listed[1].split(",")) if listed else (each,)
