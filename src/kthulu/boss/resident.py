"""A service of which a KTHULU_HOME has at most one: finding it, and ending it.

In its folder, `alive.lock` is held by the service, which proves that `state.json` is true.
`start.lock` is held by whoever starts or ends one.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from kthulu.config import locks
from kthulu.config.home import write_private
from kthulu.protocol.errors import KthuluError


class Process(Protocol):
    @property
    def pid(self) -> int: ...


State = TypeVar("State", bound=Process)


class Resident(Generic[State]):
    def __init__(
        self, title: str, folder: Callable[[], Path], kind: type[State], ending_seconds: int
    ) -> None:
        self._title, self._folder, self._kind = title, folder, kind
        self._ending_seconds = ending_seconds

    def is_alive(self) -> bool:
        return locks.is_held(self._folder() / "alive.lock")

    def running(self) -> State | None:
        with suppress(OSError, msgspec.DecodeError):
            if self.is_alive():
                state = (self._folder() / "state.json").read_bytes()
                return msgspec.json.decode(state, type=self._kind)
        return None

    def own_state(self) -> State:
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

    async def vacate(self) -> int:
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
            os.close(await self.vacate())
        return True
