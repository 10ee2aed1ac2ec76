"""Runs language servers, for the Lsp tool and for the errors shown after an edit.

No server can fail an edit or hold it up.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.features.lsp.tool import Lsp
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Event, Note, UserMessage
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.services import Finding, Services

if TYPE_CHECKING:
    from kthulu.codeintel.lsp.pool import ServerPool

DOCTOR_TOPIC = "LSP"


def create(services: Services) -> list[Extension]:
    return [LanguageServers(services)] if services.settings.lsp.enabled else []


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
    requires = "conversation"

    def __init__(self, services: Services) -> None:
        self._services = services
        self._owner = self if services.owner is services else services.owner.find(LanguageServers)
        """Sessions that work in the same folder share its servers."""
        self._edited: dict[Path, str | None] = {}
        """The text that each file had before the latest reply, or None for a new file."""
        self._changes = 0
        """This counts the times that files may have changed without the servers' hearing of it."""

    @cached_property
    def _pool(self) -> "ServerPool":
        from kthulu.codeintel.lsp.pool import ServerPool

        return ServerPool(lambda: self._services.current_settings().lsp, self._services.workspace)

    def tools(self) -> Sequence[Tool]:
        return [Lsp(self._services.workspace.guard, lambda: self._owner._pool)]

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        edits = action.effect == "write" and call.name != "Merge"  # which may be the user's
        if edits and self._services.current_settings().lsp.diagnostics:
            from kthulu.codeintel.lsp.server import read_source

            for path in filter(self._owner._pool.spec_for, action.paths):
                self._edited.setdefault(path, read_source(path))

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        is_known = bool(action.paths) and all(path in self._edited for path in action.paths)
        self._owner._changes += call.name == "Job" or not (action.effect == "read" or is_known)
        return output

    async def before_model(self, context: Context) -> None:
        """Checks once a reply's calls have all run, since one edit may complete another."""
        edited, self._edited = self._edited, {}
        if edited and (errors := await self._owner._pool.new_errors(edited, self._owner._changes)):
            context.emit(Note(errors, "errors"))

    def on_turn_end(self, context: Context) -> None:
        self._edited = {}

    def on_event(self, event: Event) -> None:
        self._owner._changes += isinstance(event, UserMessage)  # they may have been editing too

    async def close(self) -> None:
        if "_pool" in vars(self):
            await self._pool.close()
