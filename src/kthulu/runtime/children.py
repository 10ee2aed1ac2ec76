"""Child processes that end with this one, even if it is killed with SIGKILL.

Linux's PR_SET_PDEATHSIG would not do: macOS lacks it, and it reaches no grandchild.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kthulu.runtime import processes

# The shell keeps the latest list of sessions, and runs its arguments when its input closes.
_WATCHDOG = 'while read -r line; do last=$line; done; exec "$@" $last'
_waiting: set[asyncio.Task[int]] = set()


class Watchdog:
    """A small process that waits for this one to die, and then calls `processes.end`."""

    def __init__(self, mark: str, grace_seconds: float, scratch: Path | None = None) -> None:
        """`scratch` is a folder that the watchdog removes once the processes have ended."""
        # With -E, since PYTHONPATH may name a folder that a model has written to meanwhile.
        cleanup = [sys.executable, "-E", "-P", "-m", processes.__name__]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", *cleanup, mark, str(grace_seconds), scratch or ""],
            bufsize=0,
            cwd="/",
            # Unmarked, so that whoever ends this process by its mark leaves the watchdog to act.
            env=os.environ | {processes.MARK_VARIABLE: ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def watch(self, sessions: Iterable[int]) -> None:
        """Replace the list of sessions. Leave out finished ones, whose numbers may be reused."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.write(f"{' '.join(map(str, sessions))}\n".encode())

    def close(self) -> None:
        """Stop the watchdog, and leave the watched processes alone."""
        self._process.kill()
        self._process.communicate()


def python_module(name: str) -> list[str]:
    """Return the command that runs one of Kthulu's modules, and imports no file of a project."""
    return [sys.executable, "-P", "-m", name]


async def spawn(
    *command: str,
    env: Mapping[str, str] = os.environ,
    mark: str | None = None,
    grace_seconds: float = 0,
    **options: Any,
) -> asyncio.subprocess.Process:
    """Start a child under a watchdog, in its own session, where Ctrl-C does not reach it.

    With an empty `mark`, daemons that the child starts outlive it. `options` are Popen's.
    """
    mark = os.urandom(8).hex() if mark is None else mark
    env = {**env, processes.MARK_VARIABLE: mark} if mark else env
    watchdog = Watchdog(mark, grace_seconds)
    try:
        child = await asyncio.create_subprocess_exec(
            *command, env=env, start_new_session=True, **options
        )
    except BaseException:
        watchdog.close()
        raise
    watchdog.watch([child.pid])

    def finished(task: asyncio.Task[int]) -> None:
        _waiting.discard(task)
        if child.returncode is None:  # the event loop is shutting down
            processes.end(mark, [child.pid], grace_seconds)
        watchdog.close()

    _waiting.add(task := asyncio.create_task(child.wait()))
    task.add_done_callback(finished)
    return child
