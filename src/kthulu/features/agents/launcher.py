"""Finds agents by name and starts them, for the Agent tool and the slash commands."""

import asyncio
from functools import cached_property

from msgspec.structs import replace

from kthulu.config.project import repo_root
from kthulu.features import no_work
from kthulu.features.agents.arguments import AgentArguments
from kthulu.features.agents.background import Background
from kthulu.features.agents.definitions import ALIASES, Definitions
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services

MAX_CATALOG_CHARACTERS = 1200


class Launcher:
    def __init__(self, services: Services) -> None:
        self.services, self.children, self.workspace = (
            services,
            services.children,
            services.workspace,
        )
        self.background = Background(self.children, self.workspace.spill)
        self.requested: tuple[str, ToolCall] | None = None
        """A command's line, which comes back as the next prompt, and the call that it means."""

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self.workspace.origin)

    def reload(self) -> None:
        vars(self).pop("definitions", None)

    def catalog(self) -> str:
        """Lists the custom agents for the model, with as much about each as fits."""
        roles = [each.role for each in self.definitions.found.values() if not each.built_in]
        if not roles:
            return ""
        width = min(MAX_CATALOG_CHARACTERS // len(roles) - 20, 160)
        if width < 30:
            return f"More types for Agent: {one_line(', '.join(r.name for r in roles), 2000)}"
        lines = (f"- {role.name}: {one_line(role.description, width)}" for role in roles)
        return "\n".join(["More types for Agent:", *lines])

    def role(self, written: str) -> Role:
        if self.definitions.get(written) is None:
            self.reload()  # it may just have been written
        return self.definitions.require(written)

    async def check_rules(self, context: Context, role: Role, judged: str | None = None) -> None:
        """A rule such as `Agent(general)` holds however the agent was named, in a team too.

        `judged` is the name under which the rules have seen this call already.
        """
        names = (role.name, *(alias for alias, name in ALIASES.items() if name == role.name))
        permissions = self.workspace.guard.permissions
        rules = " ".join((*permissions.deny, *permissions.ask)).lower()
        for name in names:
            unseen = judged is None and name == role.name
            if unseen or (name != (judged or "").lower() and f"({name})" in rules):
                call = ToolCall("Agent", {"subagent_type": name})
                action = Action("read", name, no_work)
                if refusal := await self.services.permissions.check(context, call, action):
                    raise ToolError(refusal.reason)

    async def why_no_worktree(self) -> str:
        """Returns why no worktree can be made, or "" if one can."""
        from kthulu.workspace.worktrees.worktree import head

        try:
            await asyncio.to_thread(head, repo_root(self.workspace.root))
        except KthuluError as error:
            return str(error)
        return ""

    async def prepare(self, arguments: AgentArguments, context: Context) -> Action:
        role, task = self.role(arguments.subagent_type), arguments.prompt.strip()
        if not task:
            raise ToolError("The prompt is empty. Say what the agent is to do.")
        if arguments.isolation.lower() not in ("", "none", "worktree"):
            raise ToolError("isolation is worktree or none.")
        self.children.room_for(1)
        isolated = role.isolated or arguments.isolation.lower() == "worktree"
        wanted = role.background if arguments.background is None else arguments.background
        background = wanted and await self.children.may_detach()
        role = replace(role, isolated=isolated, background=background)

        async def run() -> Output:
            await self.check_rules(context, role, arguments.subagent_type)
            if background:
                return Output(await self.launch(context, role, task))
            if isolated and self.children.writes(role) and (why := await self.why_no_worktree()):
                raise ToolError(why)
            result = await self.children(context, role, task)
            return Output(result.result, is_error=result.is_error)

        return Action("read", f"{role.name}: {one_line(task)}", run)

    async def launch(self, context: Context, role: Role, task: str) -> str:
        limit = ""
        if self.children.writes(role) and (why := await self.why_no_worktree()):
            if role.isolated:
                raise ToolError(why)
            role = replace(role, read_only=True)
            limit = " It can only read, since to write it needs a git repository with a commit."
        id = self.background.launch(context, replace(role, background=True), task)
        return f"Started {role.name} as {id[-6:]}. Its report comes when it ends.{limit}"
