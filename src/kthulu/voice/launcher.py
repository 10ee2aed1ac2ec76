"""Starts the speech service and the daemon for `/voice`, or says how to start one remotely."""

import asyncio
import getpass
import os
import shlex
import socket
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from kthulu.config import extras
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Ask, Emit, Notice
from kthulu.runtime import locks
from kthulu.runtime.children import python_module, spawn
from kthulu.runtime.daemon import DaemonState
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.voice import wire
from kthulu.voice.service import local
from kthulu.voice.service.local import SERVICE

SHUTDOWN_SECONDS = 5


@asynccontextmanager
async def shared_service(emit: Emit, ask: Ask) -> AsyncIterator[DaemonState]:
    """Sessions share the service, and the last to leave stops it unless it was started by hand."""
    path = local.folder() / "sessions.lock"
    async with locks.holding(path, lambda: None, shared=True) as share:
        try:
            yield await ensure_service(emit, ask)
        finally:
            if locks.lock(share) and (running := SERVICE.running()) and running.automatic:
                with suppress(KthuluError, OSError):  # left alone, it ends once it is idle
                    await SERVICE.stop()


async def ensure_service(emit: Emit, ask: Ask) -> DaemonState:
    """Return the running service, or start one after asking to download its models."""
    if service := SERVICE.running():
        return service
    extras.require("voice")
    from kthulu.voice.service import models

    settings = local.user_settings()
    await models.obtain(models.choose(settings).all, emit, ask)

    def listening() -> socket.socket:
        try:
            return listen(LOOPBACK, settings.port)
        except UsageError:  # as on a server where someone else uses voice too
            port = (other := listen(LOOPBACK, 0)).getsockname()[1]
            emit(Notice(f"Port {settings.port} is taken, so speech is served on {port}."))
            return other

    return await SERVICE.started("kthulu.voice.service.server", listening)


async def run_daemon(service: DaemonState, say: Callable[[str], None]) -> None:
    """Run a local daemon until cancelled, and raise the reason if it exits by itself."""
    child = await spawn(
        *python_module("kthulu"),
        *("voice", "daemon", "--for-session", "--allow-session", "--url", service.url),
        env=os.environ | {"KTHULU_VOICE_TOKEN": local.pairing_token()},
        grace_seconds=SHUTDOWN_SECONDS,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
    )
    assert child.stdout and child.stderr
    stderr_text = asyncio.create_task(child.stderr.read())
    try:
        async for line in child.stdout:
            say(line.decode(errors="replace").strip())
        last = (await stderr_text).decode(errors="replace").strip().rpartition("\n")[2]
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            child.terminate()
            await asyncio.wait_for(child.wait(), SHUTDOWN_SECONDS)
        with suppress(ProcessLookupError):
            child.kill()
        stderr_text.cancel()
    if last.startswith("kthulu: "):
        raise KthuluError(last.removeprefix("kthulu: "))
    how = f"with status {child.returncode}" + f" ({last})" * bool(last)
    raise KthuluError(f"The voice daemon has ended {how}. /voice starts it again.")


def over_ssh() -> bool:
    return any(os.environ.get(name) for name in ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"))


def laptop_commands(service: DaemonState) -> list[str]:
    connection = os.environ.get("SSH_CONNECTION", "").split()
    host, port = connection[2:] if len(connection) == 4 else (socket.gethostname(), "22")
    with suppress(KeyError, OSError):  # a container's user may have no name
        host = f"{getpass.getuser()}@{host}"
    ssh = ["ssh", "-fN", "-o", "ExitOnForwardFailure=yes", "-o", "ServerAliveInterval=5"]
    tunnel = f"{wire.PORT}:127.0.0.1:{urlsplit(service.url).port}"
    ssh += ["-L", tunnel, *["-p", port] * (port != "22"), host]
    token = shlex.quote(local.pairing_token())
    return [shlex.join(ssh), f"KTHULU_VOICE_TOKEN={token} kthulu voice daemon --allow-session"]
