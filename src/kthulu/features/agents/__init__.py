"""Sub-agents, teams and their worktrees. Only the tools' definitions load at start."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.config.home import home
from kthulu.config.project import folders_to_repo_root
from kthulu.config.spelling import unknown_tools
from kthulu.features.agents.tools import Agent, Merge, Team
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Command, Context, Continue, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Tool
from kthulu.services import Finding, Services

if TYPE_CHECKING:
    from kthulu.features.agents.background import Background
    from kthulu.features.agents.crew import Crew

DOCTOR_TOPIC = "Agents"


def create(services: Services) -> list[Extension]:
    return [Agents(services)]


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.features.agents.definitions import Definitions
    from kthulu.workspace.worktrees.worktree import every

    definitions = Definitions(services.workspace.root)
    yield True, ", ".join(definitions.found)
    yield from ((False, problem) for problem in definitions.problems)
    for each in definitions.found.values():
        if each.ignored:
            yield False, f"In {each.path}, not supported: {'; '.join(each.ignored)}"
        named = {"allow": each.role.tools or (), "deny": each.role.disallowed}
        yield from ((False, f"In {each.path}: {mistake}") for mistake in unknown_tools(named))
    if names := ", ".join(each.name for each in every(services.workspace.root)):
        yield True, f"Worktrees: {names}. `kthulu worktrees` says what they hold"


class Agents(Extension):
    def __init__(self, services: Services) -> None:
        self.workspace, self.children = services.workspace, services.children
        self.current_settings = services.current_settings
        self.permit = services.permissions.check
        self.asked: tuple[str, ToolCall] | None = None
        """A command's line, which comes back as the next prompt, and the call that it means."""
        self._due: ToolCall | None = None

    @cached_property
    def crew(self) -> "Crew":
        from kthulu.features.agents.crew import Crew

        return Crew(self)

    @cached_property
    def background(self) -> "Background":
        from kthulu.features.agents.background import Background

        return Background(self.children, self.workspace.spill)

    def tools(self) -> Sequence[Tool]:
        return Agent(self), Team(self), Merge(self.workspace)

    def commands(self) -> Sequence[Command]:
        agents, modes = ("run", "start", "list", "read", "cancel"), Team.modes
        verbs = ("list", "diff", "apply", "discard")
        return (
            Command("agents", "List sub-agents; run, start, read or cancel one", self._run, agents),
            Command("team", "Give a task to a team: MODE TASK", self._team, modes),
            Command("worktrees", "List, diff, apply or discard worktrees", self._trees, verbs),
        )

    async def opening(self, context: Context) -> str:
        folders = (*folders_to_repo_root(self.workspace.origin), Path.home())
        places = [f / name for f in folders for name in (".kthulu", ".claude", ".agents")]
        if not any(os.path.isdir(each / "agents") for each in (*places, home())):
            return ""  # the catalogue names the built-in ones
        offer = self.crew.offer(context)
        return offer if context.state.profile.driver == "native" else ""

    async def on_prompt(self, context: Context, prompt: str) -> str:
        asked, self.asked = self.asked, None
        self._due = asked[1] if asked and asked[0] in prompt else self._due
        if any(isinstance(event, ev.BackgroundAgent) for event in context.state.events):
            self.background.deliver(context, look_back=True)
        had_agents = any(isinstance(event, ev.ChildStarted) for event in context.state.events)
        if had_agents and not self.background.running:
            from kthulu.features.agents.worktrees import remind

            with suppress(KthuluError):  # /worktrees reports one that cannot be read
                await remind(self.workspace, context)
        return prompt

    async def before_model(self, context: Context) -> None:
        if self._has_background:
            self.background.deliver(context)
        if self._due:
            self.children.relay(self._due)
            self._due = None

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> Continue | None:
        if not self._has_background:
            return None
        if self.current_settings().agents.wait:
            await self.background.wait(context)
        arrived = context.state.profile.driver == "native" and self.background.deliver(context)
        return Continue("Give your answer again, in the light of this.") if arrived else None

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnComplete):
            self._due = None
        if self._has_background:
            self.background.on_event(event)

    @property
    def _has_background(self) -> bool:
        return "background" in vars(self)

    async def _run(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.commands import agents

        return await agents(self, context, arguments)

    async def _team(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.commands import team

        return team(self, context, arguments)

    async def _trees(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.worktrees import command

        return await command(self.workspace, self.children, context, arguments)
