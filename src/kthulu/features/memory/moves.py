"""Keeps a project's notes with it when it is renamed or moved.

A folder is recognised by the exact times of its entries, which a move keeps and a new clone lacks.
"""

import hashlib
import heapq
import os
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.protocol.errors import KthuluError
from kthulu.runtime.folders import entries
from kthulu.store import sidecar

_RECORD = ".location.json"
_MAX_SIGNS = 50


class _Location(Struct):
    path: bytes
    inode: tuple[int, int]
    signs: set[str]


def record(notes: Path, place: Path) -> None:
    """Store beside the notes what identifies `place`: git's folder, or else the project's."""
    with suppress(OSError, KthuluError):
        if notes.is_dir() and (now := _location(place)) != sidecar.read(notes / _RECORD, _Location):
            sidecar.write(notes / _RECORD, now)


def follow(notes: Path, place: Path) -> None:
    """Bring the notes from the project's earlier location, unless it has some already."""
    with suppress(OSError):
        if not os.path.lexists(notes) and (earlier := _earlier(notes.parent, place)):
            folder, is_renamed = earlier
            if not is_renamed:  # the original may only be on a drive that is unplugged
                copy = notes.with_name(f".{os.urandom(6).hex()}.partial")
                folder = shutil.copytree(folder, copy, symlinks=True)
            folder.rename(notes)
    record(notes, place)


def _earlier(projects: Path, place: Path) -> tuple[Path, bool] | None:
    """Return the notes that were last used with this project, and whether it kept its inode."""
    now, found = _location(place), []
    for file in projects.glob(f"[!.]*/{_RECORD}"):
        if (was := sidecar.read(file, _Location)) and was.signs & now.signs:
            old = Path(os.fsdecode(was.path))
            # Within one file system a move keeps the inode, so another one there is a copy.
            is_copy = was.inode[0] == now.inode[0] and was.inode != now.inode
            if old.resolve() == place or not (is_copy or was.signs & _signs(old)):
                found.append((file.stat().st_mtime_ns, file.parent, was.inode == now.inode))
    return max(found)[1:] if found else None


def _location(place: Path) -> _Location:
    status = place.stat()
    return _Location(os.fsencode(place), (status.st_dev, status.st_ino), _signs(place))


def _signs(folder: Path) -> set[str]:
    signs = set()
    for entry in heapq.nsmallest(_MAX_SIGNS, entries(folder), key=lambda each: each.name):
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            # Unrelated archives share whole seconds, so such a time counts only with its inode.
            inode = 0 if status.st_mtime_ns % 10**9 else status.st_ino
            sign = os.fsencode(f"{entry.name}/{status.st_mtime_ns}/{inode}")
            signs.add(hashlib.sha256(sign).hexdigest()[:16])
    return signs
