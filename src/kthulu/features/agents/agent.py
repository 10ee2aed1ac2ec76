"""The Agent tool, and the checks that teams and slash commands share with it."""

import asyncio
from typing import Annotated, ClassVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from kthulu.config.project import repo_root
from kthulu.features.agents.background import Background
from kthulu.features.agents.definitions import ALIASES
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, Tool, define, no_work
from kthulu.services import Services


class AgentArguments(Struct):
    prompt: str
    subagent_type: str = ""
    background: Annotated[bool | None, Meta(description="Its report comes later")] = None
    isolation: Annotated[str, Meta(extra_json_schema={"enum": ["none", "worktree"]})] = ""


class Agent(Tool):
    definition = define(
        "Agent",
        "Delegate to explore, review or general. It sees only your prompt, and you only its "
        "report. explore finds things and review judges changes; neither writes.",
        AgentArguments,
    )
    arguments = AgentArguments
    concurrent = True  # those that would get in each other's way wait their turn
    aliases = ("Task", "subagent", "spawn_agent", "delegate")
    argument_aliases: ClassVar = {
        **dict.fromkeys(("agent", "agent_type", "type", "subagent"), "subagent_type"),
        **dict.fromkeys(("task", "message", "instructions"), "prompt"),
        "run_in_background": "background",
    }

    def __init__(self, services: Services) -> None:
        self._services = services

    async def prepare(self, arguments: AgentArguments, context: Context) -> Action:
        services, children = self._services, self._services.children
        role, task = children.role_named(arguments.subagent_type), arguments.prompt.strip()
        if not task:
            raise ToolError("The prompt is empty. Say what the agent is to do.")
        if arguments.isolation.lower() not in ("", "none", "worktree"):
            raise ToolError("isolation is worktree or none.")
        children.room_for(1)
        isolated = role.isolated or arguments.isolation.lower() == "worktree"
        wanted = role.background if arguments.background is None else arguments.background
        background = wanted and await children.may_detach()
        role = replace(role, isolated=isolated, background=background)

        async def run() -> Output:
            await check_rules(services, role, arguments.subagent_type)
            if background:
                return Output(await start_in_background(services, role, task))
            if isolated and children.writes(role) and (why := await why_no_worktree(services)):
                raise ToolError(why)
            result = await children.run(role, task)
            return Output(result.result, is_error=result.is_error)

        return Action("read", f"{role.name}: {one_line(task)}", run)


async def check_rules(services: Services, role: Role, judged: str | None = None) -> None:
    """A rule such as `Agent(general)` holds however the agent was named, in a team too.

    `judged` is the name under which the rules have seen this call already.
    """
    names = (role.name, *(alias for alias, name in ALIASES.items() if name == role.name))
    permissions = services.workspace.guard.permissions
    rules = " ".join((*permissions.deny, *permissions.ask)).lower()
    for name in names:
        unseen = judged is None and name == role.name
        if unseen or (name != (judged or "").lower() and f"({name})" in rules):
            call, action = ToolCall("Agent", {"subagent_type": name}), Action("read", name, no_work)
            if refusal := await services.permissions.check(services.session, call, action):
                raise ToolError(refusal.reason)


async def why_no_worktree(services: Services) -> str:
    """Returns why no worktree can be made, or "" if one can."""
    from kthulu.workspace.worktrees.worktree import head

    try:
        await asyncio.to_thread(head, repo_root(services.workspace.root))
    except KthuluError as error:
        return str(error)
    return ""


async def start_in_background(services: Services, role: Role, task: str) -> str:
    limit = ""
    if services.children.writes(role) and (why := await why_no_worktree(services)):
        if role.isolated:
            raise ToolError(why)
        role = replace(role, read_only=True)
        limit = " It can only read, since to write it needs a git repository with a commit."
    id = services.find(Background).launch(replace(role, background=True), task)
    return f"Started {role.name} as {id[-6:]}. Its report comes when it ends.{limit}"
