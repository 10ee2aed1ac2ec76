"""Puts a sub-agent's session together: what is its own, what it borrows, and what it lacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.app import parts, solving
from kthulu.app.children import Children
from kthulu.app.connect import Connector, TrialsFor, for_tier
from kthulu.config.load import LoadedSettings
from kthulu.config.settings import TIERS, Settings
from kthulu.core.questions import PassedOn
from kthulu.core.session import Session
from kthulu.core.toolbox import Toolbox
from kthulu.features.attachments import Attachments
from kthulu.features.budgets import Budgets, Spending
from kthulu.features.checkpoints import Checkpoints
from kthulu.features.checkpoints.lent import Lent
from kthulu.features.checkpoints.shared_git import SharedGit
from kthulu.features.diagnostics import Diagnostics
from kthulu.features.orientation import Orientation
from kthulu.features.permissions.limits import Limits
from kthulu.features.planner import Planner
from kthulu.features.routing import Router
from kthulu.features.skills import Skills
from kthulu.features.verification import Verifier
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Notice
from kthulu.protocol.extension import Context, Deny, Extension, Grant, Revise
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Model
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.store import sessions
from kthulu.store.log import Log
from kthulu.tools.mcp import Mcp
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.workspace.worktrees.worktree import Worktree

_WITH_SERVERS = {"Lsp", "Search"}
"""Tools whose features hold a server or an index for one folder."""


def opened(
    id: str,
    above: Children,
    role: Role,
    worktree: "Worktree | None",
    spending: Spending,
    stack: AsyncExitStack,
    *,
    writes_here: bool,
) -> Session:
    """It has its parent's tools in its parent's order, so the server's cached prefix serves it."""
    log = Log(sessions.child_log_path(above.log, id))
    stack.callback(log.close)
    settings = _narrowed(above.settings, above, role)
    workspace = _workspace(above, settings, worktree)
    stack.push_async_callback(workspace.close)
    loaded = LoadedSettings(_narrowed(above.connector.settings, above, role), {}, ())
    trials = solving.trials(lambda: own)
    connector = _Connector(loaded, workspace, lambda name: toolbox.knows(name), trials, above, role)
    children = Children(
        settings, workspace, connector, log.path, given=above.given, above=(above, role)
    )
    if writes_here:
        above.owner.workspace.guests.append(workspace)
        stack.callback(above.owner.workspace.guests.remove, workspace)
    own: list[Extension] = parts.features(settings, workspace, connector, children)
    detached = any(each.background for each in children.roles)  # from the lead's turns and skills
    attached = [
        Limits(list(_with_bases(children.roles)), workspace.guard, children.planning),
        *(_Vetoing(s.find(Skills), s.session) for s in above.line if s.roles or not detached),
        *map(_Borrowed, above.given),
        *_inherited(own, above, role, workspace, writes_here=writes_here),
    ]
    children.extensions = attached
    children.find(Budgets).shared = spending
    for extension in attached:
        stack.push_async_callback(extension.close)
    tools = [*parts.tools(workspace), *(t for each in attached for t in each.tools())]
    toolbox: Toolbox = Toolbox(tools, settings.tool_listing)
    children.session = Session(
        id,
        log=log,
        connect=connector,
        toolbox=toolbox,
        extensions=attached,
        questions=PassedOn(role.name, above.session if role.asks else None),
        spill=workspace.spill,
        mask=workspace.guard.masker,
    )
    return children.session


def turns(above: Children, role: Role) -> int:
    wanted = role.max_turns or above.connector.settings.agents.max_turns
    return min(wanted, above.line[-1].settings.max_turns or wanted)


def _narrowed(settings: Settings, above: Children, role: Role) -> Settings:
    """Rules and folders are those in force now, since trust may have come after the start."""
    guard, apart = above.workspace.guard, role.isolated
    return replace(
        settings,
        permissions=guard.permissions,
        sandbox=guard.sandbox,
        add_dirs=tuple(map(str, guard.roots[1:])),
        max_turns=turns(above, role),
        solve=replace(settings.solve, plan="never"),
        checkpoints=replace(settings.checkpoints, enabled=False) if apart else settings.checkpoints,
        lsp=replace(settings.lsp, diagnostics=False) if apart else settings.lsp,
    )


