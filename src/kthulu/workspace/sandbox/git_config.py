"""Records a branch's upstream for git, which cannot write its config from inside the sandbox."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kthulu.workspace import git
from kthulu.workspace.protected import git_folders

_NAME = r"\w[\w./+@-]*"
_TRACKING = rf"(?i)branch '({_NAME})' set up to track '({_NAME})'"
_DELETED = rf"Deleted branch ({_NAME}) "
_RENAMED = "(?i)Branch is renamed"


def is_about_a_branch(output: str) -> bool:
    return any(re.search(each, output) for each in (_TRACKING, _DELETED, _RENAMED))


def finish(top: Path, command: str, output: str) -> bool:
    """Make the change to a branch's config that git reports, and return whether one was made.

    A command can print anything, so only branches and remotes that exist are believed.
    """
    for folder in git_folders(top)[-1:]:
        # In place: replacing the file would lift its read-only mount in running jobs.
        with (
            suppress(OSError, git.GitError),
            tempfile.TemporaryDirectory() as scratch,
            open(os.open(folder / "config", os.O_RDWR | os.O_NOFOLLOW), "r+b") as config,
        ):
            (copy := Path(scratch, "config")).write_bytes(before := config.read())
            for change in _changes(top, folder, command, output):
                git.answer(top, "config", "--file", str(copy), *change)
            if (after := copy.read_bytes()) != before:
                config.seek(0)
                config.write(after)
                config.truncate()
                return True
    return False


def _changes(top: Path, folder: Path, command: str, output: str) -> Iterator[tuple[str, ...]]:
    branches = git.line(top, "for-each-ref", "--format=%(refname:strip=2)", "refs/heads").split()
    for name, upstream in re.findall(_TRACKING, output):
        remote, _, merged = upstream.partition("/")
        if upstream in branches:
            remote, merged = ".", upstream
        if name in branches and remote in (".", *git.line(top, "remote").split()):
            yield f"branch.{name}.remote", remote
            yield f"branch.{name}.merge", f"refs/heads/{merged}"
    for name in set(re.findall(_DELETED, output)).difference(branches):
        yield "--remove-section", f"branch.{name}"
    for new in set(command.split()) & set(branches) if re.search(_RENAMED, output) else ():
        log = folder / "logs/refs/heads" / new  # only it has the old name
        text = log.read_text("utf-8", "replace") if log.is_file() else ""
        for old in set(re.findall(rf"renamed refs/heads/({_NAME}) to", text)[-1:]) - set(branches):
            yield "--rename-section", f"branch.{old}", f"branch.{new}"
