"""Checks every call against the user's permission rules, and provides `/permissions`."""

from collections.abc import Iterator, Sequence

from kthulu.config.project_state import save_decisions
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Command, Context, Deny, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services import Finding, Services

_USAGE = "/permissions allow RULE, forget RULE, forget all, trust, distrust"
DOCTOR_TOPIC = "Safety"


def create(services: Services) -> list[Extension]:
    return [Permissions(services)]


def findings(services: Services) -> Iterator[Finding]:
    trust = services.workspace.trust
    if files := ", ".join(trust.claims.files):
        state = "trusted" if trust.granted else "ignored until you trust them"
        yield True, f"This repository's settings ({files}) are {state}"


class Permissions(Extension):
    def __init__(self, services: Services) -> None:
        self._workspace, self._checker = services.workspace, services.permissions
        self._trust = services.workspace.trust

    def commands(self) -> Sequence[Command]:
        choices = ("allow", "forget", "trust", "distrust")
        return (Command("permissions", "Show or change what runs unasked", self._run, choices),)

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        return await self._checker.check(context, call, action)

    async def _run(self, context: Context, arguments: str) -> str:
        verb, _, rule = (each.strip() for each in arguments.partition(" "))
        remembered = self._checker.remembered()
        match verb.lower(), rule:
            case "", _:
                pass
            case "allow", _ if rule:
                self._checker.remember([rule])
            case "forget", _ if rule == "all" or rule in remembered:
                kept = tuple(each for each in remembered if rule not in (each, "all"))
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
        lists["Remembered for this project"] = self._checker.remembered()
        lines = [f"{title}: {', '.join(rules) or 'none'}" for title, rules in lists.items()]
        if files := ", ".join(self._trust.claims.files):
            lines.append(f"{'Trusted' if self._trust.granted else 'Not trusted'}: {files}")
        network = "open" if self._workspace.guard.sandbox.network else "by host"
        folders = ", ".join(map(str, self._workspace.guard.roots))
        sandbox = f"writes in {folders}; network {network}" if shell.confined else "off"
        return "\n".join([*lines, f"Sandbox: {sandbox}", _USAGE])
