"""Summarizes a project's languages, layout and git status."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from kthulu.codeintel.languages import language_of
from kthulu.config.project import repo_root
from kthulu.protocol.text import one_line
from kthulu.workspace import git

MAX_FOLDERS = 12
MAX_CHANGES = 8
GIT_SECONDS = 10


def languages(names: Sequence[str]) -> str:
    counts = Counter(language.name for language in filter(None, map(language_of, names)))
    return ", ".join(f"{name} ({count})" for name, count in counts.most_common(5))


def layout(names: Sequence[str]) -> str:
    """List the largest folders, expanding any that holds most of the project."""
    counts = Counter[str]()
    for folder, count in Counter(name.rpartition("/")[0] for name in names).items():
        while folder:
            counts[folder] += count
            folder = folder.rpartition("/")[0]
    parents = {folder: folder.rpartition("/")[0] for folder in counts}
    inside = Counter[str]()
    for folder, parent in parents.items():
        inside[parent] += counts[folder]
    opened = {"", *(folder for folder in counts if inside[folder] > len(names) / 2)}
    parts = (f for f, _ in counts.most_common() if parents[f] in opened and f not in opened)
    fullest = [folder for folder in parts if not folder.startswith(".")][:MAX_FOLDERS]
    return one_line(", ".join(f"{folder}/ ({counts[folder]})" for folder in sorted(fullest)), 400)


def git_state(root: Path, may_show: Callable[[str], bool]) -> str:
    """Describe the branch and uncommitted files, or return "" outside a repository."""
    top = repo_root(root)
    if not os.path.exists(top / ".git"):
        return ""
    try:
        head, *entries = _status(root)
    except git.GitError:
        return ""
    branch = head[3:].partition("...")[0].replace("HEAD (no branch)", "detached head")
    paths = (os.path.relpath(top / entry[3:], root) for entry in entries)
    changed = [path for path in paths if may_show(path)]
    more = f" and {len(changed) - MAX_CHANGES} more" if len(changed) > MAX_CHANGES else ""
    listed = f"uncommitted: {', '.join(changed[:MAX_CHANGES])}{more}" if changed else "clean"
    return one_line(f"{branch}; {listed}", 400)


def _status(root: Path) -> list[str]:
    """Run `git status` with every filter disabled, since a repository's config names them."""
    keys = git.rows(root, "config", "-z", "--name-only", "--list", seconds=GIT_SECONDS)
    drivers = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    if any("=" in each for each in drivers):
        raise git.GitError("A filter with = in its name cannot be switched off.")
    off = [f"{each}.{key}=" for each in drivers for key in ("clean", "process", "required")]
    return git.rows(
        root,
        "--no-optional-locks",
        *(word for each in off for word in ("-c", each)),
        *("status", "--porcelain", "-z", "--branch", "--no-renames", "--ignore-submodules=all"),
        *("--no-ahead-behind", "--untracked-files=normal", "."),
        seconds=GIT_SECONDS,
    )
