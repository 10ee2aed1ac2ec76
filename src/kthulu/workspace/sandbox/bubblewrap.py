"""The bubblewrap command line for a layout."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kthulu.workspace.sandbox.layout import Layout

TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
# /run holds the sockets of Docker, D-Bus and agents. These parts of it are only files.
_KEPT_IN_RUN = ("current-system", "booted-system", "opengl-driver", "wrappers", "media", "host/usr")
_GPUS = ("dri", "kfd", "dxg", "accel", "nvidia*")


def command(bwrap: str, layout: Layout, overlays: Mapping[Path, Path]) -> list[str]:
    """Return the bwrap command, which is to be run inside the session's namespaces."""
    mounts: list[tuple[Path, list[object]]] = []

    def bind(option: str, path: Path, source: Path | str | None = None) -> None:
        mounts.append((path, [option, source or path, path]))

    for path in TEMPORARY:
        if path.is_dir():
            bind("--bind", path.resolve(), layout.temporary)
    for path, overlay in overlays.items():
        bind("--bind", path, overlay)
    for path in layout.readable:
        bind("--ro-bind-try", path)
    for path in (*layout.writable, *_pinned_folders(layout)):
        bind("--bind-try", path)
    for path in layout.protected:
        bind("--ro-bind-try", path)
    emptied = []
    for path in (Path("/run"), *layout.hidden, *_sockets(layout)):
        if os.path.isdir(path):
            mounts.append((path, ["--tmpfs", path]))
            emptied += ["--remount-ro", str(path)]  # last, when what lies deeper is in place
        elif os.path.exists(path):
            bind("--ro-bind", path, os.devnull)
    for name in _KEPT_IN_RUN:
        bind("--ro-bind-try", Path("/run", name))
    if (resolver := Path("/etc/resolv.conf").resolve()).is_relative_to("/run"):
        bind("--ro-bind-try", resolver)
    for path in (each for pattern in _GPUS for each in Path("/dev").glob(pattern)):
        bind("--dev-bind-try", path)
    if os.getuid() == 0:  # root owns the kernel's settings, even with no capabilities
        for name in ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"):
            bind("--ro-bind-try", Path("/proc", name))
    mounts.sort(key=lambda mount: len(mount[0].parts))
    return [
        *(bwrap, *_identity(layout), "--unshare-ipc"),
        *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
        *(str(word) for _, words in mounts for word in words),
        *(*emptied, "--chdir", str(layout.folder), "--"),
    ]


def _identity(layout: Layout) -> list[str]:
    """Return the options that keep a command from reaching bubblewrap's own process."""
    if os.getuid() or not layout.folder.stat().st_uid:
        return ["--unshare-user", "--cap-drop", "ALL"]
    # Root in another user's project: in a user namespace it could not write there.
    kept = ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN")
    return ["--unshare-pid", "--cap-drop", "ALL", *(w for c in kept for w in ("--cap-add", c))]


def _pinned_folders(layout: Layout) -> list[Path]:
    """Return folders to mount on themselves, so that `.git` cannot be swapped for another."""
    folders = [p for path in layout.protected for p in path.parents if p.name[:1] == "."]
    folders += [parent for path in layout.hidden for parent in path.parents]
    closed = (*layout.protected, *layout.hidden)
    return [
        folder
        for folder in dict.fromkeys(folders)
        if any(map(folder.is_relative_to, layout.writable))
        and folder not in layout.writable
        and not any(map(folder.is_relative_to, closed))
    ]


def _sockets(layout: Layout) -> Iterator[Path]:
    """Yield the sockets to cover, since a read-only mount does not stop a connection."""
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        names = {line.split(None, 7)[-1] for line in table.splitlines()}
        settled = (Path("/run"), Path("/dev"), *layout.hidden, *layout.writable)
        for path in (Path(name).resolve() for name in names if name.startswith("/")):
            if path in layout.readable or any(map(path.is_relative_to, settled)):
                continue
            private = any(map(path.is_relative_to, TEMPORARY))
            shown = not private or any(map(path.is_relative_to, layout.readable))
            with suppress(OSError):
                if shown and path.is_socket():
                    yield path
