"""Decides what a copy holds before anything is copied, so that a huge project is refused at once.

Source files, which git tracks or would, are always copied. Ignored files are copied too, the
shallowest first, up to an allowance. The rest of them, and installed packages, are linked to the
original, which the sandbox keeps read-only. Without a sandbox nothing is linked.
"""

import os
import stat
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import size
from kthulu.runtime import folders
from kthulu.workspace.copies.files import open_regular
from kthulu.workspace.generated import CACHE_FOLDERS, holds_packages
from kthulu.workspace.listing import unignored_names

MAX_FILES, MAX_BYTES = 200_000, 4 << 30
IGNORED_FILES_ALLOWANCE, IGNORED_BYTES_ALLOWANCE = 5000, 256 << 20
MAX_IGNORED_FILE_BYTES = 32 << 20


class CopyError(KthuluError):
    """No copy can be made. The text is a lower-case clause that says why."""


class Plan:
    """Lists absolute paths of the original by what is done with each."""

    def __init__(
        self, tops: Sequence[Path], roots: Sequence[Path], left_out: Collection[Path], *, link: bool
    ) -> None:
        self.folders: list[str] = []
        self.sources: list[str] = []
        self.ignored: list[str] = []
        self.symlinks: list[str] = []
        """The original's own symbolic links."""
        self.linked: list[str] = []
        self.packages: list[str] = []
        self.repositories: list[str] = []
        self.borrowed: set[str] = set()
        """The outermost ignored paths that hold something linked or packages."""
        self.bytes = 0
        self._left_out, self._may_link = set(map(str, left_out)), link
        self._files_left, self._bytes_left = IGNORED_FILES_ALLOWANCE, IGNORED_BYTES_ALLOWANCE
        self._above_roots = {str(folder) for root in roots for folder in (root, *root.parents)}
        self._names: set[str] = set()
        self._parents: set[str] = set()
        for folder in dict.fromkeys((*tops, *roots)):
            self._list_sources(str(folder))
        ignored = deque((e, e.path) for top in tops for e in self._add_sources(str(top)))
        while ignored:
            entry, outermost = ignored.popleft()
            with suppress(FileNotFoundError):
                ignored += ((each, outermost) for each in self._add_ignored(entry, outermost))

    def _list_sources(self, folder: str) -> None:
        self._add_parents(folder)
        for name in unignored_names(Path(folder)):
            self._names.add(path := os.path.join(folder, name))
            self._add_parents(os.path.dirname(path))
            self._check_limits(len(self._names))

    def _add_parents(self, folder: str) -> None:
        while folder not in self._parents:
            self._parents.add(folder)
            folder = os.path.dirname(folder)

    def _add_sources(self, top: str) -> list[os.DirEntry[str]]:
        """Add the source files under a folder, and return the ignored entries beside them."""
        ignored, waiting = [], [top]
        while waiting:
            self.folders.append(folder := waiting.pop())
            for entry in self._entries(folder):
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_folder and entry.path in self._names:  # a nested repository
                    self._list_sources(entry.path)
                if is_folder and self._holds_sources(entry.path):
                    waiting.append(entry.path)
                elif entry.is_file(follow_symlinks=False) and entry.path in self._names:
                    with suppress(FileNotFoundError):
                        self._add_file(self.sources, entry)
                else:
                    ignored.append(entry)
        return ignored

    def _holds_sources(self, folder: str) -> bool:
        return folder in self._above_roots or (
            folder in self._parents and not holds_packages(folder)
        )

    def _add_ignored(self, entry: os.DirEntry[str], outermost: str) -> list[os.DirEntry[str]]:
        """Add one entry, and return those inside it that are still to be added."""
        status = entry.stat(follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            self.symlinks.append(entry.path)
        elif stat.S_ISREG(status.st_mode) and not entry.name.endswith("-shm"):  # SQLite remakes it
            fits = status.st_size <= min(self._bytes_left, MAX_IGNORED_FILE_BYTES)
            if fits or not self._may_link or _is_database(entry.path):
                self._bytes_left -= status.st_size if fits else 0
                self._add_file(self.ignored, entry)
            else:
                self.linked.append(entry.path)
                self.borrowed.add(outermost)
        elif stat.S_ISDIR(status.st_mode) and not _is_cache(entry):
            return self._add_ignored_folder(entry.path, outermost)
        return []

    def _add_ignored_folder(self, folder: str, outermost: str) -> list[os.DirEntry[str]]:
        if self._may_link and holds_packages(folder):
            self.packages.append(folder)
        elif len(entries := self._entries(folder)) <= self._files_left or not self._may_link:
            self._files_left -= len(entries)
            self.folders.append(folder)
            return entries
        else:
            self.linked.append(folder)
        self.borrowed.add(outermost)
        return []

    def _add_file(self, files: list[str], entry: os.DirEntry[str]) -> None:
        self.bytes += entry.stat(follow_symlinks=False).st_size
        files.append(entry.path)
        self._check_limits(len(self.sources) + len(self.ignored))

    def _check_limits(self, files: int) -> None:
        if files > MAX_FILES or self.bytes > MAX_BYTES:
            limit = f"{MAX_FILES:,} files" if files > MAX_FILES else size(MAX_BYTES)
            counted = "" if self._may_link else ", since without a sandbox packages are copied too"
            raise CopyError(f"the project has over {limit} to copy{counted}")

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        entries = list(folders.entries(folder))
        if any(entry.name == ".git" for entry in entries):
            self.repositories.append(folder)
        return [e for e in entries if e.name != ".git" and e.path not in self._left_out]


def _is_cache(folder: os.DirEntry[str]) -> bool:
    """Return whether its tool rebuilds it, as Cargo does `target`. uv tags its environments too."""
    tagged = os.path.exists(f"{folder.path}/CACHEDIR.TAG") and not holds_packages(folder)
    return tagged or folder.name in CACHE_FOLDERS


def _is_database(path: str) -> bool:
    """Return whether it is part of an SQLite database, which even a reader would lock."""
    with suppress(OSError), open_regular(path) as file:
        return path.endswith(("-wal", "-journal")) or file.read(16) == b"SQLite format 3\0"
    return False
