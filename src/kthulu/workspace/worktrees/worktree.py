"""Creates, finds and removes worktrees. Everything here blocks."""

import filecmp
import json
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kthulu.config.home import home, private_folder, write_private
from kthulu.config.project import repo_root
from kthulu.config.project_state import project_state
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line
from kthulu.runtime import locks
from kthulu.runtime.folders import remove_tree
from kthulu.workspace import git
from kthulu.workspace.changes.location import location
from kthulu.workspace.changes.objects import Entry
from kthulu.workspace.copies.files import copy_files
from kthulu.workspace.copies.packages import link_packages
from kthulu.workspace.copies.relocation import Relocation
from kthulu.workspace.worktrees.contents import (
    Contents,
    ignored_files_in,
    names_in,
    package_folders,
)

FORMAT = 1
_NAME = r"[a-z0-9][a-z0-9_-]{0,63}"
_REGISTERING = threading.Lock()  # git trips over another worktree that is half registered


class WorktreeRecord(Struct, frozen=True):
    repository: str
    """The top of the user's own checkout."""
    folder: str
    """The project's folder, relative to `repository`."""
    commit: str
    branch: str
    git_dir: str
    created: float
    format: int = FORMAT
    lent: tuple[str, ...] = ()
    """These folders of installed packages are linked from the checkout."""
    session: str = ""
    """The session for whose sub-agent the worktree was made."""


class Worktree:
    def __init__(self, name: str, record: WorktreeRecord) -> None:
        self.name, self.record = name, record
        self.top, self._state = _folders(name)
        self.root = self.top / record.folder
        self._lock: int | None = None

    @cached_property
    def contents(self) -> Contents:
        return Contents(self._state / "objects", Path(self.record.repository), self.record.commit)

    @cached_property
    def base(self) -> dict[str, Entry]:
        """Return the worktree's files as they were when it was made."""
        try:
            rows = json.loads((self._state / "base.json").read_bytes())
            return msgspec.convert(rows, dict[str, Entry])
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise KthuluError(
                f"The record of worktree {self.name} is damaged ({error}). "
                f"Its files are in {self.top}; copy what you need."
            ) from None

    @property
    def in_use(self) -> bool:
        return self._lock is None and locks.is_held(self._state / "lock")

    def claim(self) -> None:
        """Lock the worktree, so that nobody else works in it, applies it or removes it."""
        if self._lock is None:
            self._lock = locks.take(self._state / "lock")
        if self._lock is None:
            raise UsageError(f"Worktree {self.name} is in use. End its session or agent first.")

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def names(self, checkout: Path) -> list[str]:
        """Return the files to compare, without large ignored files that the checkout has too."""
        names = names_in(self.top, self._options, lambda name: not os.path.lexists(checkout / name))
        with suppress(FileNotFoundError):
            names += filter(None, os.fsdecode((self._state / "written").read_bytes()).split("\0"))
        return names

    def outputs(self, checkout: Path) -> list[str]:
        """Return up to 5 ignored files that the checkout lacks and applying would leave behind."""
        applied = {*self.base, *self.names(checkout)}

        def is_only_here(name: str) -> bool:
            twin = checkout / name
            return not (twin.is_file() and filecmp.cmp(self.top / name, twin, shallow=False))

        rest = (name for name in ignored_files_in(self.top, self._options) if name not in applied)
        return sorted(islice(filter(is_only_here, rest), 5))

    def note_written(self, path: Path) -> None:
        """Record that a file tool wrote a path, which is then applied even if git ignores it."""
        is_linked = any(path.is_relative_to(self.top / name) for name in self.record.lent)
        if path.is_relative_to(self.top) and path != self.top and not is_linked:
            with (self._state / "written").open("ab") as file:
                file.write(os.fsencode(path.relative_to(self.top)) + b"\0")

    def commits(self) -> int:
        """Return how many commits the worktree has that the user's branch lacks."""
        repository, record = Path(self.record.repository), self.record
        own = git.line(self.top, *self._options, "rev-parse", "HEAD")
        tips = ("--ignore-missing", own, f"refs/heads/{record.branch}")
        bounds = ("--not", record.commit, "HEAD")
        return int(git.line(repository, "rev-list", "--count", *tips, *bounds))

    def remove(self) -> str:
        """Remove the worktree, and return the branches that are kept for their commits."""
        repository, branch, kept = Path(self.record.repository), self.record.branch, ""
        with _REGISTERING:
            if os.path.isdir(self.record.git_dir):
                kept = self._keep_commits(repository, branch)
                remove_tree(self.record.git_dir)
                with suppress(OSError):
                    os.rmdir(os.path.dirname(self.record.git_dir))
        for folder in (self.top, project_state(self.root), location(self.root), self._state):
            remove_tree(folder)
        with suppress(OSError):
            location(self.root).with_suffix(".lock").unlink()
        self.release()
        return kept

    def _keep_commits(self, repository: Path, branch: str) -> str:
        def unmerged(ref: str) -> bool:
            bounds = ("--not", self.record.commit, "HEAD")
            return bool(git.line(repository, "rev-list", "-1", "--ignore-missing", ref, *bounds))

        own = (f"--git-dir={self.record.git_dir}",)
        tip = git.answer(repository, *own, "rev-parse", "-q", "--verify", "HEAD")
        on = git.answer(repository, *own, "symbolic-ref", "-q", "--short", "HEAD")
        kept = [branch] if unmerged(f"refs/heads/{branch}") else []
        if tip and on != branch and unmerged(tip):
            kept.append(on or f"{branch}-{tip[:7]}")
            if not on:
                git.run(repository, "update-ref", f"refs/heads/{kept[-1]}", tip)
        if branch not in kept and git.answer(repository, "branch", "--show-current") != branch:
            git.answer(repository, "update-ref", "-d", f"refs/heads/{branch}")
        return ", ".join(kept)

    @property
    def _options(self) -> tuple[str, str]:
        """Return git's options from the record, since a command may have changed `.git`."""
        return f"--git-dir={self.record.git_dir}", f"--work-tree={self.top}"


