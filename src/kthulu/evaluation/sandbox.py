"""Runs commands in a task's copy, in the sandbox."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from kthulu.config.load import SettingsSources
from kthulu.evaluation.task_copy import NOTHING, TaskCopy, copy_of
from kthulu.protocol.errors import KthuluError
from kthulu.workspace.workspace import Workspace

OUTPUT_LIMIT = 200_000
RunCommand = Callable[[str, float], Awaitable[tuple[int | None, str]]]


async def require_sandbox() -> None:
    """Raises unless there is a sandbox, since tasks run a model's code unattended."""
    with copy_of(NOTHING) as empty:
        workspace = Workspace(empty.root, empty.scratch)
        try:
            sandbox = await workspace.shell.sandbox()
        finally:
            await workspace.close()
    if sandbox.backend is None:
        why = "; ".join(sandbox.skipped_backends)
        raise KthuluError(f"Tasks run only in a sandbox ({why}). Install bubblewrap.")


async def run_sandboxed(
    command: str, copy: TaskCopy, seconds: float, *settings: Mapping[str, Any]
) -> tuple[int | None, str]:
    """Returns a command's status (None on timeout) and output, and ends all it started."""
    async with sandboxed(copy, *settings) as run:
        return await run(command, seconds)


@asynccontextmanager
async def sandboxed(copy: TaskCopy, *settings: Mapping[str, Any]) -> AsyncIterator[RunCommand]:
    """Opens one sandbox for many commands, since setup takes longer than a quick test."""
    workspace = Workspace(copy.root, copy.scratch / ".output")
    workspace.guard.configure(SettingsSources(copy.root, *settings).loaded().settings)

    async def run(command: str, seconds: float) -> tuple[int | None, str]:
        _, job = await workspace.shell.start(command)
        await job.wait(seconds)
        ended = job.status, job.output(OUTPUT_LIMIT)
        if job.active:
            await job.stop()
        return ended

    try:
        yield run
    finally:
        await workspace.close()
