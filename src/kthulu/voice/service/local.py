"""The speech service of this KTHULU_HOME: finding it, starting it and ending it."""

import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from kthulu.config import extras
from kthulu.config.home import home
from kthulu.config.load import read_file
from kthulu.config.settings import VoiceSettings
from kthulu.protocol.errors import UsageError
from kthulu.protocol.events import Approval, ApprovalRequest, Event, Notice
from kthulu.runtime.daemon import Daemon, DaemonState
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.runtime.tokens import token_from

TOKEN_VARIABLE = "KTHULU_VOICE_TOKEN"
ENDING_SECONDS = 30

Emit = Callable[[Event], object]
Ask = Callable[[ApprovalRequest], Awaitable[Approval]]


class Running(DaemonState, frozen=True):
    """Its key also opens the route for sessions."""

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])


def folder() -> Path:
    return home() / "voice"


SERVICE = Daemon("The speech service", folder, Running, "ws://{}", ENDING_SECONDS)
new_state = SERVICE.new_state
running, publish, withdraw = SERVICE.running, SERVICE.publish, SERVICE.withdraw
starting, take_over, stop = SERVICE.starting, SERVICE.take_over, SERVICE.stop


def pairing_token() -> str:
    return token_from(TOKEN_VARIABLE, folder() / "token")


def users_settings() -> VoiceSettings:
    """No project's settings count, since one service hears and speaks for all of them."""
    path = home() / "config.toml"
    values = read_file(path).get("voice", {}) if path.exists() else {}
    return msgspec.convert(values, VoiceSettings)


async def started(emit: Emit, ask: Ask) -> Running:
    """The one that runs, else a new one, whose models are first fetched if the user agrees."""
    if service := running():
        return service
    extras.require("voice")
    from kthulu.voice.service import models

    settings = users_settings()
    await models.obtain(models.chosen(settings).all, emit, ask)

    def listening() -> socket.socket:
        try:
            return listen(LOOPBACK, settings.port)
        except UsageError:  # as on a server where someone else uses voice too
            port = (other := listen(LOOPBACK, 0)).getsockname()[1]
            emit(Notice(f"Port {settings.port} is taken, so speech is served on {port}."))
            return other

    return await SERVICE.started("kthulu.voice.service", listening)
