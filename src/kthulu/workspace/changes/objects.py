"""Reads and writes git's loose objects in this process.

Running git on a project would apply its line-ending rules and filters, skip nested repositories
and empty folders, round modes, and cost several processes a step. So only its format is used.

Two kinds of copy are not git's. A large file is a list of chunks in `chunked/`, so that its
versions share what they have in common. A file too large to copy is a hard link in `linked/`.
"""

import hashlib
import os
import stat
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kthulu.protocol.errors import KthuluError

UNSAVED = 0o160000
"""This mode marks what was there but not saved. Git reads it as a submodule, with no object."""
VCS_FOLDERS = frozenset((b".git", b".hg", b".svn", b".jj"))
"""These folders are saved like any other, but compared as a whole."""
CHUNK = 256 << 10
LARGE_LINK_BYTES = 512 << 10
_LINK_FOLDERS = ("linked-small", "linked")
"""Small links stay until a sweep. Large ones hold much space, so they go with the session."""
_MAX_COMPRESSED_BYTES = 8 << 20  # mostly media and archives, which take long and do not shrink


class Entry(NamedTuple):
    """Describes what is at a path. `mode` is the whole `st_mode`, which git would round."""

    mode: int
    id: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


class Change(NamedTuple):
    """Describes a path before and after a change. None means that nothing is there.

    A folder has no id here, since its files are listed too. A version control folder is the
    exception: it is one change, with the ids of both trees.
    """

    path: str
    before: Entry | None
    after: Entry | None
    in_place: bool = False
    """A file tool wrote into the file, so its other hard links changed with it."""

    @property
    def is_saved(self) -> bool:
        return not any(side and side.mode == UNSAVED for side in (self.before, self.after))

    @property
    def is_folder(self) -> bool:
        return all(side is None or side.is_folder for side in (self.before, self.after))

    @property
    def is_vcs(self) -> bool:
        return any(side and side.is_folder and side.id for side in (self.before, self.after))


def net_changes(changes: list[Change]) -> list[Change]:
    """Joins each run of changes to a path that nobody else came between into one change."""
    by_path: dict[str, list[Change]] = {}
    for change in changes:
        run = by_path.setdefault(change.path, [])
        if run and run[-1].after == change.before:
            last = run.pop()
            in_place = last.in_place and change.in_place
            change = Change(change.path, last.before, change.after, in_place)
        if change.before != change.after:
            run.append(change)
    return [change for path in sorted(by_path) for change in by_path[path]]


class DamagedError(KthuluError):
    """An object is missing or is not what its id says."""


def unsaved(stamp: int = 0) -> Entry:
    """Returns the entry for something unsaved. `stamp` lets a later snapshot see a change."""
    return Entry(UNSAVED, hashlib.sha1(b"%d" % stamp, usedforsecurity=False).hexdigest())


def link_id(status: os.stat_result) -> str:
    """Returns the id of a hard link to this file, which any write to the file changes."""
    signs = b"link %d %d %d" % (status.st_ino, status.st_size, status.st_mtime_ns)
    return hashlib.sha1(signs, usedforsecurity=False).hexdigest()


