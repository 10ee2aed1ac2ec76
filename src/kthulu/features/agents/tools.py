"""Defines the Agent, Team and Merge tools."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from kthulu.features.agents.arguments import TEAM_MODES, AgentArguments, TeamArguments
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolDefinition
from kthulu.protocol.tool import Action, Family, Tool
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.features.agents.launcher import Launcher

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_MEMBER = {
    "type": "object",
    "properties": {
        "name": _TEXT,
        "prompt": _TEXT,
        "tools": {"type": "array", "items": _TEXT},
        "maxTurns": _NUMBER,
    },
    "required": ["name"],
}


class Agent(Tool):
    definition = ToolDefinition(
        "Agent",
        "Delegate to explore, review or general. It sees only your prompt, and you only its "
        "report. explore finds things and review judges changes; neither writes.",
        {
            "type": "object",
            "properties": {
                "prompt": _TEXT,
                "subagent_type": _TEXT,
                "background": {"type": "boolean", "description": "Its report comes later"},
                "isolation": {"type": "string", "enum": ["none", "worktree"]},
            },
            "required": ["prompt"],
        },
    )
    arguments = AgentArguments
    concurrent = True  # those that would get in each other's way wait their turn
    aliases = ("Task", "subagent", "spawn_agent", "delegate")
    argument_aliases: ClassVar = {
        **dict.fromkeys(("agent", "agent_type", "type", "subagent"), "subagent_type"),
        **dict.fromkeys(("task", "message", "instructions"), "prompt"),
        "run_in_background": "background",
    }

    def __init__(self, launcher: "Callable[[], Launcher]") -> None:
        self._launcher = launcher

    async def prepare(self, arguments: AgentArguments, context: Context) -> Action:
        return await self._launcher().prepare(arguments, context)


class Team(Tool):
    definition = ToolDefinition(
        "Team",
        "Run several agents. A member's prompt gives its part; its name may be an agent's.",
        {
            "type": "object",
            "properties": {
                "mode": {"type": "string", "enum": list(TEAM_MODES)},
                "task": _TEXT,
                "members": {"type": "array", "items": _MEMBER},
                "rounds": _NUMBER,
            },
            "required": ["mode", "task"],
        },
    )
    arguments = TeamArguments
    argument_aliases: ClassVar = {"prompt": "task", "agents": "members", "strategy": "mode"}

    def __init__(self, launcher: "Callable[[], Launcher]") -> None:
        self._launcher = launcher

    async def prepare(self, arguments: TeamArguments, context: Context) -> Action:
        from kthulu.features.agents.team import prepare

        return await prepare(self._launcher(), arguments, context)


class MergeArguments(Struct):
    worktree: str
    force: bool = False


class Merge(Family):
    """Merge is an empty family so that it is not listed. The report that needs it names it."""

    definition = ToolDefinition(
        "Merge",
        "Apply a worktree's changes to the project.",
        {"type": "object", "properties": {"worktree": _TEXT, "force": {"type": "boolean"}}},
    )
    arguments = MergeArguments

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def member(self, name: str) -> None:
        return None

    async def prepare(self, arguments: MergeArguments, context: Context) -> Action:
        from kthulu.features.agents.worktrees import prepare

        return await prepare(self._workspace, arguments.worktree, force=arguments.force)
