"""Matches one list of permission rules against a call's tool, subject, host and paths."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from kthulu.config.rules import PathRules, Rule, parse_rule, wildcard
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.guard import Guard


class Rules:
    """The parsed rules of the deny, the ask or the allow list."""

    def __init__(self, written: tuple[str, ...], guard: Guard) -> None:
        self.all = [parse_rule(each) for each in written]
        self.commands = [rule for rule in self.all if rule.tool == "bash"]
        self.read = PathRules(written, "read", guard.bases)
        self.edit = PathRules(written, "edit", guard.bases)

    def for_tool(self, call: ToolCall, action: Action) -> Rule | None:
        """Returns a rule that names the tool, or the tool and its subject."""
        names = names_of(call)
        if action.paths and action.effect in ("read", "write"):
            names.add("read" if action.effect == "read" else "edit")
        if action.host:
            names.add("fetch")
        naming = (rule for rule in self.all if any(wildcard(rule.tool, each) for each in names))
        return next((rule for rule in naming if _matches_subject(rule, call, action)), None)

    def for_path(self, path: Path, action: Action) -> Rule | None:
        rules = self.read if action.effect == "read" else self.edit
        return rules.covering(path, folder=path.is_dir()) if rules else None


def names_of(call: ToolCall) -> set[str]:
    """Returns the names that a rule may use for the tool: its own, and its MCP server's."""
    name = call.name.lower()
    return {name, "mcp__" + name.split("__")[1]} if name.startswith("mcp__") else {name}


def _matches_subject(rule: Rule, call: ToolCall, action: Action) -> bool:
    if not rule.what or rule.tool in ("bash", "read", "edit"):
        return not rule.what
    if rule.what.lower().startswith("domain:"):
        host = action.host or _host(call)
        name = re.sub(r":\d+$", "", host)
        hosts = (host, name) if name != host else (host, f"{host}:80", f"{host}:443") * bool(host)
        return any(wildcard(rule.what[7:].strip().lower().rstrip("."), each) for each in hosts)
    subjects = (subject_of(call), str(call.arguments.get("url", "")))
    return any(wildcard(rule.what.lower(), each.lower()) for each in subjects if each)


def subject_of(call: ToolCall) -> str:
    """Returns the part of a call that `Git(push)`, `Agent(explore)` or `Skill(release)` names."""
    values = (call.arguments.get(key) for key in ("action", "subagent_type", "skill"))
    return next((each.replace("*", "\\*") for each in values if isinstance(each, str)), "")


def _host(call: ToolCall) -> str:
    url = str(call.arguments.get("url", "")).strip()
    try:
        return (urlsplit(url if "://" in url else f"//{url}").hostname or "").rstrip(".")
    except ValueError:
        return ""