class Objects:
    def __init__(self, folder: Path, git_folders: Collection[str] = ()) -> None:
        """`git_folders` count as version control folders, whatever their names."""
        self._folder, self._git_folders = str(folder), git_folders

    def put(self, data: bytes, kind: bytes = b"blob") -> str:
        return self._put(data, kind, compress=len(data) < _MAX_COMPRESSED_BYTES)

    def put_chunks(self, file: BinaryIO, size: int) -> str | None:
        """Saves the first `size` bytes under their blob id. None if the file has become shorter."""
        whole, rows = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False), [str(size)]
        for start in range(0, size, CHUNK):
            wanted = min(CHUNK, size - start)
            if len(data := file.read(wanted)) < wanted:
                return None
            whole.update(data)
            rows.append(self._put(data, b"blob", compress=size < _MAX_COMPRESSED_BYTES))
        _write(f"{self._folder}/chunked/{whole.hexdigest()}", "\n".join(rows).encode())
        return whole.hexdigest()

    def put_link(self, path: str | bytes, status: os.stat_result) -> str | None:
        """Saves a file as a hard link. Returns None where none can be made, as across mounts."""
        id = link_id(status)
        folder = f"{self._folder}/{_LINK_FOLDERS[status.st_size > LARGE_LINK_BYTES]}"
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        with suppress(OSError):
            os.link(path, f"{folder}/{id}", follow_symlinks=False)
        return id if self.link(id) else None

    def link(self, id: str) -> str | None:
        """Returns the path of the hard link with this id, unless its file was written to since."""
        for folder in _LINK_FOLDERS:
            with suppress(OSError):
                status = os.lstat(path := f"{self._folder}/{folder}/{id}")
                return path if link_id(status) == id else None
        return None

    def relink(self, id: str, *, written_before: float) -> str | None:
        """Gives a new id to a link whose file was written to after linking and before this time."""
        for folder in _LINK_FOLDERS:
            with suppress(OSError):
                status = os.lstat(path := f"{self._folder}/{folder}/{id}")
                if link_id(status) != id and status.st_mtime < written_before:
                    return self.put_link(path, status)
        return None

    def large_links(self) -> list[Path]:
        return list(Path(self._folder, "linked").glob("*"))

    def has(self, id: str) -> bool:
        return os.path.exists(self._path(id)) or self.is_large(id)

    def is_large(self, id: str, over: int = 0) -> bool:
        """Returns whether an object is stored in chunks or as a link, and exceeds `over` bytes."""
        return self.large_size(id) > over

    def large_size(self, id: str) -> int:
        """Returns the size of an object that is stored in chunks or as a link, and otherwise 0."""
        link = self.link(id)
        return os.lstat(link).st_size if link else self._chunks(id)[0]

    def get(self, id: str) -> bytes:
        with suppress(FileNotFoundError, zlib.error), open(self._path(id), "rb") as file:
            whole = zlib.decompress(file.read())
            if hashlib.sha1(whole, usedforsecurity=False).hexdigest() == id:
                return whole[whole.index(b"\0") + 1 :]
        if self.is_large(id):
            return b"".join(self.read(id))
        raise self._damaged(id)

    def read(self, id: str) -> Iterator[bytes]:
        """Yields an object's content in pieces. Damage may be raised after the last piece."""
        size, chunks = self._chunks(id)
        if chunks:
            whole = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
            for data in map(self.get, chunks):
                whole.update(data)
                yield data
            if whole.hexdigest() != id:
                raise self._damaged(id)
        elif link := self.link(id):
            with open(link, "rb") as file:
                yield from iter(lambda: file.read(CHUNK), b"")
        else:
            yield self.get(id)

    def put_tree(self, entries: Mapping[bytes, Entry]) -> str:
        order = sorted(entries, key=lambda name: name + b"/" if entries[name].is_folder else name)
        rows = (b"%o %s\0%s" % (entries[n].mode, n, bytes.fromhex(entries[n].id)) for n in order)
        return self.put(b"".join(rows), b"tree")

    def tree(self, id: str) -> dict[bytes, Entry]:
        data, at = self.get(id) if id else b"", 0
        entries = {}
        while at < len(data):
            end = data.index(b"\0", at)
            mode, _, name = data[at:end].partition(b" ")
            at = end + 21
            entries[name] = Entry(int(mode, 8), data[end + 1 : at].hex())
        return entries

    def changes(self, path: str, before: Entry | None, after: Entry | None) -> Iterator[Change]:
        """Yields the changes between two entries, reading only the folders that differ."""
        whole = Change(path, before, after)
        if before == after:
            return
        named = os.fsencode(os.path.basename(path)) in VCS_FOLDERS or path in self._git_folders
        if named and whole.is_vcs and whole.is_saved:
            yield whole
        else:
            yield from self.changes_inside(path, before, after)

    def changes_inside(
        self, path: str, before: Entry | None, after: Entry | None
    ) -> Iterator[Change]:
        """Yields the changes file by file, even if `path` is a version control folder."""
        sides = [Entry(e.mode) if e and e.is_folder else e for e in (before, after)]
        change = Change(path, sides[0], sides[1])
        if change.before != change.after:
            yield change
        if change.is_saved:
            old, new = (self.tree(e.id if e and e.is_folder else "") for e in (before, after))
            for name in sorted({name for name, _ in old.items() ^ new.items()}):
                inner = os.path.join(path, os.fsdecode(name))
                yield from self.changes(inner, old.get(name), new.get(name))

    def reachable(self, needed: Iterable[Entry]) -> set[str]:
        """Returns the ids of these entries, and of everything in the folders among them."""
        waiting, marked = list(needed), set[str]()
        while waiting:
            entry = waiting.pop()
            if entry.is_folder and entry.id not in marked:
                with suppress(DamagedError):
                    waiting += self.tree(entry.id).values()
            marked.add(entry.id)
        return marked

    def sweep(self, needed: Iterable[Entry]) -> set[str]:
        """Deletes every copy that these entries do not lead to. Returns the ids that stay."""
        marked = self.reachable(needed)
        for path in Path(self._folder, "chunked").glob("*"):
            if path.name in marked:
                marked.update(self._chunks(path.name)[1])
            else:
                path.unlink()
        for path in Path(self._folder, "linked-small").glob("*"):
            if path.name not in marked:
                path.unlink()
        for prefix in (name for name in os.listdir(self._folder) if len(name) == 2):
            for rest in os.listdir(f"{self._folder}/{prefix}"):
                if prefix + rest not in marked:
                    os.unlink(f"{self._folder}/{prefix}/{rest}")
        return marked

    def _put(self, data: bytes, kind: bytes, *, compress: bool) -> str:
        whole = b"%s %d\0%s" % (kind, len(data), data)
        id = hashlib.sha1(whole, usedforsecurity=False).hexdigest()
        path = self._path(id)
        with suppress(FileNotFoundError):
            if os.stat(path).st_size:  # a power cut can leave an empty one
                return id
        _write(path, zlib.compress(whole, int(compress)))
        return id

    def _chunks(self, id: str) -> tuple[int, list[str]]:
        """Returns an object's size and chunk ids, or 0 and none if it is not chunked."""
        with suppress(OSError, ValueError), open(f"{self._folder}/chunked/{id}") as file:
            size, *chunks = file.read().split()
            return int(size), chunks
        return 0, []

    def _damaged(self, id: str) -> DamagedError:
        return DamagedError(
            f"The saved copy {self._path(id)} is missing or damaged. "
            f"Remove {os.path.dirname(self._folder)} to start this project's checkpoints afresh."
        )

    def _path(self, id: str) -> str:
        return f"{self._folder}/{id[:2]}/{id[2:]}"


def _write(path: str, data: bytes) -> None:
    partial = f"{os.path.dirname(path)}/tmp_obj_{os.urandom(6).hex()}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(partial, flags, 0o400)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        descriptor = os.open(partial, flags, 0o400)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise
