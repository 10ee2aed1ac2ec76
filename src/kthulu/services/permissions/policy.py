"""Judges a call by the deny rules, then the ask rules, then the allow rules. It runs nothing."""

from typing import Literal

from msgspec import Struct

from kthulu.config.settings import PermissionSettings
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services.permissions.rules import Rules, subject_of
from kthulu.workspace.guard import Guard


class Verdict(Struct, frozen=True):
    answer: Literal["deny", "ask", "allow"]
    reason: str = ""
    always: tuple[str, ...] = ()
    """These allow rules would spare the question next time."""


class Policy:
    def __init__(self, settings: PermissionSettings, guard: Guard) -> None:
        self.guard = guard
        self.deny, self.ask, self.allow = (
            Rules(each, guard) for each in (settings.deny, settings.ask, settings.allow)
        )

    def judge(self, call: ToolCall, action: Action, *, confined: bool = True) -> Verdict:
        if reason := self._matching(self.deny, call, action, confined):
            return Verdict("deny", f"the user's rule denies {reason}")
        if "rm" in action.command:
            from kthulu.services.permissions.commands import deletes_history

            if deletes_history(action.command, self.guard):
                return Verdict("deny", "only the user may delete the repository's history")
        if reason := self._matching(self.ask, call, action, confined=True):
            return Verdict("ask", reason)
        if action.effect == "read" or action.granted or self.allow.for_tool(call, action):
            return Verdict("allow")
        if action.command:
            from kthulu.services.permissions.commands import missing_allow_rules

            needed = missing_allow_rules(action.command, self.allow, self.guard)
            return Verdict("allow") if needed == () else Verdict("ask", always=needed or ())
        if action.effect == "write" and action.paths:
            allowed = all(self.allow.for_path(path, action) for path in action.paths)
            return Verdict("allow") if allowed else Verdict("ask", always=("Edit",))
        if action.host:
            return Verdict("ask", always=(f"WebFetch(domain:{action.host})",))
        subject = subject_of(call)
        return Verdict("ask", always=(f"{call.name}({subject})" if subject else call.name,))

    def _matching(self, rules: Rules, call: ToolCall, action: Action, confined: bool) -> str:
        by_path = (rules.for_path(path, action) for path in action.paths)
        if rule := rules.for_tool(call, action) or next(filter(None, by_path), None):
            return rule.text
        if action.command and rules.all:
            from kthulu.services.permissions.commands import bypassed_read_rule, first_match

            found = first_match(action.command, rules, self.guard)
            if not found and rules is self.deny and rules.read:
                hidden = confined and action.effect == "read"
                return bypassed_read_rule(action.command, rules, self.guard, hidden=hidden)
            return found
        return ""
