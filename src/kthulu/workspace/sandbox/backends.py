"""The ways to confine a command, best first. Each is tried before it is believed."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from kthulu.runtime import programs
from kthulu.workspace.sandbox import bubblewrap
from kthulu.workspace.sandbox.caches import Caches
from kthulu.workspace.sandbox.layout import Layout
from kthulu.workspace.sandbox.namespaces import TIMEOUT_SECONDS, Namespaces, UnavailableError


class Backend(Protocol):
    name: str
    namespaces: Namespaces | None = None
    overlays: Mapping[Path, Path] = {}
    """Where the overlay of each of the user's caches is mounted."""

    def command(self, layout: Layout) -> list[str]:
        """Return the words to put before a command."""


class Bubblewrap(Backend):
    name = "bubblewrap"

    def __init__(self, caches: Caches, network: bool) -> None:
        bwrap = programs.program("bwrap")
        if bwrap is None:
            raise UnavailableError("it is not installed")
        wanted = caches.overlays()
        try:
            spaces = Namespaces(network=network, overlays=wanted)
        except UnavailableError:
            spaces = Namespaces(network=network, bwrap=bwrap)
        self._bwrap, self._enter, self.namespaces = bwrap, spaces.enter, spaces
        self.overlays = {cache: at for cache, _, _, at in wanted if at in spaces.overlaid}

    def command(self, layout: Layout) -> list[str]:
        return [*self._enter, *bubblewrap.command(self._bwrap, layout, self.overlays)]


class Landlock(Backend):
    name = "Landlock"

    def __init__(self, caches: Caches, network: bool) -> None:
        from kthulu.workspace.sandbox import landlock

        if landlock.version() < landlock.MIN_VERSION or os.uname().machine not in landlock.MACHINES:
            raise UnavailableError("it needs to be enabled, in Linux 6.2 or later on x86-64 or ARM")
        self._program = programs.script(Path(landlock.__file__))
        try:
            self.namespaces = Namespaces(network=network)
        except UnavailableError:
            self.namespaces = None

    def command(self, layout: Layout) -> list[str]:
        spec = {
            "folder": layout.folder,
            "writable": (*layout.writable, layout.temporary),
            "readable": layout.readable,
            "sockets": [path for path in layout.readable if path.is_socket() or _in_run(path)],
            "hidden": layout.hidden,
            "namespaces": self.namespaces is not None,
            "ports": None if layout.network or self.namespaces else layout.ports,
        }
        enter = self.namespaces.enter if self.namespaces else []
        return [*enter, *self._program, json.dumps(spec, default=str)]


class Seatbelt(Backend):
    name = "Seatbelt"

    def __init__(self, caches: Caches, network: bool) -> None:
        pass

    def command(self, layout: Layout) -> list[str]:
        from kthulu.workspace.sandbox import seatbelt

        return seatbelt.command(layout, () if layout.network else seatbelt.listening())


_Kind = Callable[[Caches, bool], Backend]
KINDS: dict[str, dict[str, _Kind]] = {
    "linux": {"bubblewrap": Bubblewrap, "Landlock": Landlock},
    "darwin": {"Seatbelt": Seatbelt},
}


def choose(caches: Caches, layout: Layout) -> tuple[Backend | None, list[str]]:
    """Return the first backend that can run a command, and why each before it could not."""
    reasons: list[str] = []
    for name, kind in KINDS.get(sys.platform, {}).items():
        backend = None
        try:
            backend = kind(caches, layout.network)
            _try(backend.command(layout))
            return backend, reasons
        except (UnavailableError, OSError, subprocess.TimeoutExpired) as error:
            reasons.append(f"{name}: {error}")
            if backend and backend.namespaces:
                backend.namespaces.close()
    return None, reasons or [f"there is none for {sys.platform}"]


def _try(before: list[str]) -> None:
    done = subprocess.run(
        [*before, "/bin/sh", "-c", "exit 42"],
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=TIMEOUT_SECONDS,
        start_new_session=True,
    )
    if done.returncode != 42:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(said or "it did not run a command")


def _in_run(path: Path) -> bool:
    return path.is_relative_to("/run") and not path.is_relative_to("/run/media")
