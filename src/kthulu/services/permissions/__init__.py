"""Applies the user's permission rules to a call: refuses it, asks, and remembers "always"."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.config.project_state import load_decisions, save_decisions
from kthulu.config.rules import parse_rule
from kthulu.config.settings import PermissionSettings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import ApprovalRequest
from kthulu.protocol.extension import Context, Deny
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.services.permissions.policy import Policy


class PermissionChecker:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._built: tuple[object, Policy] | None = None

    async def check(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        """Applies the rules, and asks the user if they require it. None lets the call run."""
        policy, confined = self._policy(), self._workspace.shell.confined
        if action.command and policy.deny.read:  # it may have to walk the project
            verdict = await asyncio.to_thread(policy.judge, call, action, confined=confined)
        else:
            verdict = policy.judge(call, action, confined=confined)
        if verdict.answer == "allow" and not action.caution:
            return None
        if verdict.answer == "deny":
            return Deny.because(verdict.reason, "Do not work around it.", "rule")
        question, always = f"Allow {call.name} {action.summary}?", ", ".join(verdict.always)
        detail = "\n".join(filter(None, (action.command or action.detail, action.caution)))
        request = ApprovalRequest(question, "tool", detail, action.diff, always)
        answer = await context.ask(replace(request, call_id=call.id, summary=action.summary))
        if answer.allowed:
            try:
                self.remember(verdict.always if answer.always else ())
            except KthuluError as error:
                context.warn(str(error))
            return None
        if answer.by == "nobody":
            return Deny(
                "Not allowed: this needs the user's approval, and nobody is there to give it. "
                "Say what you would have done; the user can run again with --yes.",
                "nobody",
            )
        return Deny(f"The user refused this call. {answer.reason}".strip(), "user")

    def allows(self, call: ToolCall, action: Action, also: Sequence[str] = ()) -> bool:
        """Returns whether the call needs no question, given `also` as further allow rules."""
        return self._policy(also).judge(call, action).answer == "allow"

    def would_ask(self, call: ToolCall, action: Action) -> bool:
        """Returns whether `check` would put a question about the call."""
        answer = self._policy().judge(call, action, confined=self._workspace.shell.confined).answer
        return answer == "ask" or (answer == "allow" and bool(action.caution))

    def matching_rule(self, rules: Sequence[str], call: ToolCall, action: Action) -> str:
        """Returns the first of these rules that the call matches or may match, or else ""."""
        from kthulu.services.permissions.policy import Policy

        policy = Policy(PermissionSettings(ask=tuple(rules)), self._workspace.guard)
        return policy.judge(call, action).reason

    def _policy(self, also: Sequence[str] = ()) -> "Policy":
        from kthulu.services.permissions.policy import Policy

        settings, guard = self._workspace.guard.permissions, self._workspace.guard
        settings = replace(settings, allow=(*settings.allow, *self.remembered(), *also))
        if self._built is None or self._built[0] != (settings, guard.bases):
            self._built = (settings, guard.bases), Policy(settings, guard)
        return self._built[1]

    def remembered(self) -> tuple[str, ...]:
        """Reads the saved allow rules afresh, since another session may have changed them."""
        return load_decisions(self._workspace.origin).allow

    def remember(self, rules: Sequence[str]) -> None:
        """Saves allow rules for this project."""
        if rules:
            try:
                checked = [parse_rule(each).text for each in rules]
            except ValueError as error:
                raise UsageError(str(error)) from None
            allowed = tuple(dict.fromkeys((*self.remembered(), *checked)))
            save_decisions(self._workspace.origin, allow=allowed)
