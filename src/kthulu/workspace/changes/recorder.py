"""Tells the agent's changes from everyone else's, by looking just before and after each call."""

import os
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kthulu.protocol.text import one_line
from kthulu.workspace.changes import journal
from kthulu.workspace.changes.command_paths import Writes
from kthulu.workspace.changes.disk import lstat_in_place
from kthulu.workspace.changes.disk_sync import DiskSync
from kthulu.workspace.changes.heartbeat import Heartbeat, killed_runs
from kthulu.workspace.changes.journal import CallEnd, CallStart, Doubt, Journal, Noticed, TurnRecord
from kthulu.workspace.changes.objects import Change, DamagedError, Entry
from kthulu.workspace.changes.save_watcher import SaveWatcher
from kthulu.workspace.changes.scan import OnProgress, ScanDepth, TooManyFilesError
from kthulu.workspace.changes.store import Snapshot, SnapshotStore

FULL_SCAN_SECONDS = 5
FULL_SCAN_COST_FACTOR = 20
"""A full scan precedes a command once 5 s, and 20 times the last one's cost, have passed."""
MAX_FILES_BEFORE_EDIT = 10_000
"""In a larger project the checkpoint waits for the first command, since an edit saves its file."""
_MAX_CALL_SECONDS = 4000
_KILL_GRACE_NS = 10_000_000_000
"""A command may go on creating files for this long after Kthulu itself was killed."""
_LAST_MOMENT_NS, _BUSY_FILES = 500_000_000, 20


