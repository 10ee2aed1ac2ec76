"""Lists the files of a checkout that a worktree takes, and stores their content."""

import hashlib
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, groupby
from pathlib import Path

from kthulu.workspace import git
from kthulu.workspace.changes.ignored import CACHES, is_generated
from kthulu.workspace.changes.objects import DamagedError, Entry, Objects, unsaved
from kthulu.workspace.generated import holds_packages

MAX_FILE_BYTES = 100 << 20
MAX_IGNORED_BYTES = 1 << 20
MAX_PRELOADED_BYTES = 64 << 20
_LISTING = ("ls-files", "-z", "--others", "--exclude-standard")
_GENERATED_SUFFIXES = (".pyc", ".coverage", ".tsbuildinfo", ".o", ".DS_Store", ".swp")


class Contents(Objects):
    """An object store that keeps only what the starting commit lacks, since git has the rest."""

    def __init__(self, folder: Path, repository: Path, commit: str) -> None:
        super().__init__(folder)
        self._repository = repository
        listed = git.rows(repository, "ls-tree", "-r", "-z", commit)
        self._committed = {row.partition("\t")[0].split()[2] for row in listed}
        self._preloaded: dict[str, bytes] = {}
        self._held: dict[str, bytes] = {}
        self._room = 0

    def hold_in_memory(self) -> None:
        """Keep new content in memory while it fits. Only what a worktree began with must last."""
        self._room = MAX_PRELOADED_BYTES - sum(map(len, self._held.values()))

    def preload(self, ids: Iterable[str]) -> None:
        """Read the smallest of these from git at once, since `get` starts a process for each."""
        wanted = self._committed.intersection(ids)
        if wanted <= self._preloaded.keys():
            return
        with suppress(git.GitError):  # `get` says which one is damaged
            sizes = git.blob_sizes(self._repository, wanted)
            smallest = sorted(sizes, key=sizes.__getitem__)
            totals = zip(smallest, accumulate(map(sizes.__getitem__, smallest)), strict=True)
            chosen = [id for id, total in totals if total <= MAX_PRELOADED_BYTES]
            self._preloaded = git.blobs(self._repository, chosen)

    def put(self, data: bytes, kind: bytes = b"blob") -> str:
        whole = b"%s %d\0%s" % (kind, len(data), data)
        id = hashlib.sha1(whole, usedforsecurity=False).hexdigest()
        if id in self._committed or id in self._held:
            return id
        if len(data) >= self._room:
            return super().put(data, kind)
        self._held[id], self._room = data, self._room - len(data)
        return id

    def has(self, id: str) -> bool:
        return id in self._committed or id in self._held or super().has(id)

    def link(self, id: str) -> None:
        """Nothing here is stored as a link or in chunks, so the disk need not be asked."""

    def large_size(self, id: str) -> int:
        return 0

    def get(self, id: str) -> bytes:
        if id in self._held:
            return self._held[id]
        if id not in self._committed:
            return super().get(id)
        if id in self._preloaded:
            return self._preloaded[id]
        try:
            return git.run(self._repository, "--no-replace-objects", "cat-file", "blob", id)
        except git.GitError as error:
            raise DamagedError(str(error)) from None

    def look(self, path: str) -> Entry | None:
        folder, name = os.path.split(path)
        return self.survey(folder, [name])[name]

    def survey(self, top: str, names: Iterable[str]) -> dict[str, Entry | None]:
        """Describe these files. No link is followed, since this process is not sandboxed."""
        found: dict[str, Entry | None] = {}
        for parent, group in groupby(sorted(names), os.path.dirname):
            folder = os.path.join(top, parent) if parent else top
            direct = os.path.realpath(folder) == folder
            found |= {name: self._entry(f"{top}/{name}") if direct else None for name in group}
        return found

    def _entry(self, path: str) -> Entry | None:
        try:
            status = os.lstat(path)
        except OSError:
            return None
        if stat.S_ISLNK(status.st_mode):
            return Entry(status.st_mode, self.put(os.fsencode(os.readlink(path))))
        if stat.S_ISDIR(status.st_mode):
            return Entry(status.st_mode)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            return unsaved(status.st_size + status.st_mtime_ns)
        with open(path, "rb", 0) as file:
            return Entry(status.st_mode, self.put(file.readall()))


def ignored_in(top: Path, options: Collection[str] = ()) -> list[str]:
    """Return ignored files, and ignored folders with a trailing slash and without their files."""
    rows = git.rows(top, *options, *_LISTING, "--ignored", "--directory")
    # Git goes into a folder that ignores itself, as caches and virtual environments do.
    own = {row.removesuffix(".gitignore") for row in rows if row.endswith("/.gitignore")}
    whole = tuple(own.intersection(rows))
    return [row for row in rows if row in whole or not row.startswith(whole)]


def package_folders(top: Path) -> tuple[str, ...]:
    """Return a checkout's ignored virtual environments and `node_modules`."""
    folders = (name[:-1] for name in ignored_in(top) if name.endswith("/"))
    return tuple(name for name in folders if holds_packages(top / name))


def ignored_files_in(top: Path, options: Collection[str]) -> Iterator[str]:
    """Yield every ignored file, apart from packages, caches and compilers' output."""
    waiting = [name.removesuffix("/") for name in ignored_in(top, options)]
    while waiting:
        path = os.fsencode(top / (name := waiting.pop()))
        if os.path.islink(path):
            continue
        if os.path.isfile(path) and not name.endswith(_GENERATED_SUFFIXES):
            yield name
        elif os.path.isdir(path) and not (os.path.basename(path) in CACHES or is_generated(path)):
            waiting += (f"{name}/{each}" for each in os.listdir(top / name))


def names_in(
    top: Path, options: Collection[str] = (), large: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """Return what git tracks or would, and ignored files such as `.env` outside ignored folders.

    `large` chooses among the ignored ones that are not small. A repository inside it is one name.
    """
    ignored = [
        name
        for name in ignored_in(top, options)
        if not name.endswith(("/", ".log", *_GENERATED_SUFFIXES))
        and (os.lstat(top / name).st_size <= MAX_IGNORED_BYTES or large(name))
    ]
    names = (*git.rows(top, *options, *_LISTING, "--cached"), *ignored)
    return sorted({name.removesuffix("/") for name in names})
