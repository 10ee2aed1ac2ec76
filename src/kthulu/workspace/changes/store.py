"""Takes, compares and reverts one project's snapshots. It knows nothing of sessions or turns.

Every method blocks, and one thread at a time may use a store. Processes share its folder freely.
"""

import os
import re
import shutil
import stat
import sys
import time
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kthulu.config.home import home, private_folder, write_private
from kthulu.config.project import repo_root
from kthulu.config.settings import CheckpointSettings
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks
from kthulu.workspace.changes import disk, revert, text_diff
from kthulu.workspace.changes.attributes import AttributeTable
from kthulu.workspace.changes.cached_folder import CachedFolder
from kthulu.workspace.changes.ignored import CACHES, is_generated
from kthulu.workspace.changes.location import follow_move, identity, location
from kthulu.workspace.changes.objects import VCS_FOLDERS, Change, DamagedError, Entry, Objects
from kthulu.workspace.changes.revert import Reversal
from kthulu.workspace.changes.scan import (
    OnProgress,
    Scan,
    ScanDepth,
    ScanReport,
    is_user_state,
)
from kthulu.workspace.protected import git_folders

FORMAT = 2
_CACHE_FORMAT = 4
DAY = 24 * 3600
# preciousObjects keeps `git gc` from moving objects into packs, which are not read here.
_CONFIG = f"""[core]
\trepositoryformatversion = 1
\tbare = true
[extensions]
\tpreciousObjects = true
[kthulu]
\tformat = {FORMAT}
"""

Snapshot = dict[str, Entry | None]
"""A snapshot maps folders' real paths to their entries, or to None if they did not exist."""
_Cache = tuple[list[int], dict[bytes, dict[bytes, CachedFolder]]]


