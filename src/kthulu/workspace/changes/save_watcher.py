"""Copies each file that is saved while a command runs, since the command may go on to destroy it.

The disk does not say who saved a file, so the command's own versions are copied too.
"""

import io
import os
import shutil
import stat
import threading
import time
from array import array
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import takewhile

from kthulu.workspace.changes import versions
from kthulu.workspace.changes.cached_folder import CachedFolder
from kthulu.workspace.changes.disk import MAX_UNCHUNKED_BYTES, STAMP_FIELDS, is_settled, list_folder
from kthulu.workspace.changes.file_events import FileEvents
from kthulu.workspace.changes.ignored import CACHES, is_generated
from kthulu.workspace.changes.journal import CallStart
from kthulu.workspace.changes.objects import VCS_FOLDERS, Entry
from kthulu.workspace.changes.scan import MAX_DEPTH
from kthulu.workspace.changes.store import SnapshotStore

TICK_SECONDS = 0.05
"""Watching begins after this long, so that it costs a short command nothing."""
POLL_SECONDS, POLL_COST_FACTOR = 0.1, 10
_SLOWER = 5
"""Folders are listed this much less often beside a job, which may run for hours, and where events
arrive. Those miss only writers that keep a file open or sit on another machine."""
BYTES_A_SECOND = 4 << 20
"""A file is copied again after 1 s for each so many bytes copied of it, so logs fill no disk."""
_MAX_HELD, _BLOCK_BYTES = 32, 4096
_MAX_PACKAGE_FILES = 200
"""More changes than this among installed packages are an install."""
_UNKNOWN = CachedFolder()


@dataclass
class _File:
    existed: bool
    stamp: int = 0
    """This is from the latest look, and `copied_stamp` from the latest copy."""
    copied_stamp: int = 0
    entry: Entry | None = None
    copied_bytes: int = 0
    next_copy: float = 0.0


class _Interruptible(io.FileIO):
    is_stopped: Callable[[], bool]

    def read(self, size: int | None = -1, /) -> bytes:
        return b"" if self.is_stopped() else super().read(size)


