"""Takes one snapshot of one folder: it lists everything, then saves what is new since the last."""

import os
import shutil
import stat
import sys
import time
from array import array
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from kthulu.config.home import home
from kthulu.config.settings import CheckpointSettings
from kthulu.protocol.errors import KthuluError
from kthulu.workspace.changes.attributes import AttributeTable
from kthulu.workspace.changes.cached_folder import CachedFolder, Zone
from kthulu.workspace.changes.disk import STAMP_FIELDS, Listing, is_settled, list_folder, save
from kthulu.workspace.changes.ignored import CACHES, IgnoreRules, is_generated, is_installed
from kthulu.workspace.changes.objects import UNSAVED, VCS_FOLDERS, Entry, Objects, link_id, unsaved
from kthulu.workspace.changes.packages import as_installed

MAX_DEPTH = 100
MAX_GENERATED_FILES, MAX_GENERATED_BYTES = 2_000, 50 << 20
"""A larger folder of packages is hard-linked instead of copied, and a larger cache is left out."""
MAX_ALL_GENERATED_FILES = 10_000
MAX_LISTED_IGNORED_FILES = 5_000
"""Past this many, a quick scan lists an ignored folder only if the folder's own time changed."""
LARGE_FILE_BYTES = 100 << 20
_UNSAVED = unsaved()

OnProgress = Callable[[int, int], None]
"""A scan calls this with the bytes copied so far and their total. It may raise to cancel."""


class TooManyFilesError(KthuluError):
    pass


class _TooLargeError(Exception):
    """A generated folder is too large to copy."""


class ScanDepth(Enum):
    """Says in which folders a scan checks every file. It sees files come and go in all of them."""

    SOURCE = auto()
    SOURCE_AND_IGNORED = auto()
    EVERYTHING = auto()
    """This includes git's objects, which git itself never rewrites."""


@dataclass
class ScanReport:
    """Holds what a scan learns besides the snapshot."""

    skipped: list[bytes] = field(default_factory=list)
    """The folders that were not listed, so that a write to a file in one went unseen."""
    skipped_ignored: list[bytes] = field(default_factory=list)
    """Those of them that may hold the user's own files, of which no link is kept."""
    rewritten: dict[bytes, int] = field(default_factory=dict)
    """The size of each file over LARGE_FILE_BYTES that has changed since the last scan."""
    has_stale_copy: bool = False
    """A live file has changed, and its earlier copy was kept."""
    uncopied: list[bytes] = field(default_factory=list)
    """The files and folders that a write could destroy for good, since there is no copy."""
    repositories: list[bytes] = field(default_factory=list)
    """The `.git` folders outside ignored folders."""


@dataclass(slots=True)
class _Folder:
    path: bytes
    mode: int
    zone: IgnoreRules | Zone
    cached: CachedFolder
    inner: "dict[bytes, _Folder | Entry | None]" = field(default_factory=dict)
    """None stands for a folder that is not saved, and an entry for one that is unchanged."""
    files: dict[bytes, Entry] | None = None
    """This is None while the files are as `cached.tree` has them."""
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    uncopied: list[bytes] = field(default_factory=list)


class _NewFile(NamedTuple):
    folder: _Folder
    name: bytes
    position: int
    status: os.stat_result
    old: Entry | None
    folder_status: os.stat_result

    @property
    def path(self) -> bytes:
        return os.path.join(self.folder.path, self.name)


