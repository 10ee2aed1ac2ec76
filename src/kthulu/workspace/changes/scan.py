"""One snapshot of one folder: look at everything, then copy what is new since the last."""

import os
import shutil
import stat
import time
from array import array
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config.home import home
from kthulu.config.settings import CheckpointSettings
from kthulu.protocol.errors import KthuluError
from kthulu.workspace.changes.disk import STAMP_FIELDS, Listing, is_settled, list_folder, save
from kthulu.workspace.changes.ignored import CACHES, Rules, is_generated
from kthulu.workspace.changes.objects import VCS_FOLDERS, Entry, Objects, link_id, unsaved

MAX_DEPTH = 100
MAX_GENERATED_FILES, MAX_GENERATED_BYTES = 2_000, 50 << 20
"""The most that a folder of packages or a cache may hold and still be saved."""
MAX_ALL_GENERATED_FILES = 10_000
MAX_LISTED_IGNORED_FILES = 5_000
"""Past this many, a quick scan lists an ignored folder only if the folder's own time changed."""
LARGE_FILE_BYTES = 100 << 20
_UNSAVED = unsaved()

OnProgress = Callable[[int, int], None]
"""Told how many bytes of how many are copied. It may raise to give the snapshot up."""


class TooManyFilesError(KthuluError):
    pass


class _TooLargeError(Exception):
    """A generated folder is too large to save."""


class ScanDepth(Enum):
    """In which folders a scan checks every file. It sees files come and go in all of them."""

    SOURCE = auto()
    SOURCE_AND_IGNORED = auto()
    EVERYTHING = auto()
    """Git's objects too, which git itself never writes to twice."""


class _Zone(Enum):
    """What a folder is inside of, where that is not the project's own source."""

    GIT = auto()
    GIT_OBJECTS = auto()
    IGNORED = auto()
    GENERATED = auto()


class CachedFolder(Struct, array_like=True, gc=False):
    """A folder as the last snapshot found it. Packed, so that a new process loads it at once."""

    names: bytes = b""
    stamps: bytes = b""
    rules: int = 0
    ignored: tuple[bytes, ...] = ()
    folders: tuple[tuple[bytes, int, str], ...] = ()
    tree: str = ""
    generated: tuple[bytes, ...] = ()
    large: tuple[bytes, ...] = ()
    """The files that are too large to copy."""
    stamp: int = 0
    """The folder's own. Without a `tree`, the one that it had when it was found too large."""


@dataclass
class ScanReport:
    """What a scan learns besides the snapshot."""

    skipped: list[bytes] = field(default_factory=list)
    """The folders that were not listed, so that a write to a file in one went unseen."""
    rewritten: dict[bytes, int] = field(default_factory=dict)
    """The size of each file over LARGE_FILE_BYTES that has changed since the last scan."""
    large: list[bytes] = field(default_factory=list)
    """The files that are too large to copy."""
    too_many: list[bytes] = field(default_factory=list)
    """The ignored folders that were left out for the number of their files."""
    repositories: list[bytes] = field(default_factory=list)
    """The `.git` folders outside ignored folders."""


@dataclass(slots=True)
class _Folder:
    path: bytes
    mode: int
    seen: CachedFolder
    inner: "dict[bytes, _Folder | Entry | None]"
    """None for a folder that is not saved, and an entry for one that is known to be unchanged."""
    files: dict[bytes, Entry] | None = None
    """None while they are as `seen.tree` has them."""


