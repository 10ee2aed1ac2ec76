"""Git as Kthulu itself runs it: unconfined, so with nothing that starts a program.

Hooks, the file monitor and fetching are switched off. Filters cannot be, so no caller checks out
or stages a file, which is when they run.
"""

import os
import subprocess
from pathlib import Path

from kthulu.protocol.errors import KthuluError
from kthulu.runtime.programs import program
from kthulu.workspace import git_fifos

_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "submodule.recurse=false")
_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
"""These are set when one of git's hooks starts Kthulu."""


class GitError(KthuluError):
    pass


def run(
    folder: Path, *arguments: str, seconds: float = 300, index: str = "", input: bytes = b""
) -> bytes:
    """`index` names a file to use in place of the repository's index."""
    if (git := program("git")) is None:
        raise GitError("This needs git, which is not installed. Install it.")
    env = {name: value for name, value in os.environ.items() if name not in _ELSEWHERE}
    env |= {"GIT_INDEX_FILE": index} if index else {}
    env["GIT_ALLOW_PROTOCOL"] = "none"  # a partial clone would fetch
    command = [git, *(word for each in _SETTINGS for word in ("-c", each)), *arguments]
    try:
        with git_fifos.unblocking(folder):
            done = subprocess.run(
                command, cwd=folder, env=env, input=input, capture_output=True, timeout=seconds
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git could not run in {folder}: {error}") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git failed in {folder}: {said or done.returncode}")
    return done.stdout


def line(folder: Path, *arguments: str) -> str:
    return os.fsdecode(run(folder, *arguments)).removesuffix("\n")


def answer(folder: Path, *arguments: str) -> str:
    """Return git's one line of output, or an empty string if git fails."""
    try:
        return line(folder, *arguments)
    except GitError:
        return ""


def rows(folder: Path, *arguments: str, seconds: float = 300) -> list[str]:
    """Return the NUL-separated output of a command that was given `-z`."""
    return list(filter(None, os.fsdecode(run(folder, *arguments, seconds=seconds)).split("\0")))


def rows_if_any(folder: Path, *arguments: str) -> list[str]:
    """Return the rows, or none without git, a repository or an answer within a minute."""
    try:
        return rows(folder, *arguments, seconds=60)
    except GitError:
        return []
