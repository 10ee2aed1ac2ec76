"""Locates a project's checkpoints, moves them when it is renamed, and expires them."""

import hashlib
import heapq
import json
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from kthulu.config.home import folder_key, home, write_private
from kthulu.runtime import locks

_HOLD_PATHS = ("turns/*.jsonl", "versions/*.jsonl", "attributes.jsonl")


def location(project: Path) -> Path:
    return home() / "checkpoints" / f"{folder_key(project)}.git"


def identity(project: Path) -> list[str]:
    """Returns what survives a move: the inodes and times of a folder and of its files.

    The inode alone would not do, since a new folder often gets that of a deleted one. On another
    file system only the names and times stay. Those signs start with `=`, the device's with `@`.
    """
    with os.scandir(project) as entries:
        names = heapq.nsmallest(50, (entry.name for entry in entries))
    own, statuses = project.stat(), [(project / name).lstat() for name in names]
    times = (int(status.st_mtime) // 2 for status in statuses)  # as coarse as FAT keeps them
    named = (os.fsencode(f"{name}/{when}") for name, when in zip(names, times, strict=True))
    digests = (f"={hashlib.sha256(each).hexdigest()[:16]}" for each in named)
    inodes = (f"{status.st_ino}:{status.st_mtime_ns}" for status in (own, *statuses))
    return [str(own.st_ino), *inodes, *digests, f"@{own.st_dev}"]


def follow_move(project: Path) -> None:
    """Moves checkpoints from the project's earlier name, unless it has some already."""
    target = location(project)
    if target.exists():
        return
    present: list[str] = []
    likely: list[tuple[float, Path, Path]] = []
    for file in target.parent.glob("*.git/identity"):
        with suppress(OSError, ValueError):
            inode, *signs = file.read_text().split()
            present = present or identity(project)
            named = {sign for sign in signs if sign.startswith("=")}
            shared = set(signs).intersection(present)
            is_renamed = inode == present[0] and any(":" in sign for sign in shared)
            share = len(named & shared) / max(len(named), 1)
            if not is_renamed and (share <= 0.5 or present[-1] in shared):
                continue
            old = Path(os.fsdecode(file.with_name("description").read_bytes())[:-1])
            if is_renamed and not (old.exists() and old.resolve() == old and old.samefile(project)):
                likely.append((2, file.parent, old))
            elif not is_renamed and (not old.exists() or old.resolve() == project != old):
                likely.append((share, file.parent, old))
    if likely:
        with suppress(OSError):
            _move(*max(likely)[1:], project)


def _move(store: Path, old: Path, new: Path) -> None:
    """Rewrites the journal, then renames the store, so that a rerun finishes a cut-off move."""
    if (lock := locks.take(store.with_suffix(".lock"))) is None:
        return  # a session is still open under the old name
    with os.fdopen(lock):
        was, now = (json.dumps(str(path))[:-1].encode() for path in (old, new))
        for journal in (file for pattern in _HOLD_PATHS for file in store.glob(pattern)):
            status = journal.stat()
            moved = re.sub(re.escape(was) + rb'(?=[/"])', lambda _: now, journal.read_bytes())
            write_private(journal, moved)
            os.utime(journal, ns=(status.st_atime_ns, status.st_mtime_ns))
        write_private(store.rename(location(new)) / "description", os.fsencode(new) + b"\n")


def remove_expired() -> None:
    """Deletes the stores of projects that have been unused for their number of days."""
    for expires in (home() / "checkpoints").glob("*.git/expires"):
        with suppress(OSError, ValueError):
            if (lock := locks.take(expires.parent.with_suffix(".lock"))) is None:
                continue
            with os.fdopen(lock):
                if int(expires.read_bytes()) < time.time():
                    # Renamed first, so that a kill never leaves half a store in use.
                    expired = expires.parent.with_name(f"expired-{os.urandom(4).hex()}.git")
                    shutil.rmtree(expires.parent.rename(expired))
