"""A command under a lease. It shares this process's terminal, input, output and process group."""

import asyncio
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import psutil

from kthulu.boss.client import HeldLease
from kthulu.boss.wire import lease_variable
from kthulu.runtime.process_set import ProcessSet

_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_KEYBOARD_SIGNALS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_CHILD_SUBREAPER = 36


class LeasedCommand:
    def __init__(self, command: Sequence[str], report: Callable[[str], object]) -> None:
        self._command, self._report = command, report
        self._started = ProcessSet()
        self._wake = asyncio.Event()
        self._is_running = False
        self._status: int | None = None
        # The command's process is made now and waits, so that the lease has its id from the start.
        waiting, self._start_pipe = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            os.close(self._start_pipe)
            self._exec_command(waiting)
        os.close(waiting)
        self._started.add([self._pid])

    def pids(self) -> list[int]:
        """Return the ids of this process and of all that the command has started."""
        return [os.getpid(), *self._alive()]

    async def run(self, held: HeldLease) -> int:
        """Run the command, and return its status once nothing that it started is left."""
        loop, name = asyncio.get_running_loop(), os.path.basename(self._command[0])
        _adopt_orphans()
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, self._forward_signal, number)
        loop.add_signal_handler(signal.SIGCHLD, self._wake.set)
        with suppress(BrokenPipeError), open(self._start_pipe, "w") as pipe:
            json.dump(held.environment | {lease_variable(held.id): "1"}, pipe)
        self._is_running = True
        preemption = asyncio.create_task(self._end_when_preempted(held, name))
        try:
            while (status := self._reap()) is None:
                await self._wake.wait()
                self._wake.clear()
            ended, reported = time.monotonic(), False
            while left := self._alive():
                if not (reported or held.preempted.is_set()) and time.monotonic() > ended + 2:
                    reported, listed = True, ", ".join(map(str, sorted(left)[:8]))
                    self._report(
                        f"{name} has ended. Holding the lease for what it started: {listed}."
                    )
                await asyncio.sleep(0.5 if reported else 0.05)
                self._reap()
            self._reap()
        finally:
            preemption.cancel()
        return status if status >= 0 else 128 - status

    def _exec_command(self, waiting: int) -> NoReturn:
        """Become the command, unless the pipe closes empty because no lease was granted."""
        status = 126
        try:
            with open(waiting) as pipe:
                environment = os.environ | json.load(pipe)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(self._command[0], list(self._command), environment)
        except OSError as error:
            self._report(f"Cannot run {self._command[0]}: {error.strerror}.")
            status = 127 if isinstance(error, FileNotFoundError) else 126
        except KeyboardInterrupt:
            status = 130
        finally:
            os._exit(status)

    def _alive(self) -> list[int]:
        if self._is_running:
            self._started.add(each.pid for each in psutil.Process().children(recursive=True))
        return list(self._started.alive())

    def _reap(self) -> int | None:
        """Reap all ended children, and return the command's status once it has one."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status

    def _forward_signal(self, number: signal.Signals) -> None:
        if self._status is not None:
            self._alive()
            self._started.send(signal.SIGTERM if number in _KEYBOARD_SIGNALS else number)
        elif not (number in _KEYBOARD_SIGNALS and _is_in_foreground()):
            os.kill(self._pid, number)

    async def _end_when_preempted(self, held: HeldLease, name: str) -> None:
        await held.preempted.wait()
        self._report(f"Ending {name}, since {held.reason}. It has {held.grace_seconds:.0f} s.")
        self._alive()
        self._started.send(signal.SIGTERM)
        await asyncio.sleep(held.grace_seconds)
        self._report(f"Killing {name}.")
        while self._alive():
            self._started.send(signal.SIGKILL)
            await asyncio.sleep(0.05)


def _adopt_orphans() -> None:
    """On Linux, become the parent of orphaned descendants, so that daemons stay in sight."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _is_in_foreground() -> bool:
    """Return whether the terminal sends the command the same keyboard signals as this process."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
