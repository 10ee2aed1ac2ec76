"""Sub-agents, teams and their worktrees. Only the tools' definitions load at start."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.config.home import home
from kthulu.config.project import folders_to_repo_root
from kthulu.config.spelling import unknown_tools
from kthulu.features.agents.arguments import TEAM_MODES
from kthulu.features.agents.tools import Agent, Merge, Team
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Command, Context, Continue, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Tool
from kthulu.services import Finding, Services

if TYPE_CHECKING:
    from kthulu.features.agents.launcher import Launcher

DOCTOR_TOPIC = "Agents"


def create(services: Services) -> list[Extension]:
    agents = Agents(services)
    return [agents, AgentNews(agents)]


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.features.agents.definitions import Definitions
    from kthulu.workspace.worktrees.worktree import list_worktrees

    definitions = Definitions(services.workspace.root)
    yield True, ", ".join(definitions.found)
    yield from ((False, problem) for problem in definitions.problems)
    for each in definitions.found.values():
        if each.ignored:
            yield False, f"In {each.path}, not supported: {'; '.join(each.ignored)}"
        named = {"allow": each.role.tools or (), "deny": each.role.disallowed}
        yield from (
            (False, f"In {each.path}: {mistake}")
            for mistake in unknown_tools(named, services.tool_names())
        )
    if names := ", ".join(each.name for each in list_worktrees(services.workspace.root)):
        yield True, f"Worktrees: {names}. `kthulu worktrees` says what they hold"


class Agents(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._workspace = services, services.workspace
        self.loaded: Launcher | None = None
        self._due: ToolCall | None = None
        """The call that the user's command asked for, which stands in for the next reply."""

    def launcher(self) -> "Launcher":
        from kthulu.features.agents.launcher import Launcher

        self.loaded = self.loaded or Launcher(self._services)
        return self.loaded

    def tools(self) -> Sequence[Tool]:
        return Agent(self.launcher), Team(self.launcher), Merge(self._workspace)

    def commands(self) -> Sequence[Command]:
        agents = ("run", "start", "list", "read", "cancel")
        verbs = ("list", "diff", "apply", "discard")
        return (
            Command("agents", "List sub-agents; run, start, read or cancel one", self._run, agents),
            Command("team", "Give a task to a team: MODE TASK", self._team, TEAM_MODES),
            Command("worktrees", "List, diff, apply or discard worktrees", self._trees, verbs),
        )

    async def opening(self, context: Context) -> str:
        folders = (*folders_to_repo_root(self._workspace.origin), Path.home())
        places = [f / name for f in folders for name in (".kthulu", ".claude", ".agents")]
        if any(os.path.isdir(each / "agents") for each in (*places, home())):
            for problem in self.launcher().definitions.problems:
                context.emit(ev.Notice(problem, "warning"))
        return ""

    async def on_prompt(self, context: Context, prompt: str) -> str:
        if self.loaded and self.loaded.requested:
            (line, call), self.loaded.requested = self.loaded.requested, None
            self._due = call if line in prompt else self._due
        if any(isinstance(event, ev.BackgroundAgent) for event in context.state.events):
            self.launcher().background.deliver(context, look_back=True)
        had_agents = any(isinstance(event, ev.ChildStarted) for event in context.state.events)
        if had_agents and not self.launcher().background.running:
            from kthulu.features.agents.worktrees import remind

            with suppress(KthuluError):  # /worktrees reports one that cannot be read
                await remind(self._workspace, context)
        return prompt

    async def before_model(self, context: Context) -> None:
        if self.loaded:
            self.loaded.background.deliver(context)
        if self._due:
            self._services.children.reply_with(self._due)
            self._due = None

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> None:
        if self.loaded and self._services.current_settings().agents.wait:
            await self.loaded.background.wait(context)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnComplete):
            self._due = None
        if self.loaded:
            self.loaded.background.on_event(event)

    async def _run(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.commands import agents

        return await agents(self.launcher(), context, arguments)

    async def _team(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.commands import team

        return team(self.launcher(), context, arguments)

    async def _trees(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.worktrees import command

        return await command(self._workspace, self._services.children, context, arguments)


class AgentNews(Extension):
    """Tells the model which custom agents exist, and has it answer again after a late report."""

    requires = "conversation"

    def __init__(self, agents: Agents) -> None:
        self._agents = agents

    async def opening(self, context: Context) -> str:
        return self._agents.loaded.catalog() if self._agents.loaded else ""

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> Continue | None:
        arrived = self._agents.loaded and self._agents.loaded.background.deliver(context)
        return Continue("Give your answer again, in the light of this.") if arrived else None
