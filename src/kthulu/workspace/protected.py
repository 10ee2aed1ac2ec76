"""The files that decide what runs later, outside the sandbox: git's, the shell's and our own."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from kthulu.config import project
from kthulu.runtime.folders import entries

MAX_FOLDERS = 200
IN_GIT = ("hooks", "config", "config.worktree", "commondir")
STARTUP_FILES = (
    *(".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", ".gitconfig"),
    *(".config/git", ".config/fish", ".config/autostart", ".config/systemd", ".ssh"),
    "Library/LaunchAgents",
)
"""These are in the home folder, which may itself be the project."""


def protected_in(root: Path, *, nested: bool = True) -> list[Path]:
    """Return the protected paths, existing or not. `nested` adds repositories one folder down."""
    found = [root / name for name in (".kthulu", project.OWN, project.MCP, *project.CLAUDE)]
    # As text, since this runs three times for each command and pathlib is slow.
    home, inside = os.path.join(Path.home(), ""), os.path.join(root, "")
    found += [Path(home, name) for name in STARTUP_FILES if f"{home}{name}/".startswith(inside)]
    for folder in (project.repo_root(root), *(_folders(root, ".git") if nested else ())):
        dot_git = folder / ".git"
        if os.path.isfile(dot_git) or os.path.islink(dot_git):
            found.append(dot_git)
        elif not os.path.isdir(dot_git):
            continue
        for git in git_folders(folder):
            found += protected_in_git(git)
            if hooks := re.search(r'(?im)^\s*hookspath\s*=\s*"?(.+?)"?\s*$', _text(git / "config")):
                found.append(Path(os.path.normpath(folder / os.path.expanduser(hooks[1]))))
    return [path for path in dict.fromkeys(found) if not inside.startswith(os.path.join(path, ""))]


def git_folders(top: Path) -> list[Path]:
    """Return the folders that a commit writes, which for a worktree or submodule lie outside."""
    dot_git = top / ".git"
    if os.path.isdir(dot_git) and not os.path.islink(dot_git):
        return [dot_git]
    named = dot_git if os.path.isdir(dot_git) else _text(dot_git).removeprefix("gitdir:").strip()
    own = Path(os.path.realpath(top / named))
    # Anyone can write a `.git` file or link, so the folder must not be another checkout's.
    if Path(os.path.realpath(own / _text(own / "gitdir").strip())) == dot_git:
        return [own, own.parents[1]] if own.parent.name == "worktrees" else []
    config = _text(own / "config")
    if back := re.search(r"(?m)^\s*worktree\s*=\s*(.+)$", config):
        return [own] if Path(os.path.realpath(own / back[1].strip())) == top else []
    if not os.path.isfile(own / "HEAD") or top.is_relative_to(own):
        return []
    is_spare = re.search(r"(?m)^\s*bare\s*=\s*false", config) and ".git" not in own.parts
    return [own] if is_spare or own.is_relative_to(top) else []


def protected_in_git(git: Path) -> Iterator[Path]:
    yield from (git / name for name in IN_GIT)
    waiting = [*_folders(git / "worktrees"), *_folders(git / "modules")]
    while waiting:
        folder = waiting.pop()
        if os.path.exists(folder / "HEAD"):
            yield from protected_in_git(folder)
        else:  # a submodule's name may hold slashes
            waiting += _folders(folder)


def _folders(parent: Path, holding: str = ".") -> list[Path]:
    folders = (entry.path for entry in entries(parent) if entry.is_dir(follow_symlinks=False))
    return [Path(f) for f in islice(folders, MAX_FOLDERS) if os.access(f"{f}/{holding}", os.F_OK)]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).replace("\0", "") if path.is_file() else ""
    except OSError:
        return ""