class ChangeRecorder:
    """Writes each call's changes to its turn's journal. Every method blocks."""

    def __init__(
        self, store: SnapshotStore, roots: Sequence[Path], on_progress: OnProgress | None = None
    ) -> None:
        self.too_large: dict[str, str] = {}
        """This says why each of these folders is covered only where a call names a path."""
        self.waits: list[range] = []
        """The call waited for the user's answer during these times, in nanoseconds."""
        self.open: TurnRecord | None = None
        """This is the turn whose call has not ended."""
        self.edited_ns = 0
        """The open edit finished writing at this time. A later change may be the user's."""
        self.store, self._on_progress = store, on_progress
        self.cover(roots)
        self._heartbeat: Heartbeat | None = None
        self._is_instant = False
        self._ended_ns = 0
        self._next_full_scan = 0.0
        self._scanned: TurnRecord | None = None
        """This turn has run a command since the last full scan."""
        self._fresh: Snapshot | None = None
        """This snapshot was taken just now, so the next step can reuse it."""
        self._depth = ScanDepth.EVERYTHING
        """The next full scan goes this deep."""
        self._complete: Snapshot | None = None
        """`record_missed` took this, so a full scan need not read live files again."""
        self._is_large: bool | None = None
        self._awaits_checkpoint = False
        self._watchers: list[SaveWatcher] = []
        self._sync = DiskSync(store.path)

    def cover(self, roots: Sequence[Path]) -> None:
        """Sets the folders to record, from the next call on."""
        # Commands may write to the git folder of a worktree, or of a project that is a subfolder.
        shared = (Path(git) for git in self.store.git_folders[-1:])
        outside = (git for git in shared if not any(map(git.is_relative_to, roots)))
        self._own_roots, self._roots = roots, [str(root) for root in (*roots, *outside)]

    def start(self, session: str, seq: int, prompt: str, *, is_edit: bool = False) -> TurnRecord:
        """Takes a new turn's checkpoint. Call `before` next."""
        recover(self.store)
        self.store.live_files.clear()
        if is_edit and self._has_many_files():
            self._fresh, self._next_full_scan = None, 0.0
        else:
            self._fresh = self._full_scan()
        self._awaits_checkpoint, checkpoint = self._fresh is None, self._fresh or {}
        started = journal.Started(session, seq, one_line(prompt, 200), time.time(), checkpoint)
        return Journal(self.store).start(started)

    def before(
        self,
        turn: TurnRecord,
        paths: Sequence[Path],
        *,
        is_edit: bool,
        writes: Writes = Writes(),  # noqa: B008
        is_check: bool = False,
    ) -> CallStart:
        """Records the start of a call. An edit changes only `paths`; other calls name them."""
        self.after()
        is_due = time.monotonic() > self._next_full_scan or any(map(os.path.isdir, writes.paths))
        if is_due and not is_edit and self._fresh is None:
            self._fresh = self._full_scan()
        is_fresh = self._fresh is not None
        step = self.step(paths, is_edit=is_edit)
        # A command whose reach is unknown could destroy a save that the quick scan did not see.
        may_be_stale = not (is_edit or writes.exact or is_fresh)
        if may_be_stale and (
            self.store.has_stale_copy() or self.store.has_missed(only_ignored=True)
        ):
            self._fresh = self._full_scan()
            step = self.step(paths)
        if self._awaits_checkpoint and not is_edit:
            self.store.keep(turn.id, {f: e for f, e in step.folders.items() if f in self._roots})
            self._awaits_checkpoint = False
        step = replace(step, writes=sorted(writes.paths), exact=writes.exact, is_check=is_check)
        turn.add(step)
        self._sync.request()
        self.open, self.waits, self.edited_ns = turn, [], 0
        self._is_instant = is_edit or writes.instant
        self._scanned = self._scanned if is_edit else turn
        if not is_edit:
            self.watch(turn, step)
        return step

    def watch(self, turn: TurnRecord, step: CallStart, *, is_job: bool = False) -> None:
        """Keeps every version of the step's files from now until `stop_watching`."""
        self.stop_watching()
        is_instant = self._is_instant and not is_job
        watcher = SaveWatcher(self.store, turn.id, step, is_job=is_job, is_instant=is_instant)
        watcher.start()
        self._watchers.append(watcher)

    def stop_watching(self) -> None:
        for watcher in self._watchers:
            watcher.stop()
        self._watchers = [watcher for watcher in self._watchers if watcher.is_alive()]

    def wait_for_versions(self) -> None:
        """Waits until the versions seen during the calls that have ended are stored."""
        for watcher in self._watchers:
            if watcher.is_stopped:
                watcher.join()

    def step(self, paths: Sequence[Path], *, is_edit: bool = False) -> CallStart:
        """Saves the present state of all that a call may change."""
        self._heartbeat = self._heartbeat or Heartbeat(self.store.path / "pulses")
        began, fresh, self._fresh = time.time(), self._fresh, None
        inside = (path for path in paths if any(map(path.is_relative_to, self._own_roots)))
        names = [name for path in inside for name in _with_missing_parents(str(path))]
        folders: Snapshot = {}
        if not is_edit:
            folders = self._take(self._roots) if fresh is None else dict(fresh)
            for folder in folders if fresh is None else ():  # no call was running
                self.store.live_files |= self.store.reports[folder].rewritten
            whole = tuple(os.path.join(folder, "") for folder in folders)
            loose = (n for n in names if not os.path.join(n, "").startswith(whole))
            folders |= self._take([n for n in loose if os.path.isdir(n) or not os.path.lexists(n)])
        named = {name: self.store.look(name, any_size=is_edit) for name in names}
        return CallStart(self._heartbeat.path.name, began, folders, named, is_edit)

    def after(self) -> list[Change]:
        """Records and returns what the open call changed. After a failure, call it again."""
        turn, store = self.open, self.store
        if turn is None or (step := turn.step) is None:
            return []
        if not step.is_edit:
            self.stop_watching()
        late, self._ended_ns = self._ended_ns, self._ended_ns or time.time_ns()
        changes = _since(store, step, ScanDepth.SOURCE_AND_IGNORED if late else ScanDepth.SOURCE)
        for wait in self.waits:
            changes = [c for c in changes if _changed_ns(store, c) not in wait]
        resaved = self.edited_ns and any(_changed_ns(store, c) > self.edited_ns for c in changes)
        record = _attributed(store, turn, step, changes, late)
        turn.add(replace(record, overlapped=bool(resaved) or not self._is_instant))
        self.open, self._ended_ns = None, 0
        self._sync.request()
        return record.changes

    def record_missed(self) -> list[Change]:
        """Records the writes that the quick scans around the turn's commands could not see."""
        turn, self._scanned = self._scanned, None
        if turn is None or self.open or not (self.store.live_files or self.store.has_missed()):
            return []
        before = self._take(self._roots)
        self._complete = self._take(self._roots, ScanDepth.EVERYTHING)
        changes = self.store.changes(before, self._complete)
        if changes:
            turn.add(Noticed(changes, time.time(), [c.path for c in changes], "unwatched"))
        return changes

    def close(self) -> None:
        self.stop_watching()
        self.wait_for_versions()
        self._sync.close()
        if self._heartbeat:
            self._heartbeat.close(unfinished_ns=self._ended_ns)

    def _has_many_files(self) -> bool:
        if self._is_large is None:
            self._is_large = self.store.has_over(MAX_FILES_BEFORE_EDIT, map(str, self._own_roots))
        return self._is_large

    def _full_scan(self) -> Snapshot:
        began, self._complete = time.monotonic(), None
        self.record_missed()
        snapshot = self._complete or self._take(self._roots, self._depth)
        now, self._depth = time.monotonic(), ScanDepth.SOURCE_AND_IGNORED
        self._next_full_scan = now + max(FULL_SCAN_SECONDS, (now - began) * FULL_SCAN_COST_FACTOR)
        return snapshot

    def _take(self, folders: Sequence[str], depth: ScanDepth = ScanDepth.SOURCE) -> Snapshot:
        snapshot: Snapshot = {}
        take = partial(self.store.take, on_progress=self._on_progress, depth=depth)
        for folder in folders:
            try:
                if folder not in self.too_large:
                    snapshot |= take([folder])
            except TooManyFilesError as error:
                self.too_large[folder] = str(error)
            if folder in self.too_large:
                gits = [git for git in self.store.git_folders[-1:] if git.startswith(f"{folder}/")]
                snapshot |= take(gits) if gits else {}
        return snapshot


