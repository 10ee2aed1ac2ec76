"""Git as Kthulu itself runs it: unconfined, so with nothing that starts a program.

Hooks, the file monitor and fetching are switched off. Filters cannot be, so no caller checks out
or stages a file, which is when they run.
"""

import os
import subprocess
from collections.abc import Iterable
from io import BytesIO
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


def blobs(folder: Path, ids: Iterable[str]) -> dict[str, bytes]:
    """Return the content of these objects, from one process. Empty ids are skipped."""
    wanted = list(dict.fromkeys(filter(None, ids)))
    stream, found = BytesIO(_ask_about(folder, wanted, "--batch")), {}
    for id in wanted:
        if not (length := stream.readline().split()[-1]).isdigit():
            raise GitError(f"{folder} lacks some of its history. Use a full clone.")
        found[id] = stream.read(int(length) + 1)[:-1]
    return found


def blob_sizes(folder: Path, ids: Iterable[str]) -> dict[str, int]:
    """Return the size of each of these objects that the repository has."""
    listed = map(str.split, _ask_about(folder, ids, "--batch-check").decode().splitlines())
    return {row[0]: int(row[-1]) for row in listed if row[-1].isdigit()}


def _ask_about(folder: Path, ids: Iterable[str], option: str) -> bytes:
    asked = "".join(f"{id}\n" for id in ids).encode()
    return run(folder, "--no-replace-objects", "cat-file", option, input=asked)
