"""A private copy of the user's checkout, and a sandbox in which the checkout cannot be seen."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kthulu.config.home import private_folder
from kthulu.config.project import repo_root
from kthulu.config.settings import Settings
from kthulu.evaluation.copy import Copy
from kthulu.evaluation.sandbox import run_sandboxed
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import size
from kthulu.runtime.folders import remove_tree
from kthulu.training.practice.store import Practice
from kthulu.workspace.checks.finding import interpreter
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under
from kthulu.workspace.protected import git_folders
from kthulu.workspace.worktrees.contents import package_folders

MOST_FILES, MOST_BYTES = 20_000, 500 << 20
_USUAL_PACKAGES = (".venv", "venv", "env", "node_modules")
_ECHOES = (".pyc", ".pyo", ".class", ".orig", ".bak", ".swp", "~", ".js.map")
"""Files that may hold a function as it was."""
_OF_THE_PROJECT = (".kthulu/", ".claude/", ".mcp.json")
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
    skipped = (*(f"{name}/" for name in practice.packages), *_OF_THE_PROJECT)
    listed = files_under(checkout, guard)
    names = [name for name in listed if not name.startswith(skipped) and not name.endswith(_ECHOES)]
    total = sum((checkout / name).lstat().st_size for name in names)
    if len(names) > MOST_FILES or total > MOST_BYTES:
        raise UsageError(
            f"{checkout} has {len(names):,} files of {size(total)}, and every task copies them. "
            f"Practise in a part of up to {MOST_FILES:,} files and {size(MOST_BYTES)}."
        )
    snapshots = private_folder(practice.folder / "snapshots")
    name = _copied(checkout, names, snapshots)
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


async def installed_twins(copy: Copy, checkout: Path) -> list[str]:
    """Where `pip install .` has put the project's own modules."""
    own = {
        parts[0].removesuffix(".py")
        for parts in (name.removeprefix("src/").split("/") for name in copy.before)
        if parts[1:] == ["__init__.py"] or (len(parts) == 1 and parts[0].endswith(".py"))
    }
    if not own:
        return []
    command = f"{interpreter(copy.root)} -c 'import sys; print(*sys.path, sep=chr(10))'"
    output = (await run_sandboxed(command, copy, 60, copy.task.over({})))[1]
    sites = [Path(line) for line in output.splitlines() if line.endswith("-packages")]
    sites = [checkout / s.relative_to(copy.root) if copy.root in s.parents else s for s in sites]
    return [str(path) for site in sites for name in sorted(own) for path in _twins(site, name)]


def _twins(site: Path, name: str) -> Iterator[Path]:
    yield from (path for path in (site / name, site / f"{name}.py") if path.exists())
    yield from (p for p in site.glob("__pycache__/*.pyc") if p.name.startswith(f"{name}."))


def _packages(checkout: Path) -> tuple[str, ...]:
    found = [
        name
        for name in _USUAL_PACKAGES
        if (checkout / name / ("." if name == "node_modules" else "pyvenv.cfg")).exists()
    ]
    with suppress(KthuluError):  # outside git
        found += package_folders(checkout)
    return tuple(dict.fromkeys(found))


def _copied(checkout: Path, names: list[str], snapshots: Path) -> str:
    """It is named after what was copied, since the user may be editing meanwhile."""
    partial, sha = snapshots / "partial", hashlib.sha256()
    remove_tree(partial)
    partial.mkdir()
    for name in names:
        source, target = checkout / name, partial / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError, PermissionError):
            if source.is_symlink():  # never back into the checkout
                target.symlink_to(os.path.relpath(source.resolve(), source.parent.resolve()))
            else:
                shutil.copy(source, target)
                sha.update(hashlib.sha256(target.read_bytes()).digest())
            sha.update(os.fsencode(name) + b"\0")
    name = sha.hexdigest()[:16]
    if not (snapshots / name).exists():
        partial.rename(snapshots / name)
    return name
