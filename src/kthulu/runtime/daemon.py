"""A service of which a KTHULU_HOME has at most one: finding it, starting it and ending it.

In its folder, `alive.lock` is held by the service, which proves that `state.json` is true.
`start.lock` is held by whoever starts or ends one.
"""

import asyncio
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from kthulu.config.home import home, write_private
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks
from kthulu.runtime.children import python_module
from kthulu.runtime.programs import program


class DaemonState(msgspec.Struct, frozen=True):
    """Its `state.json`."""

    url: str
    key: str
    """The owner's, which opens more than a token does."""
    pid: int
    automatic: bool
    format: int = 1


State = TypeVar("State", bound=DaemonState)


class Daemon(Generic[State]):
    def __init__(
        self, title: str, folder: Callable[[], Path], kind: type[State], ending_seconds: int
    ) -> None:
        self._title, self._folder, self._kind = title, folder, kind
        self._ending_seconds = ending_seconds

    @property
    def log(self) -> Path:
        """Of one that started by itself."""
        return self._folder() / f"{self._folder().name}.log"

    def is_alive(self) -> bool:
        return locks.is_held(self._folder() / "alive.lock")

    def running(self) -> State | None:
        with suppress(OSError, msgspec.DecodeError):
            if self.is_alive():
                state = (self._folder() / "state.json").read_bytes()
                return msgspec.json.decode(state, type=self._kind)
        return None

    def wait_for_own_state(self) -> State:
        """For the service itself. Whoever started it publishes that once they know its number."""
        for _ in range(1000):
            if (me := self.running()) and me.pid == os.getpid():
                return me
            time.sleep(0.01)
        sys.exit("Whoever started it is gone")

    def publish(self, state: State) -> State:
        write_private(self._folder() / "state.json", msgspec.json.encode(state))
        return state

    def withdraw(self) -> None:
        (self._folder() / "state.json").unlink(missing_ok=True)

    def starting(self) -> AbstractAsyncContextManager[int]:
        return locks.holding(self._folder() / "start.lock", lambda: None)

    async def started(
        self,
        module: str,
        listen: Callable[[], socket.socket],
        describe: Callable[[socket.socket, int], State],
        suits: Callable[[State], bool] = bool,
    ) -> State:
        """The one that runs, else `module`. Its socket listens at once, so clients simply wait."""
        if (state := self.running()) and suits(state):
            return state
        async with self.starting():
            if (state := self.running()) and suits(state):
                return state
            lock = await self.take_over()
            try:
                with suppress(FileNotFoundError):
                    self.log.replace(self.log.with_suffix(".old.log"))
                with listen() as listener:
                    pid = _detached(module, self.log, listener, lock)
                    return self.publish(describe(listener, pid))
            finally:
                os.close(lock)

    async def take_over(self) -> int:
        """Ends the service, if there is one, and takes its lock. Call it inside `starting`."""
        if state := self.running():
            with suppress(ProcessLookupError):
                os.kill(state.pid, signal.SIGTERM)
                os.kill(state.pid, signal.SIGCONT)  # as after Ctrl-Z
        for _ in range(self._ending_seconds * 50):
            if not self.is_alive():
                self.withdraw()
                if (lock := locks.take(self._folder() / "alive.lock")) is not None:
                    return lock
            await asyncio.sleep(0.02)
        raise KthuluError(
            f"{self._title} does not end. See its log in {self._folder()}, and kill its process."
        )

    async def stop(self) -> bool:
        """False when none was running."""
        if not self.is_alive():
            return False
        async with self.starting():
            os.close(await self.take_over())
        return True


def _detached(module: str, log: Path, listener: socket.socket, lock: int) -> int:
    """Starts a service that outlives this process, with its socket and its lock. Gives its pid."""
    import subprocess

    # The rest of PATH may lie where a model can write, and only this process knows where that is.
    engine = program("llama-server")
    path = os.pathsep.join([os.defpath, *([os.path.dirname(engine)] if engine else [])])
    service = [*python_module(module), str(listener.fileno())]
    with log.open("ab") as output:
        # Through a shell that leaves at once, so that it is not this process's child.
        shell = subprocess.run(
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *service],
            cwd=log.parent,
            env=os.environ | {"PATH": path, "KTHULU_HOME": str(home())},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=output,
            pass_fds=[lock, listener.fileno()],
            start_new_session=True,
        )
    return int(shell.stdout)
