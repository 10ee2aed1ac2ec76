"""A session's servers: each starts when a file first needs it, and again after a crash."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from kthulu.codeintel.lsp.connection import GoneError
from kthulu.codeintel.lsp.kinds import OFFLINE, Kind, command, kinds
from kthulu.codeintel.lsp.server import Server
from kthulu.config.settings import LspSettings
from kthulu.protocol.errors import ToolError
from kthulu.workspace.sandbox.layout import covered
from kthulu.workspace.workspace import Workspace

T = TypeVar("T")
ANSWER_SECONDS = 45
Covered = dict[Path, int]
"""The inode of each thing that a Read rule covers."""


class Pool:
    def __init__(self, settings: Callable[[], LspSettings], workspace: Workspace) -> None:
        self._settings, self._workspace = settings, workspace
        self._running: dict[Kind, tuple[Server, Covered]] = {}
        self._turns: defaultdict[Kind, asyncio.Lock] = defaultdict(asyncio.Lock)

    def kind_for(self, path: Path) -> Kind | None:
        suffix = path.suffix.lower()
        return next((kind for kind in kinds(self._settings()) if suffix in kind.extensions), None)

    async def use(self, kind: Kind, work: Callable[[Server], Awaitable[T]], *, rescan: bool) -> T:
        """One at a time. Without `rescan`, only the open files are taken to have changed."""
        async with self._turns[kind]:
            try:
                return await self._attempt(kind, work, rescan)
            except GoneError:
                return await self._attempt(kind, work, rescan)

    async def close(self) -> None:
        """The shell ends the processes, with the rest of the session's."""
        await asyncio.gather(*(s.connection.take_leave() for s, _ in self._running.values()))

    async def _attempt(self, kind: Kind, work: Callable[[Server], Awaitable[T]], rescan: bool) -> T:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await work(await self._ready(kind, rescan))
        except GoneError:
            await self._stop(kind)
            raise
        except TimeoutError:
            await self._stop(kind)
            raise ToolError(
                f"The {kind.name} server gave no answer in {ANSWER_SECONDS} s."
            ) from None

    async def _ready(self, kind: Kind, rescan: bool) -> Server:
        workspace, shell = self._workspace, self._workspace.shell
        denied = await asyncio.to_thread(self._covered, kind) if workspace.guard.no_read else {}
        server, hidden = self._running.get(kind, (None, {}))
        # The sandbox hides only what was there at the start, and a type can spell out a value.
        if server and hidden == denied:
            await server.catch_up(everywhere=rescan)
            return server
        await self._stop(kind)
        if denied and not shell.confined:
            raise ToolError(
                f"Without the sandbox, the {kind.name} server would read files that a rule denies."
            )
        words = command(
            kind, workspace.root, from_project=shell.confined or workspace.trust.granted
        )
        pipe = asyncio.subprocess.PIPE
        process = await shell.spawn(words, variables=OFFLINE, read_only=True, stderr=pipe)
        server = Server(kind, Path(words[0]).name, process, workspace.guard)
        self._running[kind] = server, denied
        try:
            await server.start()
        except BaseException:
            await self._stop(kind)
            raise
        return server

    def _covered(self, kind: Kind) -> Covered:
        guard = self._workspace.guard
        found = covered(guard.no_read, guard.roots, whole=True)
        read = (p for p in found if p.is_dir() or p.suffix.lower() in (*kind.extensions, ".json"))
        return {path: path.stat().st_ino for path in read}

    async def _stop(self, kind: Kind) -> None:
        if running := self._running.pop(kind, None):
            running[0].connection.close()
            await self._workspace.shell.end(running[0].connection.process)