class SnapshotStore:
    def __init__(self, project: Path, settings: CheckpointSettings) -> None:
        self.project, self.settings = project, settings
        follow_move(project)
        self.path = location(project)
        self.git_folders = [str(each) for each in git_folders(repo_root(project))]
        """The project's own git folder comes first, then the one that a worktree shares."""
        self.objects = Objects(self.path / "objects", self.git_folders)
        self.attributes = AttributeTable(self.path / "attributes.jsonl")
        self.reports: dict[str, ScanReport] = {}
        """This holds the report of each folder's latest scan."""
        self.live_files: dict[bytes, int] = {}
        """Quick scans skip these large files, which another program keeps writing to."""
        self._refs = self.path / "refs" / "checkpoints"
        self._cache_key = [_CACHE_FORMAT, settings.largest_file_mib, settings.most_new_mib]
        self._any_size: set[bytes] = set()
        self._taken: set[bytes] = set()
        self._looked: dict[tuple[int, int], Entry] = {}
        private_folder(self.path.parent)
        # No object is deleted while anyone holds this.
        self._lock = locks.wait_for(self.path.with_suffix(".lock"), shared=True)
        try:
            self._create()
        except BaseException:
            os.close(self._lock)
            raise

    def take(
        self,
        folders: Iterable[str | Path] = (),
        on_progress: OnProgress | None = None,
        *,
        most_files: int = 0,
        depth: ScanDepth = ScanDepth.SOURCE_AND_IGNORED,
    ) -> Snapshot:
        """Takes a snapshot of these folders, or of the project. Only `keep` makes it last."""
        snapshot: Snapshot = {}
        limits = replace(self.settings, most_files=most_files) if most_files else self.settings
        self.attributes.refresh()
        live = self.live_files if depth is ScanDepth.SOURCE else None
        for folder in map(str, folders or [self.project]):
            key = os.fsencode(folder)
            for known in (self._known.get(key, {}), {}):
                scan = Scan(
                    self.objects,
                    self.attributes,
                    limits,
                    known,
                    on_progress,
                    depth,
                    live,
                    self._any_size,
                )
                with suppress(DamagedError):  # only what was known can lead to a damaged tree
                    snapshot[folder] = scan.take(folder, is_git=folder in self.git_folders)
                    break
            self._known[key], self.reports[folder] = scan.cache, scan.report
            self._taken.add(key)
            if scan.copied > 1000:  # too much work to lose to a kill
                self._save_cache()
        return snapshot

    def scanned(self, folder: str) -> Mapping[bytes, CachedFolder]:
        """Returns the folders that the latest scan of this one found. Any thread may read them."""
        return self._known.get(os.fsencode(folder), {})

    def is_excluded(self, path: bytes) -> bool:
        """Returns whether scans pass over this entry of a folder that they save."""
        folder, name = os.path.split(path)
        own_home, user_home = self._homes
        return path == own_home or (folder == user_home and is_user_state(name))

    def copy_uncopied(self, on_progress: OnProgress | None = None) -> None:
        """Copies the files that were too large, if they fit into a quarter of the free space."""
        for folder, report in list(self.reports.items()):
            files = [path for path in report.uncopied if os.path.isfile(path)]
            if files and sum(map(os.path.getsize, files)) <= shutil.disk_usage(self.path).free // 4:
                for path in files:
                    self._known[os.fsencode(folder)].pop(os.path.dirname(path), None)
                self._any_size.update(files)
                self.take([folder], on_progress, depth=ScanDepth.SOURCE)

    def has_over(self, count: int, folders: Iterable[str]) -> bool:
        """Returns whether these folders hold more entries, packages and git's data aside."""
        for root in folders:
            known = self.scanned(root).values()
            count -= sum(len(each.stamps) // 8 for each in known if each.holds_own_files)
            for parent, inner, files in () if known else os.walk(os.fsencode(root)):
                if (count := count - len(inner) - len(files)) < 0:
                    return True
                own = (name for name in inner if name not in VCS_FOLDERS and name not in CACHES)
                inner[:] = [name for name in own if not is_generated(os.path.join(parent, name))]
        return count < 0

    def has_stale_copy(self) -> bool:
        """Returns whether the latest scans kept an earlier copy of a live file."""
        return any(report.has_stale_copy for report in self.reports.values())

    def has_missed(self, *, only_ignored: bool = False) -> bool:
        """Returns whether a file has changed in a folder that the latest scans did not list."""
        for folder, report in self.reports.items():
            known = self._known[os.fsencode(folder)]
            for path in report.skipped_ignored if only_ignored else report.skipped:
                statuses = listing.statuses if (listing := disk.list_folder(path)) else ()
                stamps = zip(statuses, array("q", known[path].stamps), strict=False)
                changed = (now for now, old in stamps if hash(disk.STAMP_FIELDS(now)) != old)
                if any(stat.S_ISREG(status.st_mode) for status in changed):
                    return True
        return False

    def look(self, path: str, *, any_size: bool = False, linked: bool = False) -> Entry | None:
        """Saves what is at one path, ignored or not. Of a folder it saves only the mode.

        With `linked` a file is not copied, so that it compares with an earlier link to it.
        """
        now, status = time.time_ns(), disk.lstat_in_place(path)
        if status is None:
            return None
        largest = sys.maxsize if any_size else self.settings.largest_file_mib << 20
        largest = 0 if linked else largest
        key = (hash((path, disk.STAMP_FIELDS(status))), largest)
        if (entry := self._looked.get(key)) is None:
            entry = disk.save(self.objects, path, status, largest)
            if status.st_size <= largest:
                self.attributes.refresh()
                self.attributes.note(
                    path, entry, status, disk.lstat_in_place(os.path.dirname(path))
                )
        if disk.is_settled(status, now):
            self._looked[key] = entry
        return entry

    def changes(self, before: Snapshot, after: Snapshot) -> list[Change]:
        """Returns the changes in the folders that both snapshots cover."""
        shared = (folder for folder in before if folder in after)
        found = (c for f in shared for c in self.objects.changes(f, before[f], after[f]))
        return list({change.path: change for change in found}.values())

    def plan(self, changes: Sequence[Change], *, force: bool = False) -> Reversal:
        """Plans to revert changes, given oldest first. `force` gives up later edits to them."""
        latest = {c.path: entry.id for c in changes if (entry := c.after or c.before)}
        linked = {path for path, id in latest.items() if self.objects.link(id)}
        copied = {change.path for change in changes if change.in_place}
        copied |= {path for path, id in latest.items() if self.objects.is_large(id)}

        def look(path: str) -> Entry | None:
            return self.look(path, any_size=path in copied, linked=path in linked)

        return revert.plan(self.objects, changes, look, force)

    def apply(self, reversal: Reversal) -> Reversal:
        """Carries out a plan. Files that are open for writing, or were just saved, are left."""
        revert.skip_open_files(reversal)
        revert.skip_saved_since(reversal)
        self.attributes.refresh()
        revert.apply(self.objects, reversal, self.attributes)
        reversal.left = reversal.partial | reversal.left
        return reversal

    def diff(self, changes: Iterable[Change]) -> str:
        """Returns the changes as a unified diff in git's form."""
        diffs = (text_diff.diff(self.objects, c, self.show(c.path).lstrip("/")) for c in changes)
        return "".join(diffs)

    def show(self, path: str) -> str:
        return text_diff.printable_name(path.removeprefix(os.path.join(self.project, "")))

    def keep(self, name: str, snapshot: Snapshot) -> None:
        """Keeps a snapshot until `forget`, as the commits refs/checkpoints/NAME, NAME.1 and on."""
        for at, (folder, entry) in enumerate(snapshot.items()):
            if entry and entry.is_folder:
                who = f"Kthulu <> {int(time.time())} +0000"
                text = f"tree {entry.id}\nauthor {who}\ncommitter {who}\n\n{folder}\n"
                commit = self.objects.put(os.fsencode(text), b"commit")
                write_private(self._refs / (f"{name}.{at}" if at else name), f"{commit}\n".encode())

    def forget(self, name: str) -> None:
        for ref in (self._refs / name, *self._refs.glob(f"{name}.*")):
            ref.unlink(missing_ok=True)

    def lock_exclusively(self) -> bool:
        """Returns whether no other process has the store open. After False, only close it."""
        return locks.lock(self._lock)

    def sweep(self, needed: Iterable[Entry]) -> None:
        """Deletes the objects that no given entry or kept snapshot needs. Lock the store first."""
        roots = list(needed)
        for ref in self._refs.glob("[!.]*"):
            with suppress(DamagedError):
                commit = ref.read_text("ascii", "replace").strip()
                tree = self.objects.get(commit)[5:45].decode()  # it starts with "tree ID"
                roots += (Entry(0, commit), Entry(stat.S_IFDIR, tree))
        self._save_cache()
        for known in self._cached().values():
            roots += (Entry(stat.S_IFDIR, seen.tree) for seen in known.values())
        self.attributes.sweep(self.objects.sweep(roots))

    def close(self) -> None:
        self._save_cache()
        self._save_identity()
        os.close(self._lock)

    @cached_property
    def _known(self) -> dict[bytes, dict[bytes, CachedFolder]]:
        return self._cached()

    @cached_property
    def _homes(self) -> tuple[bytes, bytes]:
        return os.fsencode(home().resolve()), os.fsencode(os.path.realpath(os.path.expanduser("~")))

    def _create(self) -> None:
        config = self.path / "config"
        if not config.exists():
            private_folder(self._refs)
            private_folder(self.path / "objects")
            write_private(self.path / "HEAD", b"ref: refs/heads/none\n")
            write_private(self.path / "description", os.fsencode(self.project) + b"\n")
            write_private(config, _CONFIG.encode())
        found = re.search(rb"^\s*format = (\d+)", config.read_bytes(), re.MULTILINE)
        if found and int(found[1]) > FORMAT:
            raise KthuluError(f"{self.path} was written by a newer Kthulu. Upgrade to open it.")
        if found and int(found[1]) < FORMAT:  # a release that knows no chunks would prune them
            write_private(config, _CONFIG.encode())
        with suppress(OSError):
            write_private(self.path / "expires", b"%d" % (time.time() + self.settings.days * DAY))
        self._save_identity()

    def _save_identity(self) -> None:
        with suppress(OSError):
            write_private(self.path / "identity", "\n".join(identity(self.project)).encode())

    def _cached(self) -> dict[bytes, dict[bytes, CachedFolder]]:
        with suppress(OSError, msgspec.DecodeError, DamagedError):
            key, known = msgspec.msgpack.decode((self.path / "seen").read_bytes(), type=_Cache)
            for top in (seen[folder] for folder, seen in known.items() if folder in seen):
                self.objects.tree(top.tree)  # someone may have cleared the objects out
            if key == self._cache_key:
                return known
        return {}

    def _save_cache(self) -> None:
        if self._taken:
            wanted = self._taken | set(map(os.fsencode, (str(self.project), *self.git_folders)))
            known = {folder: seen for folder, seen in self._known.items() if folder in wanted}
            with suppress(OSError):
                write_private(self.path / "seen", msgspec.msgpack.encode((self._cache_key, known)))
