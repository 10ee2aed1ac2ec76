"""Carries `kthulu voice talk` to the daemon, over a named pipe that only its user can write."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kthulu.config.home import home, private_folder
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks


def is_running() -> bool:
    return locks.is_held(_path("lock"))


def tell(word: str) -> None:
    try:
        pipe = os.open(_path("pipe"), os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        raise KthuluError("No daemon runs here. Start one with `kthulu voice daemon`.") from None
    with open(pipe, "w") as file:
        file.write(f"{word}\n")


@contextmanager
def serving(on_command: Callable[[str], None]) -> Iterator[None]:
    """Listen on the pipe as this KTHULU_HOME's only daemon, since two would share a hotkey."""
    private_folder(_path("lock").parent)
    if (lock := locks.take(_path("lock"))) is None:
        raise KthuluError("A daemon runs here already. End that one first.")
    _path("pipe").unlink(missing_ok=True)
    os.mkfifo(_path("pipe"), 0o600)
    # Open for writing too, or it would be at its end whenever no command is telling it anything.
    pipe, loop = os.open(_path("pipe"), os.O_RDWR | os.O_NONBLOCK), asyncio.get_running_loop()

    def read() -> None:
        for word in os.read(pipe, 4096).decode(errors="replace").split():
            on_command(word)

    loop.add_reader(pipe, read)
    try:
        yield
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)
        _path("pipe").unlink(missing_ok=True)
        os.close(lock)


def _path(kind: str) -> Path:
    return home() / "voice" / f"daemon.{kind}"
