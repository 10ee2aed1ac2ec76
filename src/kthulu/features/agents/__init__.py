"""Sub-agents, teams and their worktrees."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from kthulu.config.search_path import search_folders
from kthulu.config.spelling import unknown_tools
from kthulu.features.agents.agent import Agent
from kthulu.features.agents.background import Background
from kthulu.features.agents.definitions import Definitions
from kthulu.features.agents.team import TEAM_MODES, Team
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Command, Context, Continue, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Family, Tool, define
from kthulu.services import Finding, Services
from kthulu.workspace.workspace import Workspace

DOCTOR_TOPIC = "Agents"


def create(services: Services) -> list[Extension | Tool]:
    tools = [Agent(services), Team(services), MergeTool(services.workspace)]
    return [Background(services), Agents(services), AgentNews(services), *tools]


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.workspace.worktrees.worktree import list_worktrees

    definitions = Definitions(services.workspace.origin, services.claude_plugins())
    yield True, ", ".join(definitions.found)
    yield from ((False, problem) for problem in (*definitions.problems, *definitions.hidden))
    for each in definitions.found.values():
        if each.ignored:
            yield False, f"In {each.path}, not supported: {'; '.join(each.ignored)}"
        named = {"allow": each.role.tools or (), "deny": each.role.disallowed}
        for mistake in unknown_tools(named, services.tool_names()):
            yield False, f"In {each.path}: {mistake}"
    if names := ", ".join(each.name for each in list_worktrees(services.workspace.root)):
        yield True, f"Worktrees: {names}. `kthulu worktrees` says what they hold"


class Agents(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._workspace = services, services.workspace
        self.catalog = ""
        self._requested: tuple[str, ToolCall] | None = None
        """A command's line, which comes back as the next prompt, and the call that it means."""
        self._due: ToolCall | None = None
        """The call that the user's command asked for, which stands in for the next reply."""

    def commands(self) -> Sequence[Command]:
        agents = ("run", "start", "list", "read", "cancel")
        verbs = ("list", "diff", "apply", "discard")
        return (
            Command("agents", "List sub-agents; run, start, read or cancel one", self._run, agents),
            Command("team", "Give a task to a team: MODE TASK", self._team, TEAM_MODES),
            Command("worktrees", "List, diff, apply or discard worktrees", self._trees, verbs),
        )

    async def opening(self, context: Context) -> str:
        where, plugins = self._workspace.origin, self._services.claude_plugins()
        if search_folders(where, "agents", plugins):
            definitions = Definitions(where, plugins)
            self.catalog = definitions.catalog()
            self._services.warn_briefly(definitions.problems, "agents")
        return ""

    async def on_prompt(self, context: Context, prompt: str) -> str:
        if self._requested:
            (line, call), self._requested = self._requested, None
            self._due = call if line in prompt else self._due
        had_agents = any(isinstance(event, ev.ChildStarted) for event in context.state.events)
        if had_agents and not self._services.find(Background).running:
            from kthulu.features.agents.worktrees import remind

            with suppress(KthuluError):  # /worktrees reports one that cannot be read
                await remind(self._workspace, context)
        return prompt

    async def before_model(self, context: Context) -> None:
        if self._due:
            self._services.children.reply_with(self._due)
            self._due = None

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnComplete):
            self._due = None

    async def _run(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.commands import agents

        done = await agents(self._services, arguments)
        return done if isinstance(done, str) else self._as_turn(context, *done)

    async def _team(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.commands import team

        return self._as_turn(context, *team(arguments))

    def _as_turn(self, context: Context, line: str, call: ToolCall) -> str:
        self._requested = line, call
        context.emit(ev.FollowUp(line))
        return ""

    async def _trees(self, context: Context, arguments: str) -> str:
        from kthulu.features.agents.worktrees import command

        return await command(self._workspace, self._services.children, context, arguments)


class AgentNews(Extension):
    """Tells the model which custom agents exist, and has it answer again after a late report."""

    requires = "conversation"

    def __init__(self, services: Services) -> None:
        self._services = services

    async def opening(self, context: Context) -> str:
        return self._services.find(Agents).catalog

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> Continue | None:
        arrived = self._services.find(Background).deliver(context)
        return Continue("Give your answer again, in the light of this.") if arrived else None


class MergeArguments(Struct):
    worktree: str
    force: bool = False


class MergeTool(Family):
    """Merge is an empty family so that it is not listed. The report that needs it names it."""

    definition = define("Merge", "Apply a worktree's changes to the project.", MergeArguments)
    arguments = MergeArguments

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def member(self, name: str) -> None:
        return None

    async def prepare(self, arguments: MergeArguments, context: Context) -> Action:
        from kthulu.features.agents.worktrees import prepare

        return await prepare(self._workspace, arguments.worktree, force=arguments.force)