def recover(store: SnapshotStore) -> None:
    """Completes the record of calls that were running when their process was killed."""
    for heartbeat, death in killed_runs(store.path / "pulses"):
        for turn in Journal(store).turns():
            if turn.step and turn.step.pulse == heartbeat.name:
                changes = _since_kill(store, turn, turn.step)
                turn.add(_attributed(store, turn, turn.step, changes, death))
            if turn.watching and turn.watching.step and turn.watching.step.pulse == heartbeat.name:
                catch_up(store, turn, until_ns=death)
                turn.add(journal.Watching(None))
        heartbeat.unlink(missing_ok=True)


def _since_kill(store: SnapshotStore, turn: TurnRecord, step: CallStart) -> list[Change]:
    """A power cut can take the step's own snapshot. Then the turn's checkpoint stands in."""
    for folders in (step.folders, turn.started.checkpoint):
        with suppress(DamagedError):
            return _since(store, replace(step, folders=folders), ScanDepth.EVERYTHING)
    return _since(store, replace(step, folders={}), ScanDepth.EVERYTHING)


def catch_up(
    store: SnapshotStore,
    turn: TurnRecord,
    *,
    now: Snapshot | None = None,
    written: Collection[str] = (),
    until_ns: int = 0,
) -> tuple[TurnRecord, list[Change]]:
    """Records what changed while the turn's job was watched, and returns the turn it went to.

    Any process may, at any time. `written` are the paths that a job is known to have changed.
    """
    watching = turn.watching
    if watching is None or (step := watching.step) is None:
        return turn, []
    turns = (turn, *Journal(store).turns(written_after=step.time - 2, but=turn))
    writes = [write for each in turns for write in each.writes if write.time > step.time]
    writes.sort(key=lambda write: write.time)
    known = {change.path: change.after for write in writes for change in write.changes}
    found = _since(store, step, ScanDepth.SOURCE_AND_IGNORED, now)
    found = _without_later(store, found, until_ns)
    found = [c for c in found if c.is_saved or c.path not in known]
    found = [c._replace(before=known.get(c.path, c.before)) for c in found]
    changes = [change for change in found if change.before != change.after]
    # Bringing a file back loses nothing, whoever deleted it.
    unsure = [c.path for c in changes if c.path not in written and (c.after or watching.idle)]
    if turn.undone and len(unsure) < len(changes):
        started = replace(turn.started, time=time.time(), checkpoint=step.folders)
        turn = Journal(store).start(started)
    if changes:
        turn.add(Noticed(changes, time.time(), unsure))
    return turn, changes


def _with_missing_parents(path: str) -> list[str]:
    """Returns a path and the folders above it that writing to it would create."""
    names = [path]
    while not os.path.lexists(parent := os.path.dirname(names[-1])):
        names.append(parent)
    return names


def _since(
    store: SnapshotStore, step: CallStart, depth: ScanDepth, now: Snapshot | None = None
) -> list[Change]:
    now = now or {}
    if missing := [folder for folder in step.folders if folder not in now]:
        now = now | store.take(missing, most_files=sys.maxsize, depth=depth)
    found = {c.path: _with_last_save(store, step, c) for c in store.changes(step.folders, now)}
    for path, before in step.paths.items():
        change = Change(path, before, store.look(path, any_size=step.is_edit), step.is_edit)
        # Of a folder, a snapshot knows more: whether what is in it was saved.
        if change.before != change.after and not (change.is_folder and path in found):
            found[path] = change
    return list(found.values())


