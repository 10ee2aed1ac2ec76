"""Takes a private copy of the user's checkout, and hides the checkout from the sandbox."""

import hashlib
import os
from pathlib import Path

from kthulu.config.home import private_folder
from kthulu.config.settings import Settings
from kthulu.evaluation.checkout import (
    AGENT_SETTINGS,
    MAX_BYTES,
    MAX_FILES,
    guard_of,
    packages_of,
    sandbox_of,
)
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import size
from kthulu.runtime.folders import remove_tree
from kthulu.training.practice.store import Practice
from kthulu.workspace.copies.files import copy_files
from kthulu.workspace.listing import files_under

_DERIVED_SUFFIXES = (".pyc", ".pyo", ".class", ".orig", ".bak", ".swp", "~", ".js.map")
"""Such files may still hold a function as it was before a fault was put in."""


def refresh(practice: Practice, settings: Settings) -> None:
    """Take the files as they are now, and forget the snapshots that no task needs."""
    checkout = Path(practice.repository)
    guard, practice.packages = guard_of(checkout, settings), packages_of(checkout)
    skipped = (*(f"{name}/" for name in practice.packages), *AGENT_SETTINGS)
    listed = files_under(checkout, guard)
    names = [
        name
        for name in listed
        if not name.startswith(skipped) and not name.endswith(_DERIVED_SUFFIXES)
    ]
    total = sum((checkout / name).lstat().st_size for name in names)
    if len(names) > MAX_FILES or total > MAX_BYTES:
        raise UsageError(
            f"{checkout} has {len(names):,} files of {size(total)}, and every task copies them. "
            f"Practise in a part of up to {MAX_FILES:,} files and {size(MAX_BYTES)}."
        )
    snapshots = private_folder(practice.folder / "snapshots")
    name = _take_snapshot(checkout, names, snapshots)
    if name != practice.snapshot:
        practice.snapshot, practice.caught = name, {}
    practice.sandbox = sandbox_of(checkout, settings, practice.packages)
    practice.save()
    needed = {name, *(each.snapshot for each in practice.held_out)}
    for old in (each for each in snapshots.iterdir() if each.name not in needed):
        remove_tree(old)


def _take_snapshot(checkout: Path, names: list[str], snapshots: Path) -> str:
    """Copy the files, and return a hash of the copy, since the user may be editing meanwhile."""
    partial, sha = snapshots / "partial", hashlib.sha256()
    remove_tree(partial)
    partial.mkdir()
    readable = (name for name in names if os.access(checkout / name, os.R_OK))
    for name in copy_files(checkout.resolve(), partial, readable, _relative_target):
        if not (partial / name).is_symlink():
            sha.update(hashlib.sha256((partial / name).read_bytes()).digest())
        sha.update(os.fsencode(name) + b"\0")
    name = sha.hexdigest()[:16]
    if not (snapshots / name).exists():
        partial.rename(snapshots / name)
    return name


def _relative_target(link: Path) -> str:
    """Return a target for the link's copy that does not lead back into the checkout."""
    return os.path.relpath(link.resolve(), link.parent.resolve())
