"""Language servers: the Lsp tool, and errors after an edit."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from kthulu.config import project
from kthulu.config.settings import LspSettings, Settings
from kthulu.features.diagnostics import Diagnostics
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Extension
from kthulu.protocol.tool import Tool
from kthulu.tools.lsp import Lsp
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.codeintel.lsp.pool import Pool


def features(settings: Settings, workspace: Workspace) -> list[Extension]:
    servers = _Servers(settings.lsp, workspace)
    return [servers, Diagnostics(servers.settings, servers.pool)] if settings.lsp.enabled else []


def findings(settings: Settings, folder: Path) -> list[tuple[bool | None, str]]:
    """A built-in server that is missing is no fault: few people write all of its languages."""
    from kthulu.codeintel.lsp.kinds import command, kinds

    found: list[tuple[bool | None, str]] = []
    for kind in kinds(settings.lsp):
        try:
            found.append((True, f"{kind.name}: {command(kind, folder, from_project=True)[0]}"))
        except ToolError as error:
            named = kind.name.lower() in map(str.lower, settings.lsp.servers)
            found.append((False if named else None, str(error)))
        if not kind.extensions:
            found.append((False, f"lsp.servers.{kind.name} reads no files. Set its extensions."))
    return found


class _Servers(Extension):
    def __init__(self, settings: LspSettings, workspace: Workspace) -> None:
        self._settings, self._workspace = settings, workspace
        self._undecided = not workspace.trust.granted
        self._pool: Pool | None = None

    def tools(self) -> Sequence[Tool]:
        return [Lsp(self._workspace.guard, self.pool)]

    def settings(self) -> LspSettings:
        """With the repository's, if the user has trusted it since the start."""
        if self._undecided and (own := self._workspace.trust.honoured(project.OWN).get("lsp")):
            before = msgspec.to_builtins(self._settings)
            servers = {"servers": before["servers"] | own.get("servers", {})}
            self._settings = msgspec.convert(before | own | servers, LspSettings)
            self._undecided = False
        return self._settings

    def pool(self) -> "Pool":
        if self._pool is None:
            from kthulu.codeintel.lsp.pool import Pool

            self._pool = Pool(self.settings, self._workspace)
        return self._pool

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()