def new_name(label: str) -> str:
    word = re.sub(r"[^a-z0-9]+", "-", label.lower())[:30].strip("-")
    return f"{word or 'work'}-{os.urandom(2).hex()}"


def head(top: Path) -> str:
    """Return the commit that a worktree would start from."""
    if not os.path.exists(top / ".git"):
        raise UsageError(
            f"A worktree needs a git repository, and {top} is not in one. "
            "Run `git init` and commit, or work without a worktree."
        )
    git.run(top, "rev-parse", "--git-dir")  # for git's own word on a broken or foreign repository
    if not (commit := git.answer(top, "rev-parse", "-q", "--verify", "HEAD^{commit}")):
        raise UsageError(f"A worktree starts from a commit, and {top} has none yet. Make one.")
    return commit


def create(
    name: str,
    source: Path,
    origin: Path,
    withheld: Callable[[str], bool],
    session: str = "",
    *,
    starting: Callable[[int], object] = lambda count: None,
) -> Worktree:
    """Create and claim a copy of the checkout that holds `source`, with uncommitted work.

    `origin` is the user's own project folder: not `source`, where that is itself in a worktree.
    `starting` is told how many files are about to be copied.
    """
    checkout = repo_root(source)
    commit, (top, state) = head(checkout), _folders(name)
    if top.is_relative_to(checkout) and not git.answer(checkout, "check-ignore", str(top.parent)):
        raise UsageError(f"KTHULU_HOME is inside {checkout}. For a worktree, move it or ignore it.")
    private_folder(top.parent)
    packages = package_folders(checkout)
    branch = f"kthulu/{name}"
    if git.answer(checkout, "rev-parse", "-q", "--verify", f"refs/heads/{branch}"):
        branch += f"-{os.urandom(2).hex()}"
    with _REGISTERING:  # -f, since one of this name may have been deleted by hand
        git.run(checkout, "worktree", "add", "-f", "--no-checkout", "-b", branch, str(top), commit)
    git_dir = git.line(top, "rev-parse", "--absolute-git-dir")
    repository, folder = repo_root(origin), source.relative_to(checkout)
    record = WorktreeRecord(str(repository), str(folder), commit, branch, git_dir, time.time())
    made = Worktree(name, replace(record, lent=packages, session=session))
    try:
        private_folder(state)
        made.claim()
        git.run(top, "read-tree", commit)
        tracked = set(git.rows(checkout, "ls-files", "-z"))
        names = [n for n in names_in(checkout) if n in tracked or not withheld(f"{checkout}/{n}")]
        starting(len(names))
        copied = list(copy_files(checkout, top, names))  # git would run filters on a checkout
        for each in tracked.difference(copied):
            if (checkout / each).is_dir() and (checkout / each).resolve() == checkout / each:
                (top / each).mkdir(parents=True, exist_ok=True)  # a submodule stays empty
        for each in packages:
            with suppress(PermissionError):  # such as what a container installed as root
                link_packages(checkout / each, top / each, Relocation({checkout: top}), withheld)
        made.root.mkdir(parents=True, exist_ok=True)
        base = made.contents.survey(str(top), copied)
        write_private(state / "base.json", json.dumps(base).encode())
        fields = msgspec.to_builtins(made.record)
        write_private(state / "worktree.json", json.dumps(fields).encode())
    except BaseException as error:
        made.remove()
        if isinstance(error, OSError):
            raise KthuluError(
                f"Cannot make a worktree in {top.parent}: {error}. Free some space, or fix that."
            ) from None
        raise
    return made


def find(name: str, origin: Path) -> Worktree | None:
    found = _load(name)
    return found if found and found.record.repository == str(repo_root(origin)) else None


def _load(name: str) -> Worktree | None:
    top, state = _folders(name)
    try:
        record = msgspec.convert(json.loads((state / "worktree.json").read_bytes()), WorktreeRecord)
    except (OSError, ValueError, msgspec.ValidationError):
        return None
    if record.format > FORMAT:
        raise KthuluError(f"Worktree {name} was made by a newer Kthulu. Upgrade to open it.")
    # One that was deleted by hand must not pass for the deletion of every file.
    return Worktree(name, record) if os.path.exists(top / ".git") else None


def list_worktrees(origin: Path) -> list[Worktree]:
    """Return the worktrees of the repository that holds this folder, the oldest first."""
    repository = str(repo_root(origin))
    return [each for each in _all() if each.record.repository == repository]


def orphaned_worktrees() -> list[Worktree]:
    """Return the worktrees whose repository has been moved or deleted."""
    return [each for each in _all() if not os.path.exists(f"{each.record.repository}/.git")]


def _all() -> list[Worktree]:
    names = (state.stem for state in (home() / "worktrees").glob("*.state"))
    found = filter(None, (_load(name) for name in names if re.fullmatch(_NAME, name)))
    return sorted(found, key=lambda each: each.record.created)


def _folders(name: str) -> tuple[Path, Path]:
    if not re.fullmatch(_NAME, name):
        raise UsageError(
            f"{one_line(name, 40)!r} cannot name a worktree. Use a-z, digits, - and _."
        )
    folder = home().resolve() / "worktrees"
    return folder / name, folder / f"{name}.state"
