"""Checkpoints are filed under a project's path. This takes them along when it is renamed."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from kthulu.config import locks
from kthulu.config.home import write_private
from kthulu.workspace.changes.store import identity, location


def follow_move(project: Path) -> None:
    """Does nothing if the project has checkpoints already, or never had any under another name."""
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
    """The store is renamed last, so that the next run finishes a move that was cut short."""
    if (lock := locks.take(store.with_suffix(".lock"))) is None:
        return  # a session is still open under the old name
    try:
        was, now = (json.dumps(str(path))[:-1].encode() for path in (old, new))
        for journal in store.glob("turns/*.jsonl"):
            status = journal.stat()
            moved = re.sub(re.escape(was) + rb'(?=[/"])', lambda _: now, journal.read_bytes())
            write_private(journal, moved)
            os.utime(journal, ns=(status.st_atime_ns, status.st_mtime_ns))
        write_private(store.rename(location(new)) / "description", os.fsencode(new) + b"\n")
    finally:
        os.close(lock)
