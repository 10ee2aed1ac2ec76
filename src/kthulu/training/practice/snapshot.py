"""Takes a private copy of the user's checkout, and hides the checkout from the sandbox."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kthulu.config.home import private_folder
from kthulu.config.project import repo_root
from kthulu.config.settings import Settings
from kthulu.evaluation.task_copy import TaskCopy
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import size
from kthulu.runtime.folders import remove_tree
from kthulu.training.practice.store import Practice
from kthulu.workspace.checks.finding import interpreter
from kthulu.workspace.copies.files import copy_files
from kthulu.workspace.generated import holds_packages
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under
from kthulu.workspace.protected import git_folders
from kthulu.workspace.worktrees.contents import package_folders

MAX_FILES, MAX_BYTES = 20_000, 500 << 20
_DERIVED_SUFFIXES = (".pyc", ".pyo", ".class", ".orig", ".bak", ".swp", "~", ".js.map")
"""Such files may still hold a function as it was before a fault was put in."""
_AGENT_SETTINGS = (".kthulu/", ".claude/", ".mcp.json")
"""A copy is never trusted, and their `mode` and budgets are not meant for practice."""


def refresh(practice: Practice, settings: Settings) -> None:
    """Take the files as they are now, and forget the snapshots that no task needs."""
    checkout = Path(practice.repository)
    guard = Guard(checkout, (), practice.folder / "unused")
    guard.configure(settings)
    if checkout in guard.paths(settings.add_dirs):
        raise UsageError(
            f"add_dirs would let practice change {checkout}. Take it out of that list."
        )
    practice.packages = _packages(checkout)
    skipped = (*(f"{name}/" for name in practice.packages), *_AGENT_SETTINGS)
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
    own = settings.sandbox
    practice.sandbox = {
        "network": own.network,
        "ports": list(own.ports),
        "variables": list(own.variables),
        "hidden": list(map(str, (checkout, *git_folders(repo_root(checkout))))),
        "readable": [str(checkout / each) for each in practice.packages],
    }
    practice.save()
    needed = {name, *(each.snapshot for each in practice.held_out)}
    for old in (each for each in snapshots.iterdir() if each.name not in needed):
        remove_tree(old)


async def installed_modules(copy: TaskCopy, checkout: Path) -> list[str]:
    """Return the paths at which `pip install .` has put the project's own modules."""
    own = {
        parts[0].removesuffix(".py")
        for parts in (name.removeprefix("src/").split("/") for name in copy.before)
        if parts[1:] == ["__init__.py"] or (len(parts) == 1 and parts[0].endswith(".py"))
    }
    if not own:
        return []
    command = f"{interpreter(copy.root)} -c 'import sys; print(*sys.path, sep=chr(10))'"
    async with copy.sandbox(copy.task.over({})) as run:
        _, output = await run(command, 60)
    sites = [Path(line) for line in output.splitlines() if line.endswith("-packages")]
    sites = [checkout / s.relative_to(copy.root) if copy.root in s.parents else s for s in sites]
    return [str(path) for site in sites for name in sorted(own) for path in _modules(site, name)]


def _modules(site: Path, name: str) -> Iterator[Path]:
    yield from (path for path in (site / name, site / f"{name}.py") if path.exists())
    yield from (p for p in site.glob("__pycache__/*.pyc") if p.name.startswith(f"{name}."))


def _packages(checkout: Path) -> tuple[str, ...]:
    found = [each.name for each in sorted(checkout.iterdir()) if holds_packages(each)]
    with suppress(KthuluError):  # outside git
        found += package_folders(checkout)
    return tuple(dict.fromkeys(found))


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
