"""Frees a git that waits for ever because one of the files that it reads is a named pipe."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kthulu.config.project import repo_root
from kthulu.workspace.generated import SKIPPED_FOLDERS

SLOW_SECONDS = 0.5
_READ_BY_GIT = (
    *(".gitignore", ".gitattributes", ".gitmodules", ".mailmap"),
    *(".git/info/exclude", ".git/info/attributes"),
)
_known_pipes: set[str] = set()


@contextmanager
def unblocking(folder: Path) -> Iterator[None]:
    """Make the repository's named pipes read as empty files, if the block turns out slow."""
    done = threading.Event()
    threading.Thread(target=_watch, args=(folder, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(folder: Path, done: threading.Event) -> None:
    if done.wait(0.01 if _known_pipes else SLOW_SECONDS):
        return
    _release()
    for parent, folders, _ in os.walk(repo_root(folder)):
        if done.is_set():
            return
        folders[:] = [name for name in folders if name not in SKIPPED_FOLDERS]
        _known_pipes.update(filter(_is_pipe, (os.path.join(parent, name) for name in _READ_BY_GIT)))
        _release()
    while _known_pipes and not done.wait(0.01):
        _release()


def _release() -> None:
    for path in filter(_is_pipe, _known_pipes.copy()):
        with suppress(OSError):  # nobody is reading it now
            os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW))


def _is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.lstat(path).st_mode)
    except OSError:
        return False
