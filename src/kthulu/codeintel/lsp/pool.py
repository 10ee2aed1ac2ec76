"""Starts each language server when a file first needs it, and restarts it after a crash."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from kthulu.codeintel.lsp.connection import ServerExitedError
from kthulu.codeintel.lsp.server import LanguageServer
from kthulu.codeintel.lsp.server_specs import OFFLINE, ServerSpec, command, server_specs
from kthulu.config.settings import LspSettings
from kthulu.protocol.errors import ToolError
from kthulu.workspace.sandbox.layout import covered
from kthulu.workspace.workspace import Workspace

T = TypeVar("T")
Work = Callable[[LanguageServer], Awaitable[T]]
ANSWER_SECONDS = 45
Covered = dict[Path, int]
"""This maps each path that a Read rule covers to its inode."""


class ServerPool:
    def __init__(self, settings: Callable[[], LspSettings], workspace: Workspace) -> None:
        self._settings, self._workspace = settings, workspace
        self._running: dict[ServerSpec, tuple[LanguageServer, Covered]] = {}
        self._locks: defaultdict[ServerSpec, asyncio.Lock] = defaultdict(asyncio.Lock)

    def spec_for(self, path: Path) -> ServerSpec | None:
        suffix = path.suffix.lower()
        specs = server_specs(self._settings())
        return next((spec for spec in specs if suffix in spec.extensions), None)

    async def use(self, spec: ServerSpec, work: Work[T], *, rescan: bool) -> T:
        """Run `work` with the server locked; without `rescan`, only open files are synced."""
        async with self._locks[spec]:
            try:
                return await self._attempt(spec, work, rescan)
            except ServerExitedError:
                return await self._attempt(spec, work, rescan)

    async def close(self) -> None:
        """Ask the servers to exit; the session's shell kills any that remain."""
        await asyncio.gather(*(s.connection.shut_down() for s, _ in self._running.values()))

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
        workspace, shell = self._workspace, self._workspace.shell
        denied = await asyncio.to_thread(self._covered, spec) if workspace.guard.no_read else {}
        server, hidden = self._running.get(spec, (None, {}))
        # The sandbox hides only what was there at the start, and a type can spell out a value.
        if server and hidden == denied:
            await server.sync(everywhere=rescan)
            return server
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
        self._running[spec] = server, denied
        try:
            await server.start()
        except BaseException:
            await self._stop(spec)
            raise
        return server

    def _covered(self, spec: ServerSpec) -> Covered:
        guard = self._workspace.guard
        found = covered(guard.no_read, guard.roots, whole=True)
        read = (p for p in found if p.is_dir() or p.suffix.lower() in (*spec.extensions, ".json"))
        return {path: path.stat().st_ino for path in read}

    async def _stop(self, spec: ServerSpec) -> None:
        if running := self._running.pop(spec, None):
            running[0].connection.close()
            await self._workspace.shell.end(running[0].connection.process)
