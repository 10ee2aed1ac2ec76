"""The speech service of this KTHULU_HOME: finding it, starting it and ending it.

`alive.lock` is held by the service, which proves that `state.json` is true. `start.lock` is held
by whoever starts or ends one.
"""

import asyncio
import os
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.boss.local import detached, listen
from kthulu.config import extras, locks
from kthulu.config.home import home, write_private
from kthulu.config.load import read_file
from kthulu.config.token import token_from
from kthulu.config.voice import VoiceSettings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Approval, ApprovalRequest, Event, Notice

TOKEN_VARIABLE = "KTHULU_VOICE_TOKEN"
LOOPBACK = "127.0.0.1"
ENDING_SECONDS = 30

Emit = Callable[[Event], object]
Ask = Callable[[ApprovalRequest], Awaitable[Approval]]


class Running(Struct, frozen=True):
    url: str
    key: str
    """The owner's, which also opens the route for sessions."""
    pid: int
    automatic: bool
    format: int = 1

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])


def folder() -> Path:
    return home() / "voice"


def pairing_token() -> str:
    return token_from(TOKEN_VARIABLE, folder() / "token")


def users_settings() -> VoiceSettings:
    """No project's settings count, since one service hears and speaks for all of them."""
    path = home() / "config.toml"
    values = read_file(path).get("voice", {}) if path.exists() else {}
    return msgspec.convert(values, VoiceSettings)


def running() -> Running | None:
    with suppress(OSError, msgspec.DecodeError):
        if locks.is_held(folder() / "alive.lock"):
            return msgspec.json.decode((folder() / "state.json").read_bytes(), type=Running)
    return None


def described(listening: socket.socket, pid: int, *, automatic: bool) -> Running:
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    url = f"ws://{f'[{host}]' if ':' in host else host}:{port}"
    return Running(url, os.urandom(24).hex(), pid, automatic)


def publish(service: Running) -> Running:
    write_private(folder() / "state.json", msgspec.json.encode(service))
    return service


def withdraw() -> None:
    (folder() / "state.json").unlink(missing_ok=True)


def starting() -> AbstractAsyncContextManager[int]:
    return locks.holding(folder() / "start.lock", lambda: None)


async def started(emit: Emit, ask: Ask) -> Running:
    """The one that runs, else a new one, whose models are first fetched if the user agrees."""
    if service := running():
        return service
    extras.require("voice")
    from kthulu.voice.service import models

    settings = users_settings()
    await models.obtain(models.chosen(settings).all, emit, ask)
    async with starting():
        if service := running():
            return service
        lock = await vacate()
        try:
            try:
                listening = listen(LOOPBACK, settings.port)
            except UsageError:  # as on a server where someone else uses voice too
                listening = listen(LOOPBACK, 0)
                port = listening.getsockname()[1]
                emit(Notice(f"Port {settings.port} is taken, so speech is served on {port}."))
            with listening:
                (log := folder() / "voice.log").unlink(missing_ok=True)
                pid = detached("kthulu.voice.service", log, listening, lock)
                return publish(described(listening, pid, automatic=True))
        finally:
            os.close(lock)


async def vacate() -> int:
    """Ends the service, if there is one, and takes its lock. Call it inside `starting`."""
    if service := running():
        with suppress(ProcessLookupError):
            os.kill(service.pid, signal.SIGTERM)
            os.kill(service.pid, signal.SIGCONT)  # as after Ctrl-Z
    for _ in range(ENDING_SECONDS * 50):
        if not locks.is_held(folder() / "alive.lock"):
            withdraw()
            if (lock := locks.take(folder() / "alive.lock")) is not None:
                return lock
        await asyncio.sleep(0.02)
    raise KthuluError("The speech service does not end. Kill its process.")


async def stop() -> bool:
    """False when none was running."""
    if not locks.is_held(folder() / "alive.lock"):
        return False
    async with starting():
        os.close(await vacate())
    return True
