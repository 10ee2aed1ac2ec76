"""The ways to confine a command, best first. Each is tested before it is used."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.runtime import programs
from kthulu.workspace.sandbox import bubblewrap
from kthulu.workspace.sandbox.caches import Caches
from kthulu.workspace.sandbox.layout import Layout
from kthulu.workspace.sandbox.namespaces import TIMEOUT_SECONDS, Namespaces, UnavailableError

APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_CURE = (
    "AppArmor keeps bubblewrap from making namespaces. Load the profile that allows it: `sudo apt "
    "install bubblewrap apparmor-profiles && sudo cp /usr/share/apparmor/extra-profiles/"
    "bwrap-userns-restrict /etc/apparmor.d/ && sudo apparmor_parser -r "
    "/etc/apparmor.d/bwrap-userns-restrict`."
)


class Backend(Struct, frozen=True):
    name: str
    command: Callable[[Layout], list[str]]
    """This returns the words to put before a command."""
    namespaces: Namespaces | None = None
    overlays: Mapping[Path, Path] = {}
    """Where the overlay of each of the user's caches is mounted."""
    variables: Mapping[str, str] = {}

    @property
    def by_port(self) -> bool:
        """Return whether a port that it opens is open towards every address."""
        return self.name == "Landlock" and self.namespaces is None


def _bubblewrap(caches: Caches, network: bool) -> Backend:
    bwrap = programs.program("bwrap")
    if bwrap is None:
        raise UnavailableError("it is not installed")
    wanted = caches.overlays()
    try:
        spaces = Namespaces(network=network, overlays=wanted)
    except UnavailableError:
        spaces = Namespaces(network=network, bwrap=bwrap)
    overlays = {cache: at for cache, _, _, at in wanted if at in spaces.overlaid}

    def command(layout: Layout) -> list[str]:
        return [*spaces.enter, *bubblewrap.command(bwrap, layout, overlays)]

    return Backend("bubblewrap", command, spaces, overlays)


def _landlock(caches: Caches, network: bool) -> Backend:
    from kthulu.workspace.sandbox import landlock

    if landlock.version() < landlock.MIN_VERSION or os.uname().machine not in landlock.MACHINES:
        raise UnavailableError("it needs to be enabled, in Linux 6.2 or later on x86-64 or ARM")
    program, spaces = programs.script(Path(landlock.__file__)), None
    broker = programs.script(Path(__file__).with_name("broker.py"))
    with suppress(UnavailableError):
        spaces = Namespaces(network=network)

    def command(layout: Layout) -> list[str]:
        spec: dict[str, object] = {
            "folder": layout.folder,
            "writable": (*layout.writable, layout.temporary),
            "readable": layout.readable,
            "sockets": [path for path in layout.readable if path.is_socket() or _in_run(path)],
            "hidden": layout.hidden,
            "withheld": (),
            "namespaces": spaces is not None,
            "ports": None if layout.network or spaces else layout.ports,
        }
        steps = [(program, spec)]
        served = layout.holding_hidden()
        checks = ["files"] if served else []
        if served or re.search("ch(mod|own|grp)", layout.text):
            checks.append("modes")
        if not (spaces or landlock.version() >= 6) and re.search("kill|fuser", layout.text):
            checks.append("signals")
        if checks:
            # The broker gets those folders whole, and the command all that is not hidden in them.
            paths: dict[str, object] = {
                "served": served,
                "hidden": layout.hidden,
                "writable": spec["writable"],
            }
            withheld = [path for path in layout.hidden if os.path.exists(path)]
            steps += [
                (broker, paths | {"checks": checks}),
                (program, spec | {"withheld": withheld}),
            ]
        words = (word for start, each in steps for word in (*start, json.dumps(each, default=str)))
        return [*(spaces.enter if spaces else ()), *words]

    return Backend("Landlock", command, spaces)


def _seatbelt(caches: Caches, network: bool) -> Backend:
    from kthulu.workspace.sandbox import seatbelt

    folders = seatbelt.private_folders(caches.scratch.name)

    def command(layout: Layout) -> list[str]:
        return seatbelt.command(layout, () if network else seatbelt.listening(), folders)

    return Backend("Seatbelt", command, variables={seatbelt.FOLDER_VARIABLE: caches.scratch.name})


KINDS = {
    "linux": {"bubblewrap": _bubblewrap, "Landlock": _landlock},
    "darwin": {"Seatbelt": _seatbelt},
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


def cure() -> str:
    """Say what would let the best backend run on this machine."""
    if sys.platform != "linux":
        return "On macOS, start Kthulu outside any other sandbox."
    with suppress(OSError):
        if APPARMOR_RESTRICTION.read_text().strip() == "1" and os.getuid():
            return _APPARMOR_CURE
    if not (programs.program("bwrap") and programs.program("nsenter")):
        return "Install bubblewrap and util-linux."
    return "Allow user namespaces, in the container's options or with sysctl, for bubblewrap."


def _try(prefix: list[str]) -> None:
    done = subprocess.run(
        [*prefix, "/bin/sh", "-c", "exit 42"],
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
