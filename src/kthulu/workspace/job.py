"""One command, and whatever it leaves running."""

import asyncio
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from kthulu.runtime import processes
from kthulu.workspace.capture import Capture


class Job:
    def __init__(
        self,
        mark: str,
        command: str,
        process: asyncio.subprocess.Process,
        pipe: int,
        new_capture: Callable[[], Capture],
        earlier: Collection[int] | None,
    ) -> None:
        """`earlier` are the ids of the processes that ran before it, or None if it is read-only."""
        self.command = command
        self.process = process
        self.mark = mark
        self._earlier = earlier
        self._daemons: list[int] = []
        self._quiet_since = 0.0
        self._pipe: int | None = pipe
        self._new_capture = new_capture
        self._capture = new_capture()
        self._recent = b""
        os.set_blocking(pipe, False)
        asyncio.get_running_loop().add_reader(pipe, self._read)

    @property
    def status(self) -> int | None:
        """Return the exit code as a shell would give it, or None while the command runs."""
        code = self.process.returncode
        return 128 - code if code is not None and code < 0 else code

    @property
    def active(self) -> bool:
        """Return whether the command, or something that it started with `&`, still runs."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, 0)
            return True
        return self.status is None

    @property
    def may_write(self) -> bool:
        """Return whether the job is active, or a daemon that it started lives on."""
        if (earlier := self._earlier) is None:
            return False
        if self.active or processes.marked(self.mark, self._daemons):
            return True
        import psutil

        self._daemons = processes.marked(self.mark, set(psutil.pids()).difference(earlier))
        self._quiet_since = 0 if self._daemons else self._quiet_since or time.monotonic()
        # One look is not enough: a process shows no environment while it starts a program.
        if self._quiet_since and time.monotonic() - self._quiet_since > 0.05:
            self._earlier = None
        return bool(self._daemons)

    async def wait(self, seconds: float) -> bool:
        """Wait for the command's exit, not for its pipe, which a child may hold open."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.process.wait()
        return self.status is not None

    def output(self, limit: int) -> str:
        """Return what the command has printed since the last call."""
        for _ in range(32):  # a pipe's worth, even when a child keeps writing
            if not self._read():
                break
        capture, self._capture = self._capture, self._new_capture()
        return capture.text(limit)

    def latest(self) -> str:
        """Return the end of the unread output, and leave it unread."""
        return self._capture.latest()

    def recent(self) -> str:
        """Return the end of all output, read or not."""
        capture = self._new_capture()
        capture.add(self._recent)
        return capture.latest()

    async def stop(self) -> None:
        await asyncio.to_thread(processes.end, self.mark, [self.process.pid] if self.active else [])
        await self.wait(2)

    def close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    def _read(self) -> bool:
        if self._pipe is None:
            return False
        try:
            data = os.read(self._pipe, 1 << 16)
        except BlockingIOError:
            return False
        if data:
            self._capture.add(data)
            self._recent = (self._recent + data)[-8000:]
        else:
            self.close()
        return bool(data)