def _workspace(above: Children, settings: Settings, worktree: "Worktree | None") -> Workspace:
    """Its long output goes where its parent may read it."""
    parent = above.workspace
    root, output, guard = parent.root, parent.guard.output, None
    if worktree:
        from kthulu.workspace.worktrees.guard import WorktreeGuard

        root, guard = worktree.root, WorktreeGuard(worktree, parent.root, output)
    workspace = Workspace(root, output, guard=guard)
    workspace.guard.masker = parent.guard.masker  # so that a mask means the same to both
    workspace.guard.configure(settings)
    workspace.origin, workspace.parent = parent.origin, above.session.id
    workspace.trust, workspace.user = parent.trust, parent.user
    workspace.shell.confined = parent.shell.confined
    workspace.shell.variables |= parent.shell.variables
    return workspace


def _inherited(
    own: Sequence[Extension],
    above: Children,
    role: Role,
    workspace: Workspace,
    *,
    writes_here: bool,
) -> Iterator[Extension]:
    owner, top = above.owner, above.line[-1]
    for each in own:
        serves = not _WITH_SERVERS.isdisjoint(tool.definition.name for tool in each.tools())
        if isinstance(each, Mcp):
            yield _Borrowed(top.find(Mcp))
        elif (serves or isinstance(each, Diagnostics)) and not role.isolated:
            yield _Borrowed(owner.find(type(each)))
        elif isinstance(each, Checkpoints) and not role.isolated:
            if writes_here:
                yield Lent(owner.find(Checkpoints), owner.session, workspace)
        elif isinstance(each, Checkpoints):
            if top.settings.checkpoints.enabled:
                yield SharedGit(top.settings.checkpoints, top.session, top.workspace.root)
        elif isinstance(each, Verifier):  # the work is checked once, when the lead's turn ends
            if writes_here and owner is top:
                yield _Watching(top.find(Verifier), top.session)
        elif isinstance(each, Planner):
            yield each
            if writes_here:  # a plan that the user has yet to approve holds it back too
                yield _Vetoing(top.find(Planner), top.session)
        elif not isinstance(each, Router | Orientation | Attachments):
            yield each


def _with_bases(roles: Sequence[Role]) -> Iterator[Role]:
    for role in roles:
        yield role
        yield from _with_bases([role.base] if role.base else [])


class _Vetoing(Extension):
    """What a feature would refuse an ancestor, it refuses the child."""

    def __init__(self, feature: Extension, context: Context) -> None:
        self._feature, self._context = feature, context

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        verdict = await self._feature.before_tool(self._context, call, action)
        return verdict if isinstance(verdict, Deny) else None


class _Watching(Extension):
    """Another session's feature has its say on each call, as though that session had made it."""

    def __init__(self, feature: Extension, context: Context | None) -> None:
        self._feature, self._context = feature, context

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | Revise | Action | None:
        return await self._feature.before_tool(self._context or context, call, action)

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        return await self._feature.after_tool(self._context or context, call, action, output)


class _Borrowed(_Watching):
    """Another session's feature, with its tools. It stays open when the borrower ends."""

    def __init__(self, feature: Extension) -> None:
        super().__init__(feature, None)

    def tools(self) -> Sequence[Tool]:
        return self._feature.tools()

    async def opening(self, context: Context) -> str:
        return await self._feature.opening(context)


class _Connector(Connector):
    """Gives the parent's model, unless the role names another."""

    def __init__(
        self,
        loaded: LoadedSettings,
        workspace: Workspace,
        knows: Callable[[str], bool],
        trials: TrialsFor,
        above: Children,
        role: Role,
    ) -> None:
        super().__init__(loaded, workspace, knows, trials)
        self._above, self._role = above, role

    async def __call__(self, context: Context) -> Model:
        shared = await self._above.session.connect()
        try:
            if (wanted := self._wanted()) != self.settings:
                return await self._to(wanted, context)
        except KthuluError as error:
            text = f"Using {shared.profile.name} in place of {self._role.model}. {error}"
            context.emit(Notice(text, "warning"))
        if shared.profile.driver == "guided" and self._role.isolated:
            return await self._to(self.settings, context)  # its driver reads the project's files
        return shared

    def _wanted(self) -> Settings:
        now, name = self.settings, self._role.model or "inherit"
        level = next((tier for word, tier in TIERS.items() if word in name.lower()), None)
        if name.lower() == "inherit" or name == now.model:
            return now
        if level is None:
            if not now.base_url:  # a repository's file must not choose what is fetched or loaded
                raise KthuluError("On the embedded engine, name a tier: haiku, sonnet or opus.")
            return replace(now, model=name)
        return replace(now, **for_tier(now, getattr(now.solve, level)))