def _with_last_save(store: SnapshotStore, step: CallStart, change: Change) -> Change:
    """A linked file may have been saved unseen before the call, and its link holds that version."""
    before, after = change.before, change.after
    if before and (id := store.objects.relink(before.id, written_before=step.time)):
        is_still_there = after and after.id == id
        return change if is_still_there else change._replace(before=Entry(before.mode, id))
    return change


def _attributed(
    store: SnapshotStore, turn: TurnRecord, step: CallStart, changes: list[Change], ended_ns: int
) -> CallEnd:
    """Builds the record of a step's end. `ended_ns` is 0 unless it ended earlier, as by a kill."""
    changes = _without_later(store, changes, ended_ns)
    doubts: dict[str, Doubt] = {}
    if step.exact:
        doubts |= dict.fromkeys(_outside(step.writes, changes), "other")
    if changes and not step.is_edit:
        changes, shared = _without_other_sessions(store, turn, step, changes)
        doubts |= dict.fromkeys(shared, "session")
    if ended_ns:
        doubts |= dict.fromkeys(_changed_after_kill(store, changes, ended_ns), "kill")
    if step.is_check:  # the user is free to work meanwhile, and a new file destroys nothing
        changes = [change for change in changes if change.before]
        doubts = {c.path: "check" for c in changes if not c.is_vcs or _changed_ns(store, c)}
    return CallEnd(changes, ended_ns / 1e9 or time.time(), doubts, overlapped=not step.is_edit)


def _changed_after_kill(store: SnapshotStore, changes: list[Change], ended_ns: int) -> list[str]:
    """A command that was busy writing files goes on for a moment, so those are still its own."""
    ages = {change.path: _changed_ns(store, change) - ended_ns for change in changes}
    was_busy = sum(-_LAST_MOMENT_NS < age < 0 for age in ages.values()) >= _BUSY_FILES
    return [path for path, age in ages.items() if age >= (_LAST_MOMENT_NS if was_busy else 0)]


def _outside(written: Collection[str], changes: list[Change]) -> list[str]:
    """Returns the changed paths that are neither in a written path nor a folder above one."""
    tops = set(map(Path, written))
    above = {str(parent) for top in tops for parent in top.parents}
    paths = (Path(c.path) for c in changes if not (c.is_folder and c.path in above))
    return [str(path) for path in paths if tops.isdisjoint((path, *path.parents))]


def _without_later(store: SnapshotStore, changes: list[Change], ended_ns: int) -> list[Change]:
    latest = ended_ns + _KILL_GRACE_NS
    return [c for c in changes if not ended_ns or c.before or _changed_ns(store, c) < latest]


def _without_other_sessions(
    store: SnapshotStore, turn: TurnRecord, step: CallStart, changes: list[Change]
) -> tuple[list[Change], list[str]]:
    """Drops what others recorded during the step. Also returns the paths that may be theirs."""
    alone = len(os.listdir(store.path / "pulses")) < 2
    since = step.time - (2 if alone else _MAX_CALL_SECONDS)
    others = Journal(store).turns(written_after=since, but=turn)
    writes = (w for other in others for w in other.writes if not isinstance(w, Noticed))
    theirs: dict[str, Entry | None] = {}
    disputed: set[str] = set()
    for write in sorted((w for w in writes if w.time >= step.time), key=lambda w: w.time):
        doubts = write.doubts if isinstance(write, CallEnd) else {}
        theirs |= {c.path: c.after for c in write.changes if c.path not in doubts}
        disputed |= {path for path, doubt in doubts.items() if doubt == "session"}
    changes = [c._replace(before=theirs.get(c.path, c.before)) for c in changes]
    changes = [change for change in changes if change.before != change.after]
    for running in filter(None, (other.step for other in others)):
        disputed.update(running.paths if running.is_edit else running.writes)
        reach = tuple(os.path.join(folder, "") for folder in running.folders)
        within = (c for c in changes if f"{c.path}/".startswith(reach))
        disputed |= {c.path for c in within if _changed_ns(store, c) >= running.time * 1e9}
    own = set(step.writes)
    own |= {os.path.dirname(path) for path in own}
    return changes, [c.path for c in changes if c.path in disputed and c.path not in own]


def _changed_ns(store: SnapshotStore, change: Change) -> int:
    """Returns when a change was made, or 0 for a deletion, which leaves no time behind."""
    inner = store.objects.changes_inside(*change[:3]) if change.is_vcs else [change]
    statuses = (lstat_in_place(each.path) for each in inner if each.after)
    return max((status.st_ctime_ns for status in statuses if status), default=0)
