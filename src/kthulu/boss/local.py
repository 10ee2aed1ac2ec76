"""The boss of this KTHULU_HOME: finding it, starting it and ending it."""

import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.boss.resident import Resident
from kthulu.config.home import home
from kthulu.protocol.errors import ModelError, UsageError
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


BOSS = Resident("The boss", folder, Running, ENDING_SECONDS)
is_alive, running, withdraw = BOSS.is_alive, BOSS.running, BOSS.withdraw
starting, vacate, stop = BOSS.starting, BOSS.vacate, BOSS.stop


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
    url = f"http://{address_of(listener)}/v1"
    return BOSS.publish(Running(url, os.urandom(24).hex(), pid, automatic))


def address_of(listener: socket.socket) -> str:
    """As this machine reaches it, for a URL."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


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
