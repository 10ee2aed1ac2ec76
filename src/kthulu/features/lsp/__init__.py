"""Runs language servers, for the Lsp tool and for the errors shown after an edit."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from kthulu.config import project
from kthulu.config.settings import LspSettings
from kthulu.features.lsp.diagnostics import Diagnostics
from kthulu.features.lsp.tool import Lsp
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Extension
from kthulu.protocol.tool import Tool
from kthulu.services import Finding, Services
from kthulu.services.sharing import Borrowed
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.codeintel.lsp.pool import ServerPool

DOCTOR_TOPIC = "LSP"


def create(services: Services) -> list[Extension]:
    """Sessions that work in the same folder share its servers."""
    owner = services.owner
    if not services.settings.lsp.enabled:
        return []
    if owner is not services:
        return [Borrowed(owner.find(LanguageServers)), Borrowed(owner.find(Diagnostics))]
    servers = LanguageServers(services.settings.lsp, services.workspace)
    return [servers, Diagnostics(servers.settings, servers.pool)]


def findings(services: Services) -> Iterator[Finding]:
    """A missing built-in server is no fault, since few people write all of their languages."""
    from kthulu.codeintel.lsp.server_specs import command, server_specs

    settings, root = services.settings.lsp, services.workspace.root
    for kind in server_specs(settings):
        try:
            yield True, f"{kind.name}: {command(kind, root, from_project=True)[0]}"
        except ToolError as error:
            named = kind.name.lower() in map(str.lower, settings.servers)
            yield False if named else None, str(error)
        if not kind.extensions:
            yield False, f"lsp.servers.{kind.name} reads no files. Set its extensions."


class LanguageServers(Extension):
    def __init__(self, settings: LspSettings, workspace: Workspace) -> None:
        self._settings, self._workspace = settings, workspace
        self._undecided = not workspace.trust.granted
        self._pool: ServerPool | None = None

    def tools(self) -> Sequence[Tool]:
        return [Lsp(self._workspace.guard, self.pool)]

    def settings(self) -> LspSettings:
        """Returns the settings, with the repository's if it was trusted after the start."""
        if self._undecided and (own := self._workspace.trust.honoured(project.OWN).get("lsp")):
            before = msgspec.to_builtins(self._settings)
            servers = {"servers": before["servers"] | own.get("servers", {})}
            self._settings = msgspec.convert(before | own | servers, LspSettings)
            self._undecided = False
        return self._settings

    def pool(self) -> "ServerPool":
        if self._pool is None:
            from kthulu.codeintel.lsp.pool import ServerPool

            self._pool = ServerPool(self.settings, self._workspace)
        return self._pool

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()
