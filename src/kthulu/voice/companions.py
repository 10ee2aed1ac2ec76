"""The processes that `/voice` starts beside a session, and the commands for those it cannot."""

import asyncio
import getpass
import os
import shlex
import socket
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Awaitable, Callable
from contextlib import suppress

from kthulu.config.home import home, private_folder
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Approval, ApprovalRequest, Event
from kthulu.runtime import locks
from kthulu.runtime.children import python_module, spawn
from kthulu.voice import wire
from kthulu.voice.service import local

ENDING_SECONDS = 5


class Service:
    """Sessions share it. The last one to leave ends it, unless it was started by hand."""

    def __init__(self) -> None:
        self._path = home() / "voice" / "sessions.lock"
        self._share: int | None = None

    async def join(
        self,
        emit: Callable[[Event], object],
        ask: Callable[[ApprovalRequest], Awaitable[Approval]],
    ) -> local.Running:
        private_folder(self._path.parent)
        while self._share is None:
            self._share = locks.take(self._path, shared=True)
            await asyncio.sleep(0.05 * (self._share is None))  # another session is ending it
        return await local.started(emit, ask)

    async def leave(self) -> None:
        if self._share is None:
            return
        os.close(self._share)
        self._share = None
        if (alone := locks.take(self._path)) is not None:
            try:
                if (running := local.running()) and running.automatic:
                    await local.stop()
            finally:
                os.close(alone)


async def daemon(service: local.Running, say: Callable[[str], None]) -> None:
    """Runs one on this machine until cancelled. Raises the reason if it ends by itself."""
    child = await spawn(
        *python_module("kthulu"),
        *("voice", "daemon", "--for-session", "--allow-session", "--url", service.url),
        env=os.environ | {"KTHULU_VOICE_TOKEN": local.pairing_token()},
        grace_seconds=ENDING_SECONDS,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
    )
    assert child.stdout and child.stderr
    complaints = asyncio.create_task(child.stderr.read())
    try:
        async for line in child.stdout:
            say(line.decode(errors="replace").strip())
        last = (await complaints).decode(errors="replace").strip().rpartition("\n")[2]
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            child.terminate()
            await asyncio.wait_for(child.wait(), ENDING_SECONDS)
        with suppress(ProcessLookupError):
            child.kill()
        complaints.cancel()
    if last.startswith("kthulu: "):
        raise KthuluError(last.removeprefix("kthulu: "))
    how = f"with status {child.returncode}" + f" ({last})" * bool(last)
    raise KthuluError(f"The voice daemon has ended {how}. /voice starts it again.")


def over_ssh() -> bool:
    return any(os.environ.get(name) for name in ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"))


def laptop_commands(service: local.Running) -> list[str]:
    connection = os.environ.get("SSH_CONNECTION", "").split()
    host, port = connection[2:] if len(connection) == 4 else (socket.gethostname(), "22")
    with suppress(KeyError, OSError):  # a container's user may have no name
        host = f"{getpass.getuser()}@{host}"
    ssh = ["ssh", "-fN", "-o", "ExitOnForwardFailure=yes", "-o", "ServerAliveInterval=5"]
    ssh += ["-L", f"{wire.PORT}:127.0.0.1:{service.port}", *["-p", port] * (port != "22"), host]
    token = shlex.quote(local.pairing_token())
    return [shlex.join(ssh), f"KTHULU_VOICE_TOKEN={token} kthulu voice daemon --allow-session"]
