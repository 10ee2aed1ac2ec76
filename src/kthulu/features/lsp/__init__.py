"""Runs language servers, for the Lsp tool and for the errors shown after an edit.

No server can fail an edit or hold it up.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config.settings import LspSettings
from kthulu.core.tasks import cancel_and_wait
from kthulu.features.lsp.tool import Lsp
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Event, UserMessage
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.services import Finding, Services
from kthulu.services.sharing import Borrowed

if TYPE_CHECKING:
    from kthulu.codeintel.lsp.pool import ServerPool
    from kthulu.codeintel.lsp.server import LanguageServer
    from kthulu.codeintel.lsp.server_specs import ServerSpec

MAX_FAILURES = 3
DOCTOR_TOPIC = "LSP"


def create(services: Services) -> list[Extension]:
    """Sessions that work in the same folder share its servers."""
    if not services.settings.lsp.enabled:
        return []
    if services.owner is not services:
        return [Borrowed(services.owner.find(LanguageServers))]
    return [LanguageServers(services)]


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


class _ServerHealth(Struct):
    """How one language server has behaved so far."""

    check: "asyncio.Task[str] | None" = None
    warm: bool = False
    slow: bool = False
    failures: int = 0
    stale: bool = False
    """Files may have changed without its hearing of it."""


class LanguageServers(Extension):
    requires = "conversation"

    def __init__(self, services: Services) -> None:
        self._services = services
        self._started: ServerPool | None = None
        self._health: defaultdict[ServerSpec, _ServerHealth] = defaultdict(_ServerHealth)
        self._edit: tuple[str, ServerSpec, str | None] | None = None
        """This holds the running edit's call id, its server, and the file's earlier text."""

    def tools(self) -> Sequence[Tool]:
        return [Lsp(self._services.workspace.guard, self._pool)]

    def _settings(self) -> LspSettings:
        return self._services.current_settings().lsp

    def _pool(self) -> "ServerPool":
        from kthulu.codeintel.lsp.pool import ServerPool

        self._started = self._started or ServerPool(self._settings, self._services.workspace)
        return self._started

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        edits = action.effect == "write" and len(action.paths) == 1
        edits = edits and call.name != "Merge"  # which the user can ask for with no model
        if edits and self._settings().diagnostics:
            from kthulu.codeintel.lsp.server import read_source

            if kind := self._pool().spec_for(action.paths[0]):
                self._edit = call.id, kind, read_source(action.paths[0])

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if not self._edit or self._edit[0] != call.id:
            if action.effect != "read" or call.name == "Job":
                self._all_stale()
            return output
        (_, kind, old), self._edit = self._edit, None
        health = self._health[kind]
        busy = health.check is not None and not health.check.done()
        if busy or output.is_error or health.failures >= MAX_FAILURES:
            health.stale = True
            return output
        health.check = asyncio.create_task(self._check(kind, action.paths[0], old))
        # A slow server goes on in the background, which shows when it has become quick again.
        timeout = 0 if health.slow else self._settings().wait_seconds
        await asyncio.wait([health.check], timeout=timeout)
        errors = health.check.result() if health.check.done() else ""
        return replace(output, content=f"{output.content}\n\n{errors}") if errors else output

    def on_event(self, event: Event) -> None:
        if isinstance(event, UserMessage):  # they may have been editing too
            self._all_stale()

    async def close(self) -> None:
        await cancel_and_wait(each.check for each in self._health.values() if each.check)
        if self._started:
            await self._started.close()

    async def _check(self, kind: "ServerSpec", path: Path, old: str | None) -> str:
        from kthulu.codeintel.lsp.new_errors import describe_new_errors

        health = self._health[kind]

        async def work(server: "LanguageServer") -> str:
            started = time.monotonic()
            errors = await describe_new_errors(path, old, server)
            # The first answer includes loading the project, and says little about the next.
            late = time.monotonic() - started > self._settings().wait_seconds
            health.slow, health.warm = late and health.warm, True
            return errors

        rescan, health.stale = health.stale, False
        try:
            errors = await self._pool().use(kind, work, rescan=rescan)
        except Exception:  # whatever a server says or does, the edit stands; Lsp gives the reason
            health.failures += 1
            health.slow = True
            return ""
        health.failures = 0
        return errors

    def _all_stale(self) -> None:
        for health in self._health.values():
            health.stale = True
