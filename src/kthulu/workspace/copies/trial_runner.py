"""Runs commands on variants of the project, one after another in a single copy."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from kthulu.workspace.copies import Copy, CopyError, open_copy
from kthulu.workspace.workspace import Workspace

MAX_OUTPUT = 1 << 17
MAX_FILE_KIB = 1 << 20


class TrialRunner:
    def __init__(self, copy: Copy, root: Path) -> None:
        self._copy, self._root, self._lock = copy, root, asyncio.Lock()
        self._last: Mapping[str, str] = {}

    async def run(
        self, files: Mapping[str, str], command: str, seconds: float
    ) -> tuple[int | None, str]:
        """Return the command's status, or None if it did not finish, and its output.

        `files` replaces the text of those files for this one run.
        """
        copy = self._copy
        variant = {
            (self._root / name).resolve(): text.encode(errors="replace")
            for name, text in files.items()
        }
        async with self._lock:
            before = {path: copy.read(path) for path in variant}
            try:
                copy.write(variant)
                return await self._execute(self._with_bytecode(files) + command, seconds)
            except CopyError as error:
                return None, str(error)
            finally:
                with suppress(CopyError):
                    copy.write(before)

    def take(self, name: str) -> bytes:
        """Return the content of a file that a command wrote, and remove the file."""
        content = self._copy.read(self._root / name) or b""
        self._copy.write({self._root / name: None})
        return content

    def _with_bytecode(self, files: Mapping[str, str]) -> str:
        """Return commands that let Python keep its compiled files, but for those that changed.

        Python itself misses a change that keeps the size, within the same second.
        """
        changed = {Path(name) for name, _ in files.items() ^ self._last.items()}
        self._last = dict(files)
        stale = (shlex.quote(f"./{path.parent}/__pycache__/{path.stem}.") for path in changed)
        return f"unset PYTHONDONTWRITEBYTECODE; rm -f {' '.join(f'{each}*' for each in stale)}; "

    async def _execute(self, command: str, seconds: float) -> tuple[int | None, str]:
        # The limit keeps an endless loop from filling the disk.
        _, job = await self._copy.workspace.shell.start(f"ulimit -f {MAX_FILE_KIB}; {command}")
        try:
            await job.wait(seconds)
            return job.status, self._copy.as_original(job.output(MAX_OUTPUT))
        finally:
            if job.active:
                await job.stop()


@asynccontextmanager
async def open_trial_runner(workspace: Workspace) -> AsyncIterator[TrialRunner | None]:
    """Yield None where no copy can be made, or where code that nobody has read could get out."""
    settings, shell, runner = workspace.guard.sandbox, workspace.shell, None
    async with AsyncExitStack() as stack:
        sealed = shell.confined and not (settings.network or settings.ports)
        if sealed and (await shell.sandbox()).backend:
            with suppress(CopyError):
                copy = await stack.enter_async_context(open_copy(workspace))
                copy.workspace.guard.sandbox = replace(copy.workspace.guard.sandbox, writable=())
                runner = TrialRunner(copy, workspace.root)
        yield runner