class Scan:
    def __init__(
        self,
        objects: Objects,
        attributes: AttributeTable,
        limits: CheckpointSettings,
        known: dict[bytes, CachedFolder],
        on_progress: OnProgress | None,
        depth: ScanDepth = ScanDepth.SOURCE_AND_IGNORED,
        live: Mapping[bytes, int] | None = None,
        any_size: Collection[bytes] = (),
    ) -> None:
        """A file in `live` keeps its earlier copy unless it has shrunk below the size given.

        A file in `any_size` is copied whatever the limits say.
        """
        self.cache: dict[bytes, CachedFolder] = {}
        """The next scan of this folder takes this as `known`."""
        self.copied = 0
        self.report = ScanReport()
        self._objects, self._limits, self._known = objects, limits, known
        self._attributes = attributes
        self._on_progress: OnProgress = on_progress or (lambda done, total: None)
        self._depth, self._live, self._any_size = depth, live or {}, any_size
        self._new: list[_NewFile] = []
        self._started = time.time_ns()
        self._files = self._ignored_files = self._listed_files = 0
        self._max_ignored_files = 0
        self._generated_files = self._files_left = self._bytes_left = 0
        self._kthulu_home = os.fsencode(home().resolve())
        self._user_home = os.fsencode(os.path.realpath(os.path.expanduser("~")))

    def take(self, root: str, *, is_git: bool = False) -> Entry | None:
        """Returns the folder's entry, or None if there is no such folder."""
        if not os.path.isdir(root) or os.path.realpath(root) != root:
            return None
        top = self._visit(os.fsencode(root), Zone.GIT if is_git else IgnoreRules(), 0)
        self._save_new_files()
        return self._write_tree(top)

    def _visit(self, path: bytes, zone: IgnoreRules | Zone, level: int) -> _Folder | Entry | None:
        known = self._known.get(path) or CachedFolder()
        is_ignored = zone is Zone.IGNORED or zone is Zone.LINKED_PACKAGES
        if level > MAX_DEPTH or (is_ignored and self._ignored_files > self._max_ignored_files):
            self.report.uncopied.append(path)
            return None
        if mode := self._mode_if_skipped(path, zone, known):
            self.report.skipped.append(path)
            if zone is Zone.IGNORED:
                self.report.skipped_ignored.append(path)
            self._ignored_files += len(known.stamps) // 8 * is_ignored
            if not (known.folders or known.uncopied):
                self.cache[path] = known
                return Entry(mode, known.tree)
            folder, inner = _Folder(path, mode, zone, known), [each[0] for each in known.folders]
        elif listing := list_folder(path):
            self._on_progress(0, 0)
            if isinstance(zone, IgnoreRules):
                zone = zone.with_folder(path, listing.names)
            self._count(listing.statuses, zone)
            folder, inner = self._from_listing(path, zone, known, listing)
        else:
            return None
        folder.inner = {name: self._visit_inner(folder, name, level + 1) for name in inner}
        return folder

    def _visit_inner(self, folder: _Folder, name: bytes, level: int) -> _Folder | Entry | None:
        path, zone = folder.path.rstrip(b"/") + b"/" + name, folder.zone
        if isinstance(zone, IgnoreRules):  # a small ignored folder is saved even after a huge one
            spare = min(MAX_LISTED_IGNORED_FILES, self._limits.most_files)
            self._max_ignored_files = max(self._limits.most_files, self._ignored_files + spare)
        elif zone is not Zone.IGNORED:
            is_objects = zone is Zone.GIT and name == b"objects"
            return self._visit(path, Zone.GIT_OBJECTS if is_objects else zone, level)
        if name == b".git":
            self.report.repositories += [path] * isinstance(zone, IgnoreRules)
            return self._visit(path, Zone.GIT, level)
        if name in folder.cached.generated:
            return self._visit_generated(path, level)
        is_ignored = name in folder.cached.ignored or name in VCS_FOLDERS
        return self._visit(path, Zone.IGNORED if is_ignored else zone, level)

    def _visit_generated(self, path: bytes, level: int) -> _Folder | Entry | None:
        try:
            stamp = hash(STAMP_FIELDS(os.lstat(path)))
        except OSError:
            return None
        known = self._known.get(path) or CachedFolder()
        if not known.holds_linked_packages and (known.tree or known.stamp != stamp):
            allowed = min(MAX_GENERATED_FILES, MAX_ALL_GENERATED_FILES - self._generated_files)
            self._files_left, self._bytes_left, new = allowed, MAX_GENERATED_BYTES, len(self._new)
            with suppress(_TooLargeError):
                folder = self._visit(path, Zone.GENERATED, level)
                self._generated_files += allowed - self._files_left
                return folder
            del self._new[new:]
        if is_installed(path):
            return self._visit(path, Zone.LINKED_PACKAGES, level)
        self.cache[path] = CachedFolder(stamp=stamp)
        return None

    def _mode_if_skipped(self, path: bytes, zone: IgnoreRules | Zone, known: CachedFolder) -> int:
        """Returns the folder's mode if it need not be listed, and otherwise 0.

        A folder's own stamp shows every change in it except a write to an existing file.
        """
        if zone is Zone.IGNORED:
            many = self._listed_files + len(known.stamps) // 8 > MAX_LISTED_IGNORED_FILES
            may_skip = many and self._depth is ScanDepth.SOURCE
        elif zone is Zone.LINKED_PACKAGES:
            only_links = known.holds_linked_packages and not known.has_copies
            may_skip = only_links and self._depth is ScanDepth.SOURCE
        else:
            may_skip = zone is Zone.GIT_OBJECTS and self._depth is not ScanDepth.EVERYTHING
        if not (may_skip and known.tree):
            return 0
        try:
            status = os.lstat(path)
        except OSError:
            return 0
        return status.st_mode if hash(STAMP_FIELDS(status)) == known.stamp else 0

    def _from_listing(
        self, path: bytes, zone: IgnoreRules | Zone, known: CachedFolder, listing: Listing
    ) -> tuple[_Folder, list[bytes]]:
        """Returns the folder, and the names of the folders in it."""
        own, names, statuses = listing
        stamps = array("q", map(hash, map(STAMP_FIELDS, statuses)))
        rules = zone.stamp if isinstance(zone, IgnoreRules) else -zone.value
        cached = CachedFolder(
            b"/".join(names), stamps.tobytes(), rules, has_copies=known.has_copies
        )
        cached.stamp = hash(STAMP_FIELDS(own)) if is_settled(own, self._started) else 0
        folder = _Folder(path, own.st_mode, zone, cached, stamps=stamps)
        if known.tree and (known.names, known.stamps) == (cached.names, cached.stamps):
            inner = [name for name, _, _ in known.folders]
            if known.rules == rules:
                folder.cached, known.stamp = known, cached.stamp
                return folder, inner
            cached.folders, cached.tree, cached.uncopied = known.folders, known.tree, known.uncopied
        else:
            inner = self._compare(folder, known, listing)
        if isinstance(zone, IgnoreRules):
            cached.ignored = tuple(n for n in inner if zone.ignores(path + b"/" + n))
        if isinstance(zone, IgnoreRules) or zone is Zone.IGNORED:
            cached.generated = tuple(n for n in inner if is_generated(path + b"/" + n))
        return folder, inner

    def _compare(self, folder: _Folder, known: CachedFolder, listing: Listing) -> list[bytes]:
        """Sorts a changed folder's files into known and new, and returns the folders in it."""
        old_stamps = dict(zip(known.names.split(b"/"), array("q", known.stamps), strict=False))
        old, inner, stamps = self._objects.tree(known.tree), [], folder.stamps
        folder.files = {}
        for at, (name, status) in enumerate(zip(listing.names, listing.statuses, strict=True)):
            is_folder = stat.S_ISDIR(status.st_mode)
            if is_folder and (name in CACHES or self._kthulu_home == folder.path + b"/" + name):
                continue
            # In the home folder these hold keys, and other programs write to them all the time.
            if folder.path == self._user_home and is_user_state(name):
                if name != b".cache" and (is_folder or stat.S_ISREG(status.st_mode)):
                    folder.uncopied.append(name)
            elif is_folder:
                inner.append(name)
                if old_stamps.get(name) != stamps[at]:
                    path = os.path.join(folder.path, name)
                    self._attributes.note(path, Entry(status.st_mode), status, listing.own)
            elif name in old and (
                (same := old_stamps.get(name) == stamps[at]) or self._is_live(folder, name, status)
            ):
                folder.files[name], stamps[at] = old[name], stamps[at] if same else 0
                self.report.has_stale_copy |= not same
                if name in known.uncopied:
                    folder.uncopied.append(name)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                self._new.append(_NewFile(folder, name, at, status, old.get(name), listing.own))
                if not is_settled(status, self._started):
                    stamps[at] = folder.cached.stamp = 0
        return inner

    def _is_live(self, folder: _Folder, name: bytes, status: os.stat_result) -> bool:
        path = os.path.join(folder.path, name)
        return path in self._live and status.st_size >= self._live[path]

    def _count(self, statuses: list[os.stat_result], zone: IgnoreRules | Zone) -> None:
        if zone is Zone.GENERATED:
            self._files_left -= len(statuses)
            self._bytes_left -= sum(status.st_size for status in statuses)
            if self._files_left < 0 or self._bytes_left < 0:
                raise _TooLargeError
        elif zone is Zone.LINKED_PACKAGES:
            self._ignored_files += len(statuses)
        elif zone is Zone.IGNORED:
            self._ignored_files += len(statuses)
            if self._listed_files + len(statuses) <= MAX_LISTED_IGNORED_FILES:
                self._listed_files += len(statuses)
        elif isinstance(zone, IgnoreRules):
            self._files += len(statuses)
            if self._files > self._limits.most_files:
                raise TooManyFilesError(f"it holds over {self._limits.most_files:,} files")

    def _save_new_files(self) -> None:
        """Copies the smallest first: when not all fits, source code matters more than data."""
        largest, room = self._limits.largest_file_mib << 20, self._limits.most_new_mib << 20
        linked = self._link_package_files()
        new = [each for each in self._new if not (linked and each.path in linked)]
        new.sort(key=lambda each: each.status.st_size)
        total, done = sum(each.status.st_size for each in new if each.status.st_size <= largest), 0
        if total > LARGE_FILE_BYTES:
            room = min(room, shutil.disk_usage(self._kthulu_home).free // 4)
        for folder, name, _, status, old, folder_status in new:
            self._on_progress(done, min(room, total))
            path = os.path.join(folder.path, name)
            assert folder.files is not None
            if folder.zone is Zone.LINKED_PACKAGES and stat.S_ISREG(status.st_mode):
                folder.cached.has_copies |= status.st_size > 0
            was_linked = old and old.id == link_id(status)  # a copy now would look like a change
            limit = 0 if was_linked else max(0, min(largest, room - done))
            limit = sys.maxsize if path in self._any_size else limit
            entry = folder.files[name] = save(self._objects, path, status, limit)
            if status.st_size <= limit or stat.S_ISLNK(status.st_mode):
                done += status.st_size
                self._attributes.note(path, entry, status, folder_status)
            elif entry.mode == UNSAVED or folder.zone is not Zone.GIT_OBJECTS:
                folder.uncopied.append(name)
            if old and old != entry and status.st_size > LARGE_FILE_BYTES:
                self.report.rewritten[path] = status.st_size
        self.copied = len(self._new)

    def _link_package_files(self) -> set[bytes]:
        """Hard-links the files that are as installed, since they can be installed again."""
        packaged = (each for each in self._new if each.folder.zone is Zone.LINKED_PACKAGES)
        files = {each.path: each for each in packaged if stat.S_ISREG(each.status.st_mode)}
        same = {path for path, f in files.items() if f.old and f.old.id == link_id(f.status)}
        changed = {path: file.status for path, file in files.items() if path not in same}
        chosen = (*same, *as_installed(changed, self._known))
        return {path for path in chosen if self._link(path, files[path])}

    def _link(self, path: bytes, file: _NewFile) -> bool:
        folder, name, at, status, *_ = file
        self._on_progress(0, 0)
        if not (status.st_size and (id := self._objects.put_link(path, status))):
            return False
        assert folder.files is not None
        folder.files[name] = Entry(status.st_mode, id)
        with suppress(OSError):  # the link has changed the file's ctime
            now = os.lstat(path)
            if folder.stamps[at] and (link_id(now), now.st_mode) == (id, status.st_mode):
                folder.stamps[at] = hash(STAMP_FIELDS(now))
        return True

    def _write_tree(self, folder: _Folder | Entry | None) -> Entry:
        if not isinstance(folder, _Folder):
            return folder or _UNSAVED
        cached, files = folder.cached, folder.files
        if files is not None:
            cached.stamps, cached.uncopied = folder.stamps.tobytes(), frozenset(folder.uncopied)
        if cached.uncopied:
            self.report.uncopied += (os.path.join(folder.path, name) for name in cached.uncopied)
        inner, folders = {}, cached.folders[:0]
        if folder.inner:
            inner = {n: self._write_tree(each) for n, each in folder.inner.items()}
            folders = tuple((name, *entry) for name, entry in inner.items())
        if files is not None or folders != cached.folders:
            files = self._objects.tree(cached.tree) if files is None else files
            tree = self._objects.put_tree(files | inner)
            cached = replace(cached, folders=folders, tree=tree)
        self.cache[folder.path] = cached
        return Entry(folder.mode, cached.tree)


def is_user_state(name: bytes) -> bool:
    return name == b"Library" or (name.startswith(b".") and name not in VCS_FOLDERS)
