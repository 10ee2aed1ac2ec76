"""The boss of this KTHULU_HOME: finding it, starting it and ending it.

`alive.lock` is held by the boss, which proves that `state.json` is true. `start.lock` is held by
whoever starts or replaces one.
"""

import asyncio
import os
import re
import signal
import socket
import sys
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.config import locks
from kthulu.config.home import home, write_private
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.version import VERSION

ENDING_SECONDS = 120
BACKLOG = 2048
FAILED = "The boss cannot run: "


class Running(Struct, frozen=True):
    url: str
    key: str
    """The owner's, which may also name files and processes."""
    pid: int
    automatic: bool
    version: str = VERSION
    format: int = 1

    @property
    def is_stale(self) -> bool:
        """Only an older one, or two installed versions would replace each other without end."""
        return self.automatic and _numbers(self.version) < _numbers(VERSION)


def folder() -> Path:
    return home() / "boss"


def is_alive() -> bool:
    return locks.is_held(folder() / "alive.lock")


def running() -> Running | None:
    with suppress(OSError, msgspec.DecodeError):
        if is_alive():
            return msgspec.json.decode((folder() / "state.json").read_bytes(), type=Running)
    return None


def has_leases() -> bool:
    """Jobs held some when a boss last ran."""
    return (folder() / "leases.json").exists()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0].lower()
        raise UsageError(
            f"Cannot listen on {host}:{port}: {cause}. Change --host or --port."
        ) from None


def publish(listener: socket.socket, pid: int, *, automatic: bool) -> Running:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
    boss = Running(url, os.urandom(24).hex(), pid, automatic)
    write_private(folder() / "state.json", msgspec.json.encode(boss))
    return boss


def withdraw() -> None:
    (folder() / "state.json").unlink(missing_ok=True)


def starting() -> AbstractAsyncContextManager[int]:
    return locks.holding(folder() / "start.lock", lambda: None)


async def started() -> Running:
    """The one that runs, else a new one."""
    if (boss := running()) and not boss.is_stale:
        return boss
    async with starting():
        if (boss := running()) and not boss.is_stale:
            return boss
        lock = await vacate()
        try:
            return _spawn(lock)
        finally:
            os.close(lock)


async def vacate() -> int:
    """Ends the boss, if there is one, and takes its lock. Call it inside `starting`."""
    if boss := running():
        with suppress(ProcessLookupError):
            os.kill(boss.pid, signal.SIGTERM)
            os.kill(boss.pid, signal.SIGCONT)  # as after Ctrl-Z
    for _ in range(ENDING_SECONDS * 50):
        if not is_alive():
            withdraw()
            if (lock := locks.take(folder() / "alive.lock")) is not None:
                return lock
        await asyncio.sleep(0.02)
    raise KthuluError(f"The boss does not end. See {folder() / 'boss.log'}, and kill its process.")


async def stop() -> bool:
    """False when none was running."""
    if not is_alive():
        return False
    async with starting():
        os.close(await vacate())
    return True


def why_it_ended() -> ModelError:
    path = folder() / "boss.log"
    lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    if lines and lines[-1].startswith(FAILED):
        return ModelError(f"{lines[-1].rstrip('.')}. See {path}.")
    return ModelError(f"The boss ended unexpectedly. See {path}.", transient=True)


def _spawn(lock: int) -> Running:
    """Its socket listens from now on, so the first request simply waits until it is up."""
    with suppress(FileNotFoundError):
        (folder() / "boss.log").replace(folder() / "boss.old.log")
    with socket.create_server(("127.0.0.1", 0), backlog=BACKLOG) as listener:
        pid = detached("kthulu.boss.service", folder() / "boss.log", listener, lock)
        return publish(listener, pid, automatic=True)


def detached(module: str, log: Path, listener: socket.socket, lock: int) -> int:
    """Starts a service that outlives this process, with its socket and its lock. Gives its pid."""
    import subprocess

    from kthulu.workspace.programs import program

    # The rest of PATH may lie where a model can write, and only this process knows where that is.
    engine = program("llama-server")
    path = os.pathsep.join([os.defpath, *([os.path.dirname(engine)] if engine else [])])
    service = [sys.executable, "-P", "-m", module, str(listener.fileno())]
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


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)]
