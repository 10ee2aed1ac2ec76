"""A sub-agent's settings, workspace and model. Each feature decides what it gets of the rest."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.app.connect import Connector
from kthulu.config.load import LoadedSettings
from kthulu.config.settings import TIERS, Settings
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Context
from kthulu.protocol.model import Model
from kthulu.services import Services
from kthulu.services.models import for_tier
from kthulu.workspace.guard import Guard
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.workspace.worktrees.worktree import Worktree


def child_settings(settings: Settings, parent: Services, role: Role) -> Settings:
    """Takes rules and folders as they are now, since trust may have come after the start."""
    guard = parent.workspace.guard
    turns = role.max_turns or parent.current_settings().agents.max_turns
    if role.isolated:
        checkpoints = replace(settings.checkpoints, enabled=False)
        lsp = replace(settings.lsp, diagnostics=False)
        settings = replace(settings, checkpoints=checkpoints, lsp=lsp)
    return replace(
        settings,
        permissions=guard.permissions,
        sandbox=guard.sandbox,
        add_dirs=tuple(map(str, guard.roots[1:])),
        max_turns=min(turns, parent.top.settings.max_turns or turns),
        solve=replace(settings.solve, plan="never"),
    )


def new_workspace(parent: Services, role: Role, worktree: "Worktree | None") -> Workspace:
    """Returns a workspace whose long output goes where the parent may read it."""
    above = parent.workspace.guard
    guard = Guard(above.root, (), above.output)
    if worktree:
        from kthulu.workspace.worktrees.guard import WorktreeGuard

        guard = WorktreeGuard(worktree, above.root, above.output)
    guard.masker = above.masker  # so that a mask means the same to both
    guard.configure(child_settings(parent.settings, parent, role))
    return parent.workspace.derive(guard)


class ChildConnector(Connector):
    """Gives the parent's model, unless the role names another."""

    def __init__(self, parent: Services, role: Role, workspace: Workspace) -> None:
        settings = child_settings(parent.current_settings(), parent, role)
        super().__init__(LoadedSettings(settings, {}, ()), workspace)
        self._parent, self._role = parent.session, role

    async def __call__(self, context: Context) -> Model:
        shared = await self._parent.connect()
        try:
            if (wanted := self._wanted()) != self.settings:
                return await self._connect(wanted, context)
        except KthuluError as error:
            context.warn(f"Using {shared.profile.name} in place of {self._role.model}. {error}")
        if shared.profile.driver == "guided":  # its driver reads one session's log and files
            return self._guided(shared, context)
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
