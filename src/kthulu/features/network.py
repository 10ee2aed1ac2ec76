"""Decides which hosts sandboxed commands reach: by `Network` rules, or else by asking."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from kthulu.config.rules import parse_rule, wildcard
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import ApprovalRequest, Event, TurnComplete, UserMessage
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services
from kthulu.services.sharing import Watching

MAX_REFUSALS = 3
"""After this many in a turn, further hosts are refused without a question."""
MAX_REPORTED = 10
REGISTRIES = (
    ("pypi.org", "files.pythonhosted.org"),
    ("registry.npmjs.org", "registry.yarnpkg.com"),
    ("crates.io", "index.crates.io", "static.crates.io"),
    ("proxy.golang.org", "sum.golang.org"),
    ("rubygems.org", "index.rubygems.org"),
    ("github.com", "codeload.github.com", "release-assets.githubusercontent.com"),
)
"""A download from one of these needs all of its hosts, so the first stands for the others."""


def create(services: Services) -> list[Extension]:
    if services.parent:
        return [Watching(services.top.find(Network), None)]
    return [Network(services)]


class Network(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._guard = services, services.workspace.guard
        self._answers: dict[str, asyncio.Task[bool]] = {}
        """Each question of this turn, by the name that a rule would use."""
        self._one_at_a_time = asyncio.Lock()
        self._in_turn = self._opened = False
        self._refusals = 0
        self._allowed: list[str] = []
        self._untold: list[str] = []
        """The model has yet to hear of these refusals."""
        self._warned: set[str] = set()
        services.workspace.shell.hosts = self

    async def allows(self, host: str, port: int, *, behind: str = "") -> bool:
        usual = port in (80, 443)
        group = next((hosts for hosts in REGISTRIES if host in hosts and usual), (host,))
        name = group[0] if usual else f"{host}:{port}"
        names = (name, f"{host}:{port}", *([host] if usual else []))
        rules = self._guard.permissions
        if rule := _matching(rules.deny, (*names, host), ("network", "fetch")):
            self.refused(f"the rule {rule} denies {name}")
            return False
        # A pattern that was written for names opens nothing on the user's own network.
        allow = [each for each in self._allow_rules() if not behind or _is_exact(each)]
        if _matching(allow, names) and not _matching(rules.ask, (*names, host)):
            return True
        if name not in self._answers and self._in_turn and len(self._answers) < 100:
            self._answers[name] = asyncio.create_task(self._ask(name, group, behind))
        if name in self._answers and await asyncio.shield(self._answers[name]):
            return True
        self.refused(f'{name} is not allowed (the rule for permissions.allow is "Network({name})")')
        return False

    def allows_some(self) -> bool:
        return self._opened or bool(self._allow_rules())

    def refused(self, text: str) -> None:
        if text not in self._untold and len(self._untold) < MAX_REPORTED:
            self._untold.append(text)
        if text not in self._warned and len(self._warned) < MAX_REPORTED:
            self._warned.add(text)
            self._services.session.warn(f"A command's connection was blocked: {text}.")

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if not (action.command or call.name == "Job"):
            return output
        if self._answers:  # the command may have given up while its question was open
            await asyncio.wait(self._answers.values())
            await asyncio.sleep(0)
        notes = [output.content]
        if self._untold:
            refusals = "; ".join(self._untold)
            notes.append(f"[Sandbox: a connection was blocked: {refusals}. Do not work around it.]")
        elif self._allowed and output.is_error:
            hosts = ", ".join(self._allowed)
            notes.append(f"[The user allowed {hosts}. If this could not connect, run it again.]")
        self._untold, self._allowed = [], []
        return replace(output, content="\n".join(notes))

    def on_event(self, event: Event) -> None:
        if isinstance(event, UserMessage):
            self._in_turn = True
        elif isinstance(event, TurnComplete):
            for answer in self._answers.values():
                answer.cancel()
            self._in_turn = self._opened = False
            self._answers, self._refusals, self._warned = {}, 0, set()

    def _allow_rules(self) -> list[str]:
        rules = (*self._guard.permissions.allow, *self._services.permissions.remembered())
        return [each for each in rules if parse_rule(each).tool == "network"]

    async def _ask(self, name: str, group: Sequence[str], behind: str) -> bool:
        question, rule = f"Let commands reach {name} for this turn?", f"Network({name})"
        detail = f"They could download from {', '.join(group)}, and send it what they can read."
        if behind:
            detail = f"{behind} leads to {name}, which is on your own network."
        async with self._one_at_a_time:
            if self._refusals >= MAX_REFUSALS:
                return False
            request = ApprovalRequest(question, "network", detail, always=rule)
            answer = await self._services.ask_person(request)
        self._refusals += not answer.allowed
        if answer.allowed:
            self._opened = True
            self._allowed.append(name)
            try:
                self._services.permissions.remember([rule] if answer.always else [])
            except KthuluError as error:
                self._services.session.warn(str(error))
        return answer.allowed


def _matching(
    rules: Sequence[str], names: Sequence[str], tools: Sequence[str] = ("network",)
) -> str:
    for rule in map(parse_rule, rules):
        pattern = rule.what.lower().removeprefix("domain:").strip() or "*"
        if rule.tool in tools and any(wildcard(pattern, name) for name in names):
            return rule.text
    return ""


def _is_exact(rule: str) -> bool:
    return "*" not in (parse_rule(rule).what or "*")
