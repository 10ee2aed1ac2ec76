"""Asks whether to trust a repository before connecting, since its settings may name the server."""

import asyncio

from msgspec.structs import replace

from kthulu.app.connect import Connector
from kthulu.config.load import SettingsSources
from kthulu.protocol.events import Notice
from kthulu.protocol.extension import Context
from kthulu.protocol.model import Model
from kthulu.workspace.workspace import Workspace

_CONNECTION = ("model", "base_url", "api_key", "context_window", "server", "boss", "engine")
_AT_NEXT_START = (
    *("browser", "checkpoints", "map", "mcp", "plugins", "search", "terminal"),
    *("instructions", "memory", "skills"),
)
"""These settings are read by features that are created before the question can be asked."""


class TrustingConnector(Connector):
    def __init__(self, sources: SettingsSources, workspace: Workspace) -> None:
        super().__init__(sources.loaded(), workspace)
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
        in_use = {key: getattr(self.settings, key) for key in _CONNECTION if self._used}
        self.settings = replace(after, **in_use)
        if self._workspace.shell.current_sandbox:
            waiting.append("sandbox")
        if later := [key for key in waiting if getattr(before, key) != getattr(after, key)]:
            context.emit(Notice(f"From the next session on: {', '.join(later)}."))
