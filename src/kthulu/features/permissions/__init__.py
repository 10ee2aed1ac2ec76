"""Carries out the policy: refuses, asks, and remembers "always"."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.config.project_state import load_decisions, save_decisions
from kthulu.config.rules import parse_rule
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import ApprovalRequest, Notice
from kthulu.protocol.extension import Command, Context, Deny, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.features.permissions.policy import Policy

_USAGE = "/permissions allow RULE, forget RULE, forget all, trust, distrust"


class Permissions(Extension):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._trust = workspace, workspace.trust
        self._built: tuple[object, Policy] | None = None

    def commands(self) -> Sequence[Command]:
        choices = ("allow", "forget", "trust", "distrust")
        return (Command("permissions", "Show or change what runs unasked", self._run, choices),)

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        policy, confined = self._policy(), self._workspace.shell.confined
        if action.command and policy.deny.read:  # it may have to walk the project
            verdict = await asyncio.to_thread(policy.judge, call, action, confined=confined)
        else:
            verdict = policy.judge(call, action, confined=confined)
        if verdict.answer == "allow" and not action.caution:
            return None
        if verdict.answer == "deny":
            return Deny(f"Not run. {verdict.reason}. Do not work around it.", "rule")
        question, always = f"Allow {call.name} {action.summary}?", ", ".join(verdict.always)
        detail = "\n".join(filter(None, (action.command or action.detail, action.caution)))
        request = ApprovalRequest(question, "tool", detail, action.diff, always)
        answer = await context.ask(request)
        if answer.allowed:
            try:
                self._allow(verdict.always if answer.always else ())
            except KthuluError as error:
                context.emit(Notice(str(error), "warning"))
            return None
        if answer.by == "nobody":
            return Deny(
                "Not allowed: this needs the user's approval, and nobody is there to give it. "
                "Say what you would have done; the user can run again with --yes.",
                "nobody",
            )
        return Deny(f"The user refused this call. {answer.reason}".strip(), "user")

    def allows(self, call: ToolCall, action: Action) -> bool:
        """Without a question."""
        return self._policy().judge(call, action).answer == "allow"

    def _policy(self) -> "Policy":
        from kthulu.features.permissions.policy import Policy

        settings, guard = self._workspace.guard.permissions, self._workspace.guard
        settings = replace(settings, allow=(*settings.allow, *self._always()))
        if self._built is None or self._built[0] != (settings, guard.bases):
            self._built = (settings, guard.bases), Policy(settings, guard)
        return self._built[1]

    def _always(self) -> tuple[str, ...]:
        """Read each time: another session in the project may have added or forgotten one."""
        return load_decisions(self._workspace.origin).allow

    def _allow(self, rules: Sequence[str]) -> None:
        if rules:
            try:
                checked = [parse_rule(each).text for each in rules]
            except ValueError as error:
                raise UsageError(str(error)) from None
            allowed = tuple(dict.fromkeys((*self._always(), *checked)))
            save_decisions(self._workspace.origin, allow=allowed)

    async def _run(self, context: Context, arguments: str) -> str:
        verb, _, rule = (each.strip() for each in arguments.partition(" "))
        match verb.lower(), rule:
            case "", _:
                pass
            case "allow", _ if rule:
                self._allow([rule])
            case "forget", _ if rule == "all" or rule in self._always():
                kept = tuple(each for each in self._always() if rule not in (each, "all"))
                save_decisions(self._workspace.origin, allow=kept)
            case "forget", _ if rule:
                raise UsageError(f"{rule} is not remembered. /permissions lists those that are.")
            case "trust", "":
                if self._trust.claims.files and not self._trust.granted:
                    await self._trust.ask(context)
            case "distrust", "":
                self._trust.revoke()
                return "From the next session on, this repository's settings are ignored."
            case _:
                raise UsageError(f"Use one of {_USAGE}.")
        return self._overview()

    def _overview(self) -> str:
        settings, shell = self._workspace.guard.permissions, self._workspace.shell
        lists = {"Deny": settings.deny, "Ask": settings.ask, "Allow": settings.allow}
        lists["Remembered for this project"] = self._always()
        lines = [f"{title}: {', '.join(rules) or 'none'}" for title, rules in lists.items()]
        if files := ", ".join(self._trust.claims.files):
            lines.append(f"{'Trusted' if self._trust.granted else 'Not trusted'}: {files}")
        network = "with" if self._workspace.guard.sandbox.network else "no"
        folders = ", ".join(map(str, self._workspace.guard.roots))
        sandbox = f"writes in {folders}; {network} network" if shell.confined else "off"
        return "\n".join([*lines, f"Sandbox: {sandbox}", _USAGE])
