"""Says what a task may take from the user's checkout, and what the sandbox hides of it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kthulu.config.project import repo_root
from kthulu.config.settings import Settings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.workspace import git
from kthulu.workspace.generated import holds_packages
from kthulu.workspace.guard import Guard
from kthulu.workspace.protected import git_folders
from kthulu.workspace.worktrees.contents import ignored_in, package_folders

MAX_FILES, MAX_BYTES = 20_000, 500 << 20
AGENT_SETTINGS = (".kthulu/", ".claude/", ".mcp.json")
"""A copy is never trusted, and their `mode` and budgets are not meant for tasks."""
_BUILT_SUFFIXES = (".py", ".so", ".node")
"""JavaScript is not among them, since it may be compiled from a source that has the fix."""
FILES = "{files}"
"""In a test command, this stands for the test files."""


def title_of(checkout: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", Path(checkout).name)[:40] or "repository"


def guard_of(checkout: Path, settings: Settings) -> Guard:
    guard = Guard(checkout, (), Path(os.devnull))
    guard.configure(settings)
    if checkout in guard.paths(settings.add_dirs):
        raise UsageError(f"add_dirs would let a task change {checkout}. Take it out of that list.")
    return guard


def may_copy(name: str, guard: Guard) -> bool:
    return not name.startswith(AGENT_SETTINGS) and not guard.withholds(str(guard.root / name))


def built_files(checkout: Path) -> list[str]:
    """Returns the ignored modules that a build has put among the sources, such as `_version.py`."""
    names = (name for name in ignored_in(checkout) if name.endswith(_BUILT_SUFFIXES))
    return [name for name in names if (checkout / name).is_file() and "/" in name]


def packages_of(checkout: Path) -> tuple[str, ...]:
    found = [each.name for each in sorted(checkout.iterdir()) if holds_packages(each)]
    with suppress(KthuluError):  # outside git
        found += package_folders(checkout)
    return tuple(dict.fromkeys(found))


def sandbox_of(checkout: Path, settings: Settings, packages: Iterable[str]) -> dict[str, Any]:
    """Returns settings that hide the checkout and its history, which hold the answers."""
    listed = git.rows_if_any(checkout, "worktree", "list", "--porcelain", "-z")
    worktrees = (row.removeprefix("worktree ") for row in listed if row.startswith("worktree "))
    others = (each for each in worktrees if not checkout.is_relative_to(each))
    return {
        "network": settings.sandbox.network,
        "ports": list(settings.sandbox.ports),
        "variables": list(settings.sandbox.variables),
        "hidden": list(map(str, (checkout, *git_folders(repo_root(checkout)), *others))),
        "readable": [str(checkout / each) for each in packages],
    }


def installed_modules(names: Iterable[str], sites: Iterable[Path]) -> list[str]:
    """Returns the paths at which `pip install .` has put the modules among a project's files."""
    own = {
        parts[0].removesuffix(".py")
        for parts in (name.removeprefix("src/").split("/") for name in names)
        if parts[1:] == ["__init__.py"] or (len(parts) == 1 and parts[0].endswith(".py"))
    }
    return [str(path) for site in sites for name in sorted(own) for path in _modules(site, name)]


def on_own_code(command: str, names: Iterable[str]) -> str:
    """Keeps a test command from importing an installed copy of a project that lives in `src`."""
    under_src = any(name.startswith("src/") and name.endswith(".py") for name in names)
    return (
        f"export PYTHONPATH=src; {command}"
        if under_src and "PYTHONPATH" not in command
        else command
    )


def is_test_helper(name: str) -> bool:
    return Path(name).name in ("conftest.py", "__init__.py")


def _modules(site: Path, name: str) -> Iterator[Path]:
    yield from (path for path in (site / name, site / f"{name}.py") if path.exists())
    yield from (p for p in site.glob("__pycache__/*.pyc") if p.name.startswith(f"{name}."))
