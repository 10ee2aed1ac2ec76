"""Finds files that a running program is writing, whose later writes a restore would lose."""

import re
from collections.abc import Collection
from contextlib import suppress

from kthulu.workspace.changes.revert import Reversal

IN_USE = "it is in use by"
_DATABASE_PART = re.compile(r"-(wal|shm|journal)$")


def skip_open_files(reversal: Reversal) -> None:
    """Moves open files to `left`. An SQLite database and its journals stay or go together."""
    files = [change for change in reversal.changes if not change.is_folder]
    groups = {change.path: _DATABASE_PART.sub("", change.path) for change in files}
    why = {_DATABASE_PART.sub("", path): reason for path, reason in reversal.left.items()}
    why |= _writers({groups[c.path] for c in files if c.before or groups[c.path] != c.path})
    reversal.left |= {path: why[group] for path, group in groups.items() if group in why}
    reversal.changes = [c for c in reversal.changes if c.path not in reversal.left]


def _writers(paths: Collection[str]) -> dict[str, str]:
    import psutil

    found = {}
    for process in psutil.process_iter() if paths else ():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                # Only Linux says how a file was opened.
                if file.path in paths and getattr(file, "mode", "w") != "r":
                    found[file.path] = f"{IN_USE} {process.name()} (process {process.pid})"
    return found
