"""Throwaway copies of the project, on which code can be tried while the project is read-only."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from kthulu.protocol.errors import ToolError
from kthulu.workspace.listing import files_under
from kthulu.workspace.shell import UNATTENDED
from kthulu.workspace.workspace import Workspace

MOST_FILES, MOST_BYTES = 5000, 50 << 20
MOST_LANES = 4


class Scratch:
    def __init__(self, workspace: Workspace, names: list[str]) -> None:
        self.lanes = min(os.cpu_count() or 1, MOST_LANES)
        self._shell, self._names = workspace.shell, names
        self._mask = workspace.guard.masker
        self._room = asyncio.Semaphore(self.lanes)
        self._idle: list[asyncio.subprocess.Process] = []
        self._all: list[asyncio.subprocess.Process] = []

    async def run(
        self, files: Mapping[str, str], command: str, seconds: float
    ) -> tuple[int | None, str]:
        """With those files replaced. The status is None when it did not come to an end."""
        async with self._room:
            worker = self._idle.pop() if self._idle else await self._start()
            try:
                _send(worker, [files, command, seconds])
                async with asyncio.timeout(seconds + 30):  # the first run waits for the copy
                    status, output = json.loads(await _line(worker))
            except (ValueError, TypeError, OSError):  # the code under trial has ended the worker
                await self._shell.end(worker)
                return None, ""
            self._idle.append(worker)
            return status, self._mask(output)

    async def close(self) -> None:
        for worker in self._idle:  # at the end of its input, it removes its copy
            assert worker.stdin
            worker.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.wait(), 5)
        for worker in self._all:
            await self._shell.end(worker)

    async def _start(self) -> asyncio.subprocess.Process:
        # Passed as text, since Kthulu's own files may be out of the sandbox's sight.
        source = Path(__file__).with_name("scratch_worker.py").read_text("utf-8")
        command = [os.path.realpath(sys.executable), "-I", "-S", "-c", source]
        worker = await self._shell.spawn(command, variables=UNATTENDED, read_only=True)
        self._all.append(worker)
        _send(worker, self._names)
        return worker


@asynccontextmanager
async def scratch(workspace: Workspace) -> AsyncIterator[Scratch | None]:
    """None for a large project, and wherever code that nobody has read could reach anything."""
    guard, shell, names = workspace.guard, workspace.shell, None
    sealed = shell.confined and not (guard.sandbox.network or guard.sandbox.ports)
    if sealed and (await shell.sandbox()).backend is not None:
        names = await asyncio.to_thread(_if_small, workspace)
    made = Scratch(workspace, names) if names else None
    try:
        yield made
    finally:
        if made:
            await made.close()


def _if_small(workspace: Workspace) -> list[str] | None:
    try:
        names = files_under(workspace.root, workspace.guard)
        sizes = (os.lstat(workspace.root / name).st_size for name in names)
        return names if len(names) <= MOST_FILES and sum(sizes) <= MOST_BYTES else None
    except (ToolError, OSError):
        return None


def _send(worker: asyncio.subprocess.Process, value: object) -> None:
    assert worker.stdin
    worker.stdin.write(json.dumps(value).encode() + b"\n")


async def _line(worker: asyncio.subprocess.Process) -> bytes:
    """Longer than `readline` takes."""
    assert worker.stdout
    line = b""
    while not line.endswith(b"\n") and (more := await worker.stdout.read(1 << 20)):
        line += more
    return line
