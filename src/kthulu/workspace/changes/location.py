"""Locates a project's checkpoints, moves them when it is renamed, and expires them."""

import json
import os
import re
import shutil
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kthulu.config.home import folder_key, home, write_private
from kthulu.runtime import locks


def location(project: Path) -> Path:
    return home() / "checkpoints" / f"{folder_key(project)}.git"


def identity(project: Path) -> list[str]:
    """Returns what survives a rename: the inodes and times of a folder and of its files.

    The inode alone would not do, since a new folder often gets that of a deleted one.
    """
    statuses = [project.stat()]
    with os.scandir(project) as entries:
        statuses += (entry.stat(follow_symlinks=False) for entry in islice(entries, 50))
    return [str(statuses[0].st_ino), *(f"{s.st_ino}:{s.st_mtime_ns}" for s in statuses)]


def follow_move(project: Path) -> None:
    """Moves checkpoints from the project's earlier name, unless it has some already."""
    target = location(project)
    if target.exists():
        return
    for file in target.parent.glob("*.git/identity"):
        with suppress(OSError, ValueError):
            inode, *signs = file.read_text().split()
            if inode != str(project.stat().st_ino) or set(signs).isdisjoint(identity(project)):
                continue
            old = Path(os.fsdecode(file.with_name("description").read_bytes())[:-1])
            if not (old.exists() and old.resolve() == old and old.samefile(project)):
                _move(file.parent, old, project)
                return


def _move(store: Path, old: Path, new: Path) -> None:
    """Rewrites the journal, then renames the store, so that a rerun finishes a cut-off move."""
    if (lock := locks.take(store.with_suffix(".lock"))) is None:
        return  # a session is still open under the old name
    with os.fdopen(lock):
        was, now = (json.dumps(str(path))[:-1].encode() for path in (old, new))
        for journal in store.glob("turns/*.jsonl"):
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