class Scan:
    def __init__(
        self,
        objects: Objects,
        limits: CheckpointSettings,
        known: dict[bytes, CachedFolder],
        watch: OnProgress,
        depth: ScanDepth = ScanDepth.SOURCE_AND_IGNORED,
        live: Mapping[bytes, int] | None = None,
    ) -> None:
        """A file in `live` keeps its earlier copy unless it has shrunk below the size given."""
        self.seen: dict[bytes, CachedFolder] = {}
        """What the next scan should be given as `known`."""
        self.copied = 0
        self.report = ScanReport()
        self._objects, self._limits, self._known, self._watch = objects, limits, known, watch
        self._depth, self._live = depth, live or {}
        self._new: list[tuple[os.stat_result, bytes, _Folder, Entry | None]] = []
        self._started = time.time_ns()
        self._files = self._ignored_files = self._listed_files = 0
        self._generated_files = self._room_files = self._room_bytes = 0
        self._state = os.fsencode(home().resolve())
        self._user_home = os.fsencode(os.path.realpath(os.path.expanduser("~")))

    def take(self, root: str, *, is_git: bool = False) -> Entry | None:
        """None when there is no such folder."""
        if not os.path.isdir(root) or os.path.realpath(root) != root:
            return None
        top = self._look(os.fsencode(root), _Zone.GIT if is_git else Rules(), 0)
        self._copy()
        return self._write(top)

    def _look(self, path: bytes, zone: Rules | _Zone, level: int) -> _Folder | Entry | None:
        known = self._known.get(path) or CachedFolder()
        if mode := self._mode_if_skipped(path, zone, known):
            self.report.skipped.append(path)
            self._ignored_files += len(known.stamps) // 8 * (zone is _Zone.IGNORED)
            if not (known.folders or known.large):
                self.seen[path] = known
                return Entry(mode, known.tree)
            folder, inner = _Folder(path, mode, known, {}), [each[0] for each in known.folders]
        elif level <= MAX_DEPTH and (listing := list_folder(path)):
            self._watch(0, 0)
            if isinstance(zone, Rules):
                zone = zone.within(path, listing.names)
            self._count(listing.statuses, zone)
            folder, inner = self._listed(path, zone, known, listing)
        else:
            return None
        if folder.seen.large:
            self.report.large += (os.path.join(path, name) for name in folder.seen.large)
        if zone is _Zone.GIT_OBJECTS:
            folder.inner = {name: self._look(path + b"/" + name, zone, level + 1) for name in inner}
        else:
            folder.inner = {
                name: self._look_inside(folder, name, zone, level + 1) for name in inner
            }
        return folder

    def _look_inside(
        self, folder: _Folder, name: bytes, zone: Rules | _Zone, level: int
    ) -> _Folder | Entry | None:
        path = folder.path.rstrip(b"/") + b"/" + name
        if zone is _Zone.GIT:
            return self._look(path, _Zone.GIT_OBJECTS if name == b"objects" else zone, level)
        if zone is _Zone.GENERATED:
            return self._look(path, zone, level)
        if name == b".git":
            self.report.repositories += [path] * isinstance(zone, Rules)
            return self._look(path, _Zone.GIT, level)
        if name in folder.seen.generated:
            return self._look_if_small(path, level)
        if zone is _Zone.IGNORED or name in folder.seen.ignored or name in VCS_FOLDERS:
            if self._ignored_files <= self._limits.most_files:
                return self._look(path, _Zone.IGNORED, level)
            self.report.too_many.append(path)
            return None
        return self._look(path, zone, level)

    def _mode_if_skipped(self, path: bytes, zone: Rules | _Zone, known: CachedFolder) -> int:
        """0 unless the folder's own stamp is enough: it shows all but a write to a file in it."""
        if zone is _Zone.IGNORED:
            many = self._listed_files + len(known.stamps) // 8 > MAX_LISTED_IGNORED_FILES
            may_skip = many and self._depth is ScanDepth.SOURCE
        else:
            may_skip = zone is _Zone.GIT_OBJECTS and self._depth is not ScanDepth.EVERYTHING
        if not (may_skip and known.tree):
            return 0
        try:
            status = os.lstat(path)
        except OSError:
            return 0
        return status.st_mode if hash(STAMP_FIELDS(status)) == known.stamp else 0

    def _listed(
        self, path: bytes, zone: Rules | _Zone, known: CachedFolder, listing: Listing
    ) -> tuple[_Folder, list[bytes]]:
        """Also returns the names of the folders in it."""
        own, names, statuses = listing
        stamps = array("q", map(hash, map(STAMP_FIELDS, statuses)))
        rules = zone.stamp if isinstance(zone, Rules) else -zone.value
        seen = CachedFolder(b"/".join(names), stamps.tobytes(), rules)
        seen.stamp = hash(STAMP_FIELDS(own)) if is_settled(own, self._started) else 0
        folder = _Folder(path, own.st_mode, seen, {})
        if known.tree and (known.names, known.stamps) == (seen.names, seen.stamps):
            inner = [name for name, _, _ in known.folders]
            if known.rules == rules:
                folder.seen, known.stamp = known, seen.stamp
                return folder, inner
            seen.folders, seen.tree = known.folders, known.tree
        else:
            inner = self._compare(folder, known, names, statuses, stamps)
        if isinstance(zone, Rules):
            seen.ignored = tuple(n for n in inner if zone.ignore(path + b"/" + n))
        if isinstance(zone, Rules) or zone is _Zone.IGNORED:
            seen.generated = tuple(n for n in inner if is_generated(path + b"/" + n))
            largest = self._limits.largest_file_mib << 20
            seen.large = tuple(
                n for n, s in zip(names, statuses, strict=True) if s.st_size > largest
            )
        return folder, inner

    def _compare(
        self,
        folder: _Folder,
        known: CachedFolder,
        names: list[bytes],
        statuses: list[os.stat_result],
        stamps: "array[int]",
    ) -> list[bytes]:
        """Sorts a changed folder's files into known and new. Returns the folders in it."""
        old_stamps = dict(zip(known.names.split(b"/"), array("q", known.stamps), strict=False))
        old, inner = self._objects.tree(known.tree), []
        folder.files = {}
        for at, (name, status) in enumerate(zip(names, statuses, strict=True)):
            # In the home folder these hold keys, and other programs write to them all the time.
            if folder.path == self._user_home and (name.startswith(b".") or name == b"Library"):
                continue
            if stat.S_ISDIR(status.st_mode):
                if name not in CACHES and os.path.join(folder.path, name) != self._state:
                    inner.append(name)
            elif name in old and old_stamps.get(name) == stamps[at]:
                folder.files[name] = old[name]
            elif name in old and self._is_live(os.path.join(folder.path, name), status):
                folder.files[name], stamps[at] = old[name], 0
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                self._new.append((status, name, folder, old.get(name)))
                if not is_settled(status, self._started):
                    stamps[at] = folder.seen.stamp = 0
        folder.seen.stamps = stamps.tobytes()
        return inner

    def _is_live(self, path: bytes, status: os.stat_result) -> bool:
        return path in self._live and status.st_size >= self._live[path]

    def _look_if_small(self, path: bytes, level: int) -> _Folder | Entry | None:
        try:
            stamp = hash(STAMP_FIELDS(os.lstat(path)))
        except OSError:
            return None
        if (known := self._known.get(path)) is None or known.tree or known.stamp != stamp:
            room = min(MAX_GENERATED_FILES, MAX_ALL_GENERATED_FILES - self._generated_files)
            self._room_files, self._room_bytes, new = room, MAX_GENERATED_BYTES, len(self._new)
            with suppress(_TooLargeError):
                folder = self._look(path, _Zone.GENERATED, level)
                self._generated_files += room - self._room_files
                return folder
            del self._new[new:]
        self.seen[path] = CachedFolder(stamp=stamp)
        return None

    def _count(self, statuses: list[os.stat_result], zone: Rules | _Zone) -> None:
        if zone is _Zone.GENERATED:
            self._room_files -= len(statuses)
            self._room_bytes -= sum(status.st_size for status in statuses)
            if self._room_files < 0 or self._room_bytes < 0:
                raise _TooLargeError
        elif zone is _Zone.IGNORED:
            self._ignored_files += len(statuses)
            if self._listed_files + len(statuses) <= MAX_LISTED_IGNORED_FILES:
                self._listed_files += len(statuses)
        elif isinstance(zone, Rules):
            self._files += len(statuses)
            if self._files > self._limits.most_files:
                raise TooManyFilesError(f"it holds over {self._limits.most_files:,} files")

    def _copy(self) -> None:
        """The smallest first: when not all fits, source code matters more than data."""
        largest, room = self._limits.largest_file_mib << 20, self._limits.most_new_mib << 20
        new = sorted(self._new, key=lambda each: each[0].st_size)
        total, done = sum(each[0].st_size for each in new if each[0].st_size <= largest), 0
        if total > LARGE_FILE_BYTES:
            room = min(room, shutil.disk_usage(self._state).free // 4)
        for status, name, folder, old in new:
            self._watch(done, min(room, total))
            path = os.path.join(folder.path, name)
            assert folder.files is not None
            was_linked = old and old.id == link_id(status)  # a copy now would look like a change
            limit = 0 if was_linked else min(largest, room - done)
            entry = folder.files[name] = save(self._objects, path, status, limit)
            done += status.st_size if status.st_size <= limit else 0
            if old and old != entry and status.st_size > LARGE_FILE_BYTES:
                self.report.rewritten[path] = status.st_size
        self.copied = len(new)

    def _write(self, folder: _Folder | Entry | None) -> Entry:
        if not isinstance(folder, _Folder):
            return folder or _UNSAVED
        seen, files = folder.seen, folder.files
        inner, folders = {}, seen.folders[:0]
        if folder.inner:
            inner = {n: self._write(each) for n, each in folder.inner.items()}
            folders = tuple((name, *entry) for name, entry in inner.items())
        if files is not None or folders != seen.folders:
            files = self._objects.tree(seen.tree) if files is None else files
            tree = self._objects.put_tree(files | inner)
            seen = replace(seen, folders=folders, tree=tree)
        self.seen[folder.path] = seen
        return Entry(folder.mode, seen.tree)
