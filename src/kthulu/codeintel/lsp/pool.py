"""Starts each language server when a file first needs it, and restarts it after a crash."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, field

from kthulu.codeintel.lsp.connection import ServerExitedError
from kthulu.codeintel.lsp.new_errors import errors_caused
from kthulu.codeintel.lsp.server import LanguageServer
from kthulu.codeintel.lsp.server_specs import OFFLINE, ServerSpec, command, server_specs
from kthulu.config.settings import LspSettings
from kthulu.protocol.errors import ToolError
from kthulu.workspace.sandbox.layout import covered
from kthulu.workspace.workspace import Workspace

T = TypeVar("T")
Work = Callable[[LanguageServer], Awaitable[T]]
ANSWER_SECONDS = 45
MAX_FAILURES = 3
MAX_SHOWN = 5


class _Slot(Struct):
    """One language's server, and how it has behaved so far."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    server: LanguageServer | None = None
    hidden: dict[Path, int] = field(default_factory=dict)
    """The inode of each path that a Read rule covered when the server started."""
    check: "asyncio.Task[list[str]] | None" = None
    changes: int = -1
    """The count of changes at which the server last heard of them all."""
    warm: bool = False
    slow: bool = False
    failures: int = 0


class ServerPool:
    def __init__(self, settings: Callable[[], LspSettings], workspace: Workspace) -> None:
        self._settings, self._workspace = settings, workspace
        self._slots: defaultdict[ServerSpec, _Slot] = defaultdict(_Slot)

    def spec_for(self, path: Path) -> ServerSpec | None:
        suffix = path.suffix.lower()
        specs = server_specs(self._settings())
        return next((spec for spec in specs if suffix in spec.extensions), None)

    async def use(self, spec: ServerSpec, work: Work[T], *, rescan: bool) -> T:
        """Run `work` with the server locked; without `rescan`, only open files are synced."""
        async with self._slots[spec].lock:
            try:
                return await self._attempt(spec, work, rescan)
            except ServerExitedError:
                return await self._attempt(spec, work, rescan)

    async def new_errors(self, edited: Mapping[Path, str | None], changes: int) -> str:
        """Describe the errors that edits caused, given each file's earlier text. It never fails."""
        found: list[str] = []
        for spec in filter(None, dict.fromkeys(map(self.spec_for, edited))):
            slot = self._slots[spec]
            if (slot.check and not slot.check.done()) or slot.failures >= MAX_FAILURES:
                slot.changes = -1
                continue
            own = {path: old for path, old in edited.items() if self.spec_for(path) == spec}
            slot.check = asyncio.create_task(self._check(spec, own, slot.changes != changes))
            slot.changes = changes
            # A slow server goes on in the background, which shows when it has become quick again.
            seconds = 0 if slot.slow else self._settings().wait_seconds
            await asyncio.wait([slot.check], timeout=seconds)
            found += slot.check.result() if slot.check.done() else ()
        more = [f"[and {len(found) - MAX_SHOWN} more]"] if len(found) > MAX_SHOWN else []
        return "\n".join(["New errors:", *found[:MAX_SHOWN], *more]) if found else ""

    async def close(self) -> None:
        """Ask the servers to exit; the session's shell kills any that remain."""
        slots = self._slots.values()
        checks = [slot.check for slot in slots if slot.check and slot.check.cancel()]
        await asyncio.gather(*checks, return_exceptions=True)
        await asyncio.gather(*(s.server.connection.shut_down() for s in slots if s.server))

    async def _check(
        self, spec: ServerSpec, edited: Mapping[Path, str | None], rescan: bool
    ) -> list[str]:
        slot = self._slots[spec]

        async def work(server: LanguageServer) -> list[str]:
            started = time.monotonic()
            errors = await errors_caused(edited, server)
            # The first answer includes loading the project, and says little about the next.
            late = time.monotonic() - started > self._settings().wait_seconds
            slot.slow, slot.warm, slot.failures = late and slot.warm, True, 0
            return errors

        try:
            return await self.use(spec, work, rescan=rescan)
        except Exception:  # whatever a server says or does, the edit stands; Lsp gives the reason
            slot.failures += 1
            slot.slow = True
            return []

    async def _attempt(self, spec: ServerSpec, work: Work[T], rescan: bool) -> T:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await work(await self._ready(spec, rescan))
        except ServerExitedError:
            await self._stop(spec)
            raise
        except TimeoutError:
            await self._stop(spec)
            raise ToolError(
                f"The {spec.name} server gave no answer in {ANSWER_SECONDS} s."
            ) from None

    async def _ready(self, spec: ServerSpec, rescan: bool) -> LanguageServer:
        workspace, shell, slot = self._workspace, self._workspace.shell, self._slots[spec]
        denied = await asyncio.to_thread(self._covered, spec) if workspace.guard.no_read else {}
        # The sandbox hides only what was there at the start, and a type can spell out a value.
        if slot.server and slot.hidden == denied:
            await slot.server.sync(everywhere=rescan)
            return slot.server
        await self._stop(spec)
        if denied and not shell.confined:
            raise ToolError(
                f"Without the sandbox, the {spec.name} server would read files that a rule denies."
            )
        words = command(
            spec, workspace.root, from_project=shell.confined or workspace.trust.granted
        )
        pipe = asyncio.subprocess.PIPE
        process = await shell.spawn(words, variables=OFFLINE, read_only=True, stderr=pipe)
        server = LanguageServer(spec, Path(words[0]).name, process, workspace.guard)
        slot.server, slot.hidden = server, denied
        try:
            await server.start()
        except BaseException:
            await self._stop(spec)
            raise
        return server

    def _covered(self, spec: ServerSpec) -> dict[Path, int]:
        guard = self._workspace.guard
        found = covered(guard.no_read, guard.roots, whole=True)
        read = (p for p in found if p.is_dir() or p.suffix.lower() in (*spec.extensions, ".json"))
        return {path: path.stat().st_ino for path in read}

    async def _stop(self, spec: ServerSpec) -> None:
        server, self._slots[spec].server = self._slots[spec].server, None
        if server:
            server.connection.close()
            await self._workspace.shell.end(server.connection.process)
