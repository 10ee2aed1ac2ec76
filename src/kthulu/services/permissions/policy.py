"""The verdict on a call: deny rules, then ask rules, then allow rules. It asks and runs nothing."""

import re
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from kthulu.config.rules import PathRules, Rule, parse_rule, wildcard
from kthulu.config.settings import PermissionSettings
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.guard import Guard


class Verdict(Struct, frozen=True):
    answer: Literal["deny", "ask", "allow"]
    reason: str = ""
    always: tuple[str, ...] = ()
    """The allow rules that would spare the question next time."""


class Rules:
    """One of the three lists."""

    def __init__(self, written: tuple[str, ...], guard: Guard) -> None:
        self.all = [parse_rule(each) for each in written]
        self.commands = [rule for rule in self.all if rule.tool == "bash"]
        self.read = PathRules(written, "read", guard.bases)
        self.edit = PathRules(written, "edit", guard.bases)

    def for_tool(self, call: ToolCall, action: Action) -> Rule | None:
        """One that names the tool, or the tool and its subject. Commands and paths aside."""
        names = names_of(call)
        if action.paths and action.effect in ("read", "write"):
            names.add("read" if action.effect == "read" else "edit")
        if action.host:
            names.add("fetch")
        for rule in self.all:
            if any(wildcard(rule.tool, each) for each in names) and _about(rule, call, action):
                return rule
        return None

    def for_path(self, path: Path, action: Action) -> Rule | None:
        rules = self.read if action.effect == "read" else self.edit
        return rules.covering(path, folder=path.is_dir()) if rules else None


class Policy:
    def __init__(self, settings: PermissionSettings, guard: Guard) -> None:
        self.guard = guard
        self.deny, self.ask, self.allow = (
            Rules(each, guard) for each in (settings.deny, settings.ask, settings.allow)
        )

    def judge(self, call: ToolCall, action: Action, *, confined: bool = True) -> Verdict:
        if reason := self._against(self.deny, call, action, confined):
            return Verdict("deny", f"The user's rule denies {reason}")
        if "rm" in action.command:
            from kthulu.services.permissions.commands import deletes_history

            if deletes_history(action.command, self.guard):
                return Verdict("deny", "Only the user may delete the repository's history")
        if reason := self._against(self.ask, call, action, confined=True):
            return Verdict("ask", reason)
        if action.effect == "read" or action.granted or self.allow.for_tool(call, action):
            return Verdict("allow")
        if action.command:
            from kthulu.services.permissions.commands import still_needed

            needed = still_needed(action.command, self.allow, self.guard)
            return Verdict("allow") if needed == () else Verdict("ask", always=needed or ())
        if action.effect == "write" and action.paths:
            allowed = all(self.allow.for_path(path, action) for path in action.paths)
            return Verdict("allow") if allowed else Verdict("ask", always=("Edit",))
        if action.host:
            return Verdict("ask", always=(f"WebFetch(domain:{action.host})",))
        subject = _subject(call)
        return Verdict("ask", always=(f"{call.name}({subject})" if subject else call.name,))

    def _against(self, rules: Rules, call: ToolCall, action: Action, confined: bool) -> str:
        by_path = (rules.for_path(path, action) for path in action.paths)
        if rule := rules.for_tool(call, action) or next(filter(None, by_path), None):
            return rule.text
        if action.command and rules.all:
            from kthulu.services.permissions.commands import broken, searched

            found = broken(action.command, rules, self.guard)
            if not found and rules is self.deny and rules.read:
                hidden = confined and action.effect == "read"
                return searched(action.command, rules, self.guard, hidden=hidden)
            return found
        return ""


def names_of(call: ToolCall) -> set[str]:
    """Those that a rule may give its tool by: its own, and for an MCP tool its server's."""
    name = call.name.lower()
    return {name, "mcp__" + name.split("__")[1]} if name.startswith("mcp__") else {name}


def _about(rule: Rule, call: ToolCall, action: Action) -> bool:
    if not rule.what or rule.tool in ("bash", "read", "edit"):
        return not rule.what
    if rule.what.lower().startswith("domain:"):
        host = action.host or _host(call)
        name = re.sub(r":\d+$", "", host)
        hosts = (host, name) if name != host else (host, f"{host}:80", f"{host}:443") * bool(host)
        return any(wildcard(rule.what[7:].strip().lower().rstrip("."), each) for each in hosts)
    subjects = (_subject(call), str(call.arguments.get("url", "")))
    return any(wildcard(rule.what.lower(), each.lower()) for each in subjects if each)


def _subject(call: ToolCall) -> str:
    """What `Git(push)`, `Agent(explore)` and `Skill(release)` name."""
    values = (call.arguments.get(key) for key in ("action", "subagent_type", "skill"))
    return next((each.replace("*", "\\*") for each in values if isinstance(each, str)), "")


def _host(call: ToolCall) -> str:
    url = str(call.arguments.get("url", "")).strip()
    try:
        return (urlsplit(url if "://" in url else f"//{url}").hostname or "").rstrip(".")
    except ValueError:
        return ""
