"""Adds to an edit's result the errors that it caused. No server can fail an edit or hold it up."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.config.settings import LspSettings
from kthulu.protocol.events import Event, UserMessage
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output

if TYPE_CHECKING:
    from kthulu.codeintel.lsp.pool import ServerPool
    from kthulu.codeintel.lsp.server import LanguageServer
    from kthulu.codeintel.lsp.server_specs import ServerSpec

MOST_FAILURES = 3


@dataclass
class _Record:
    """How one server has done."""

    check: "asyncio.Task[str] | None" = None
    warm: bool = False
    slow: bool = False
    failures: int = 0
    stale: bool = False
    """Files may have changed without its hearing of it."""


class Diagnostics(Extension):
    requires = "conversation"

    def __init__(
        self, settings: Callable[[], LspSettings], pool: "Callable[[], ServerPool]"
    ) -> None:
        self._settings, self._pool = settings, pool
        self._records: defaultdict[ServerSpec, _Record] = defaultdict(_Record)
        self._edit: tuple[str, ServerSpec, str | None] | None = None
        """The call, the file's server and its text before."""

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
        record = self._records[kind]
        busy = record.check is not None and not record.check.done()
        if busy or output.is_error or record.failures >= MOST_FAILURES:
            record.stale = True
            return output
        record.check = asyncio.create_task(self._check(kind, action.paths[0], old))
        # A slow server goes on in the background, which shows when it has become quick again.
        await asyncio.wait(
            [record.check], timeout=0 if record.slow else self._settings().wait_seconds
        )
        errors = record.check.result() if record.check.done() else ""
        return replace(output, content=f"{output.content}\n\n{errors}") if errors else output

    def on_event(self, event: Event) -> None:
        if isinstance(event, UserMessage):  # they may have been editing too
            self._all_stale()

    async def close(self) -> None:
        checks = [record.check for record in self._records.values() if record.check]
        for check in checks:
            check.cancel()
        await asyncio.gather(*checks, return_exceptions=True)

    async def _check(self, kind: "ServerSpec", path: Path, old: str | None) -> str:
        from kthulu.codeintel.lsp.new_errors import describe_new_errors

        record = self._records[kind]

        async def work(server: "LanguageServer") -> str:
            started = time.monotonic()
            errors = await describe_new_errors(path, old, server)
            # The first answer includes loading the project, and says little about the next.
            late = time.monotonic() - started > self._settings().wait_seconds
            record.slow, record.warm = late and record.warm, True
            return errors

        rescan, record.stale = record.stale, False
        try:
            errors = await self._pool().use(kind, work, rescan=rescan)
        except Exception:  # whatever a server says or does, the edit stands; Lsp gives the reason
            record.failures += 1
            record.slow = True
            return ""
        record.failures = 0
        return errors

    def _all_stale(self) -> None:
        for record in self._records.values():
            record.stale = True
