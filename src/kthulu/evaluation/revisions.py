"""Reads commits and their files from git's objects.

`git archive` would not do: it runs the repository's filters, and obeys `export-ignore`, which often
names the tests.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from kthulu.evaluation.checkout import MAX_BYTES, MAX_FILES
from kthulu.evaluation.task import is_inside
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import size
from kthulu.workspace import git
from kthulu.workspace.copies.files import write_inside

_REGULAR, _EXECUTABLE, _LINK = "100644", "100755", "120000"
_ABSENT = "000000"


class Change(NamedTuple):
    path: str
    old: str
    """This is the id of the file's content, or empty if there is no file."""
    new: str


class LogEntry(NamedTuple):
    id: str
    parent: str
    message: str
    """It has no trailers, such as Signed-off-by."""
    changes: tuple[Change, ...]
    """Links and submodules are left out."""


def head(folder: Path) -> str:
    if found := git.answer(folder, "rev-parse", "--verify", "HEAD"):
        return found
    raise UsageError(f"{folder} has no git history. Run this in a repository with commits.")


def log(folder: Path, count: int) -> Iterator[LogEntry]:
    """Yields the latest commits that touch a folder, children before parents, without merges."""
    listed = git.line(
        folder, "rev-list", "--no-merges", "--date-order", f"-{count}", "HEAD", "--", "."
    )
    for id in listed.split():
        form = "--format=%P%x00%B%x00%(trailers)%x00"
        options = (
            "--root",
            "--always",
            "-r",
            "-z",
            "--no-renames",
            "--relative",
            "--encoding=UTF-8",
        )
        said = git.run(folder, "diff-tree", *options, form, id).split(b"\0")
        parent, message, trailers = (each.decode(errors="replace").strip() for each in said[:3])
        rows = [os.fsdecode(each) for each in said[3:] if each]
        changes = map(_change, rows[::2], rows[1::2])
        message = message.removesuffix(trailers).strip()
        yield LogEntry(id, parent, message, tuple(filter(None, changes)))


def exists(folder: Path, commit: str) -> bool:
    return git.answer(folder, "cat-file", "-t", commit) == "commit"


def export(folder: Path, commit: str, target: Path, is_wanted: Callable[[str], bool]) -> None:
    """Writes a folder's files as they were at a commit."""
    rows = (row.split("\t", 1) for row in git.rows(folder, "ls-tree", "-rlz", commit))
    listed = ((name, *about.split()) for about, name in rows if _is_safe(name) and is_wanted(name))
    files = [(name, mode, id, length) for name, mode, kind, id, length in listed if kind == "blob"]
    total = sum(int(length) for *_, length in files if length.isdigit())
    if len(files) > MAX_FILES or total > MAX_BYTES:
        raise UsageError(
            f"{folder} has {len(files):,} files of {size(total)}, and every task copies them. "
            f"Run this in a part of up to {MAX_FILES:,} files and {size(MAX_BYTES)}."
        )
    data = git.blobs(folder, [id for _, _, id, _ in files])
    for name, mode, id, _ in files:
        write_inside(target, path := target / name, data[id])
        if mode == _LINK:
            path.unlink()
            path.symlink_to(os.fsdecode(data[id]))
        elif mode == _EXECUTABLE:
            path.chmod(0o755)


def _change(about: str, path: str) -> Change | None:
    old_mode, new_mode, old, new, _ = about.strip().removeprefix(":").split()
    if old == new or {old_mode, new_mode} - {_REGULAR, _EXECUTABLE, _ABSENT} or not _is_safe(path):
        return None
    return Change(path, old * (old_mode != _ABSENT), new * (new_mode != _ABSENT))


def _is_safe(name: str) -> bool:
    """A stranger's repository can hold paths that git itself refuses to check out."""
    return is_inside(name) and not re.search(r"(?i)(^|/)\.git(/|$)", name)
