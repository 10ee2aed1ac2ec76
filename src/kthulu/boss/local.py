"""The boss of this KTHULU_HOME: finding it, starting it and ending it."""

import re
from functools import partial
from pathlib import Path

from kthulu.config.home import home
from kthulu.protocol.errors import ModelError
from kthulu.protocol.version import VERSION
from kthulu.runtime.daemon import Daemon, DaemonState
from kthulu.runtime.sockets import LOOPBACK, listen

STOP_SECONDS = 120
FAILED = "The boss cannot run: "


class Running(DaemonState, frozen=True):
    """The state of a running boss. Its key lets a client name files and processes."""

    version: str = VERSION

    @property
    def is_stale(self) -> bool:
        """Whether it is older. Replacing newer ones too would make two versions alternate."""
        return self.automatic and _numbers(self.version) < _numbers(VERSION)


def folder() -> Path:
    return home() / "boss"


BOSS = Daemon("The boss", folder, Running, "http://{}/v1", STOP_SECONDS)
new_state = BOSS.new_state
is_alive, running, withdraw = BOSS.is_alive, BOSS.running, BOSS.withdraw
publish, starting, take_over, stop = BOSS.publish, BOSS.starting, BOSS.take_over, BOSS.stop


def has_leases() -> bool:
    """Return whether jobs held leases when a boss last ran."""
    return (folder() / "leases.json").exists()


async def started() -> Running:
    """Return the running boss, starting one if need be."""
    module, listener = "kthulu.boss.service.server", partial(listen, LOOPBACK, 0)
    return await BOSS.started(module, listener, is_usable=lambda boss: not boss.is_stale)


def exit_error() -> ModelError:
    path = BOSS.log
    lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    if lines and lines[-1].startswith(FAILED):
        return ModelError(f"{lines[-1].rstrip('.')}. See {path}.")
    return ModelError(f"The boss ended unexpectedly. See {path}.", transient=True)


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)]