class SaveWatcher(threading.Thread):
    """Watches the folders of the latest scans from `start` until `stop`."""

    def __init__(
        self, store: SnapshotStore, turn: str, step: CallStart, *, is_job: bool, is_instant: bool
    ) -> None:
        super().__init__(daemon=True)
        self._store, self._log = store, versions.log_path(store, turn)
        self._scans = [store.scanned(root) for root in step.folders]
        self._reach = tuple(os.fsencode(f"{p}/") for p in step.writes) if is_instant else (b"/",)
        """The command can destroy only what is in these paths, since it is over in a moment."""
        self._above = {os.path.dirname(path[:-1]) for path in self._reach}
        self._known: dict[bytes, CachedFolder] = {}
        self._folders: dict[bytes, tuple[bytes, bytes]] = {}
        """These are each watched folder's names and stamps, packed as a scan has them."""
        self._files: dict[bytes, _File] = {}
        self._held: dict[bytes, int] = {}
        """These files await their copy. They are open, so that they outlast a deletion."""
        self._room = store.settings.most_new_mib << 20
        self._is_job, self._package_files = is_job, 0
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    @property
    def is_stopped(self) -> bool:
        return self._stopping.is_set()

    def run(self) -> None:
        if self._stopping.wait(TICK_SECONDS):
            return
        self._events = FileEvents()
        # On a full disk the call's end fails too, and reports it.
        with closing(self._events), suppress(OSError):
            try:
                self._watch()
                self._check_held()
                self._note_survivors()
            finally:
                for descriptor in self._held.values():
                    os.close(descriptor)

    def _watch(self) -> None:
        self._room = min(self._room, shutil.disk_usage(self._store.path).free // 4)
        for scan in self._scans:
            self._known |= scan
        self._sweep(self._add_known(lambda known: known.holds_own_files))
        # Packages come last, and are listed only once: they are many, and seldom patched.
        has_events = self._events.is_complete
        packages = self._add_known(lambda known: known.is_generated)
        self._events.is_complete = has_events
        self._sweep(packages)
        due, skipped = 0.0, set(packages)
        while not self.is_stopped:
            if time.monotonic() >= due:
                began = time.thread_time()
                self._sweep([path for path in self._folders if path not in skipped])
                pause = max(POLL_SECONDS, (time.thread_time() - began) * POLL_COST_FACTOR)
                is_slower = self._is_job or self._events.is_complete
                due = time.monotonic() + pause * (_SLOWER if is_slower else 1)
            self._take_events(TICK_SECONDS)
            self._check_held()

    def _add_known(self, is_wanted: Callable[[CachedFolder], bool]) -> list[bytes]:
        paths = [path for path, known in self._known.items() if is_wanted(known)]
        paths = [path for path in paths if path in self._above or self._is_in_reach(path)]
        for path in takewhile(lambda _: not self.is_stopped, paths):
            self._events.watch(path)
            self._folders[path] = self._known[path].names, self._known[path].stamps
        return paths

    def _is_in_reach(self, path: bytes) -> bool:
        return (path + b"/").startswith(self._reach)

    def _sweep(self, folders: list[bytes]) -> None:
        for path in takewhile(lambda _: not self.is_stopped, folders):
            self._list(path)
            self._take_events(0)

    def _take_events(self, seconds: float) -> None:
        for path in self._events.wait(seconds):
            self._look(path, is_closed=True)

    def _list(self, folder: bytes) -> None:
        now = time.time_ns()
        if (listing := list_folder(folder)) is None:
            return
        stamps = array("q", map(hash, map(STAMP_FIELDS, listing.statuses)))
        names, (old_names, old_stamps) = b"/".join(listing.names), self._folders[folder]
        if (names, stamps.tobytes()) == (old_names, old_stamps):
            return
        old = dict(zip(old_names.split(b"/"), array("q", old_stamps), strict=False))
        for at, (name, status) in enumerate(zip(listing.names, listing.statuses, strict=True)):
            if old.get(name) != stamps[at]:
                is_done = self._look(os.path.join(folder, name), is_closed=False)
                stamps[at] *= is_done and is_settled(status, now)
        self._folders[folder] = names, stamps.tobytes()

    def _look(self, path: bytes, *, is_closed: bool) -> bool:
        """Copies a changed file, or watches a new folder. Returns False if the copy must wait."""
        folder, name = os.path.split(path)
        try:
            status = os.lstat(path)
        except OSError:
            return True
        if self.is_stopped or self._store.is_excluded(path) or not self._is_in_reach(path):
            return True
        known = self._known.get(folder, _UNKNOWN)
        if stat.S_ISDIR(status.st_mode) and not known.is_generated:
            self._add_folder(path)
        if not (stat.S_ISREG(status.st_mode) and status.st_size):
            return True
        if (file := self._files.get(path)) is None:
            if known.is_generated:
                self._package_files += 1
                if self._package_files > _MAX_PACKAGE_FILES:
                    return True
            file = self._files[path] = _File(_had(known, name))
        stamp = hash(STAMP_FIELDS(status))
        is_quiet, file.stamp = stamp == file.stamp, stamp
        if stamp == file.copied_stamp and not is_closed:
            return True
        if path in self._held:
            return False
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return True
        is_whole = is_closed or is_quiet or status.st_size <= MAX_UNCHUNKED_BYTES
        is_due = is_whole and time.monotonic() >= file.next_copy
        if not is_due and len(self._held) < _MAX_HELD:
            self._held[path] = descriptor
            return False
        try:
            if is_due:
                self._copy(path, descriptor, self._stopping.is_set)
        finally:
            os.close(descriptor)
        return is_due

    def _add_folder(self, path: bytes) -> None:
        parent, name = os.path.split(path)
        if path in self._folders:
            self._events.watch(path)  # it may have been removed and made again
            return
        was_left_out = _had(self._known.get(parent, _UNKNOWN), name) or path.count(b"/") > MAX_DEPTH
        if not (was_left_out or name in CACHES or name in VCS_FOLDERS or self._is_generated(path)):
            self._events.watch(path)
            self._folders[path] = b"", b""
            self._list(path)

    def _is_generated(self, folder: bytes) -> bool:
        """A new environment may get the file that marks it only after it was first seen."""
        while folder not in self._known:
            if is_generated(folder):
                return True
            folder = os.path.dirname(folder)
        return False

    def _check_held(self) -> None:
        """Copies the held files that are due, and at once those that have lost their name."""
        for path, descriptor in list(self._held.items()):
            file, status, is_gone = self._files[path], os.fstat(descriptor), True
            with suppress(OSError):
                is_gone = not os.path.samestat(os.lstat(path), status)
            stamp = hash(STAMP_FIELDS(status))
            is_quiet, file.stamp = stamp == file.stamp, stamp
            is_due = is_quiet and time.monotonic() >= file.next_copy
            # A large file that the command made and removed is scratch, not worth waiting for.
            is_urgent = is_gone and (file.existed or status.st_size <= MAX_UNCHUNKED_BYTES)
            if is_gone or is_due:
                self._copy(path, descriptor, bool if is_urgent else self._stopping.is_set)
                os.close(self._held.pop(path))

    def _copy(self, path: bytes, descriptor: int, is_stopped: Callable[[], bool]) -> None:
        file, status, objects = self._files[path], os.fstat(descriptor), self._store.objects
        size, largest = status.st_size, self._store.settings.largest_file_mib << 20
        fits = size <= MAX_UNCHUNKED_BYTES or size <= min(largest, self._room)
        if not (stat.S_ISREG(status.st_mode) and size and fits):
            return
        with _Interruptible(descriptor, closefd=False) as source:
            source.is_stopped = is_stopped
            is_small = size <= MAX_UNCHUNKED_BYTES
            id = objects.put(source.readall()) if is_small else objects.put_chunks(source, size)
        if id is None:
            return
        file.copied_stamp = hash(STAMP_FIELDS(status))
        if (entry := Entry(status.st_mode, id)) != file.entry:
            file.entry = entry
            file.copied_bytes += max(size, _BLOCK_BYTES)
            self._room -= size
            file.next_copy = time.monotonic() + file.copied_bytes / BYTES_A_SECOND
            versions.add(self._log, [versions.Version(os.fsdecode(path), entry, file.existed)])

    def _note_survivors(self) -> None:
        survivors = []
        for path, file in self._files.items():
            with suppress(OSError):
                if file.entry and hash(STAMP_FIELDS(os.lstat(path))) == file.copied_stamp:
                    survivors.append(versions.Version(os.fsdecode(path), file.entry, survived=True))
        versions.add(self._log, survivors)


def _had(folder: CachedFolder, name: bytes) -> bool:
    return b"/%s/" % name in b"/%s/" % folder.names
