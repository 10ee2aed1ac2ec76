"""The features that decide whether a call may run, and where."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from kthulu.app.connect import Connector, TrialsFor
from kthulu.config.load import SettingsSources
from kthulu.config.settings import Settings
from kthulu.features.confinement import Confinement
from kthulu.features.permissions import Permissions
from kthulu.features.plan_mode import PlanMode
from kthulu.protocol.events import Notice
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.model import Model
from kthulu.workspace.workspace import Workspace

_AT_NEXT_START = (
    *("browser", "checkpoints", "map", "mcp", "plugins", "search", "terminal"),
    *("instructions", "memory", "skills"),
)
"""Their readers are made before the question can be asked."""


def features(settings: Settings, workspace: Workspace) -> list[Extension]:
    return [PlanMode(), Permissions(workspace), Confinement(workspace)]


class TrustingConnector(Connector):
    """Settles trust before the first connection, since a repository may name the server."""

    def __init__(
        self,
        sources: SettingsSources,
        workspace: Workspace,
        knows: Callable[[str], bool],
        trials: TrialsFor,
    ) -> None:
        super().__init__(sources.loaded(), workspace, knows, trials)
        self._sources = sources
        self._asking = asyncio.Lock()
        self._used = False
        sources.trust.on_grant = self._take_effect

    async def __call__(self, context: Context) -> Model:
        await self._settle(context)
        model, self._used = await super().__call__(context), True
        return model

    async def switch(self, context: Context, **changes: object) -> None:
        await self._settle(context)
        await super().switch(context, **changes)
        self._used = True

    async def _settle(self, context: Context) -> None:
        async with self._asking:
            if self._sources.trust.undecided and self._workspace.user.present:
                await self._sources.trust.ask(context)

    def _take_effect(self, context: Context) -> None:
        before, self._loaded = self._loaded.settings, self._sources.loaded()
        after, waiting = self._loaded.settings, [*_AT_NEXT_START]
        self._workspace.guard.configure(after)
        if self._used:
            waiting += ("model", "base_url")
        else:
            self.settings = after
        if self._workspace.shell.made:
            waiting += ("sandbox", "add_dirs")
        if later := [key for key in waiting if getattr(before, key) != getattr(after, key)]:
            context.emit(Notice(f"From the next session on: {', '.join(later)}."))


def findings(settings: Settings, folder: Path) -> list[tuple[bool, str]]:
    """What this machine enforces, a line each, found by trying it."""
    from concurrent.futures import ThreadPoolExecutor

    from kthulu.workspace.sandbox.trial import trial

    with ThreadPoolExecutor(1) as pool:  # the caller may be inside an event loop
        found = pool.submit(asyncio.run, trial(settings.sandbox)).result()
    trust = SettingsSources(folder).trust
    if files := ", ".join(trust.claims.files):
        state = "trusted" if trust.granted else "ignored until you trust them"
        found.append((True, f"This repository's settings ({files}) are {state}"))
    return found
