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
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from kthulu.config.home import home, write_private
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks
from kthulu.runtime.children import python_module
from kthulu.runtime.programs import program
from kthulu.runtime.sockets import address_of


class DaemonState(msgspec.Struct, frozen=True):
    """The content of a daemon's `state.json`."""

    url: str
    key: str
    """The owner's key, which allows more than a token does."""
    pid: int
    automatic: bool
    """Whether it was started on demand, and so exits when idle."""
    format: int = 1


State = TypeVar("State", bound=DaemonState)


@dataclass
class Daemon(Generic[State]):
    title: str
    folder: Callable[[], Path]
    state_type: type[State]
    url_format: str
    stop_seconds: int

    @property
    def log(self) -> Path:
        """The log of a daemon that was started on demand."""
        return self.folder() / f"{self.folder().name}.log"

    def is_alive(self) -> bool:
        return locks.is_held(self.folder() / "alive.lock")

    def running(self) -> State | None:
        with suppress(OSError, msgspec.DecodeError):
            if self.is_alive():
                state = (self.folder() / "state.json").read_bytes()
                return msgspec.json.decode(state, type=self.state_type)
        return None

    def new_state(self, listener: socket.socket, pid: int, *, automatic: bool) -> State:
        url = self.url_format.format(address_of(listener))
        return self.state_type(url, os.urandom(24).hex(), pid, automatic)

    def inherit(self) -> tuple[socket.socket, State]:
        """In the daemon's own process, return the socket and the state that its starter made."""
        for _ in range(1000):  # the state is published once the starter knows this process's id
            if (me := self.running()) and me.pid == os.getpid():
                return socket.socket(fileno=int(sys.argv[1])), me
            time.sleep(0.01)
        sys.exit("The process that started it is gone")

    def publish(self, state: State) -> State:
        write_private(self.folder() / "state.json", msgspec.json.encode(state))
        return state

    def withdraw(self) -> None:
        (self.folder() / "state.json").unlink(missing_ok=True)

    def starting(self) -> AbstractAsyncContextManager[int]:
        return locks.holding(self.folder() / "start.lock", lambda: None)

    async def started(
        self,
        module: str,
        listen: Callable[[], socket.socket],
        is_usable: Callable[[State], bool] = bool,
    ) -> State:
        """Return the running daemon, or start `module`, whose socket listens at once."""
        if (state := self.running()) and is_usable(state):
            return state
        async with self.starting():
            if (state := self.running()) and is_usable(state):
                return state
            with os.fdopen(lock := await self.take_over()):
                with suppress(FileNotFoundError):
                    self.log.replace(self.log.with_suffix(".old.log"))
                with listen() as listener:
                    pid = _start_detached(module, self.log, listener, lock)
                    return self.publish(self.new_state(listener, pid, automatic=True))

    async def take_over(self) -> int:
        """Stop the daemon, if there is one, and take its lock. Call this inside `starting`."""
        if state := self.running():
            with suppress(ProcessLookupError):
                os.kill(state.pid, signal.SIGTERM)
                os.kill(state.pid, signal.SIGCONT)  # as after Ctrl-Z
        for _ in range(self.stop_seconds * 50):
            if not self.is_alive():
                self.withdraw()
                if (lock := locks.take(self.folder() / "alive.lock")) is not None:
                    return lock
            await asyncio.sleep(0.02)
        raise KthuluError(
            f"{self.title} does not end. See its log in {self.folder()}, and kill its process."
        )

    async def stop(self) -> bool:
        """Stop the daemon, and return whether one was running."""
        if not self.is_alive():
            return False
        async with self.starting():
            os.close(await self.take_over())
        return True


def _start_detached(module: str, log: Path, listener: socket.socket, lock: int) -> int:
    """Start a daemon that outlives this process, hand it its socket and lock, and return its id."""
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
