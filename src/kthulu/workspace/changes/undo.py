"""Undoes and redoes whole turns."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.runtime import locks
from kthulu.workspace.changes import revert, versions
from kthulu.workspace.changes.journal import Doubt, Journal, Redone, TurnRecord, Undoing, Undone
from kthulu.workspace.changes.objects import Change, DamagedError, Entry, net_changes
from kthulu.workspace.changes.recorder import catch_up, recover
from kthulu.workspace.changes.report import (
    Copies,
    file_count,
    generated_folders,
    list_names,
    possible_saves,
    summary,
    without_parent_folders,
)
from kthulu.workspace.changes.revert import CHANGED_SINCE, IN_USE, Reversal
from kthulu.workspace.changes.store import SnapshotStore

OnUndo = Callable[[str, int, bool], None]
"""An undo or redo calls this with the session, the prompt's `seq` and whether it is undone."""

_DOUBTS: dict[Doubt, str] = {
    "job": "a background job or you changed it",
    "check": "a check or you changed it",
    "session": "this or another session changed it",
    "kill": "the interrupted command or you changed it",
    "unwatched": "a command or you changed it",
    "other": "you or another program changed it",
}


class Undo:
    """Undoes and redoes one session's turns, or without `session` all of the project's."""

    def __init__(
        self, store: SnapshotStore, session: str | None = None, on_undo: OnUndo | None = None
    ) -> None:
        self._store, self._session, self._on_undo = store, session, on_undo
        self.inherited: set[str] = set()
        """A fork also takes back the turns with these ids, which its original made."""
        self._destroyed: dict[tuple[Change, ...], list[str]] = {}

    def turns(self) -> list[TurnRecord]:
        """Returns the turns that changed something or are doing so, the oldest first."""
        recover(self._store)
        journal = Journal(self._store)
        turns = journal.turns()
        if watched := [turn for turn in turns if self._is_watched(turn)]:
            for turn in watched:
                catch_up(self._store, turn)
            turns = journal.turns()
        listed: list[TurnRecord] = []
        for turn in filter(self._is_own, turns):
            if turn.step or turn.undone or self._has_changes(turn):
                listed.append(turn)
            elif all(t.undone and t.undone.time < turn.started.time for t in listed):
                listed += [turn] * self._replaced_a_save(turn)
        return listed

    def destroyed(self, changes: list[Change]) -> list[str]:
        """Returns the paths in version control folders that an undo would bring back."""
        from kthulu.workspace.changes import git_data

        if (key := tuple(changes)) not in self._destroyed:
            plans = git_data.plans(self._store, changes)
            paths = ([*(change.path for change in plan.changes), *plan.left] for plan in plans)
            self._destroyed[key] = [path for each in paths for path in each]
        return self._destroyed[key]

    def undo(self, *, force: bool = False) -> str:
        """Undoes the latest turn. `force` first finishes an undo that had to leave files."""
        with self._locked():
            turns = self.turns()
            for turn in _last_undone(turns) if force else ():
                assert turn.undone
                paths = set(turn.undone.left)
                left = [c for c in turn.all_changes + turn.all_vcs_changes if c.path in paths]
                if left and not any(not t.undone and t.time > turn.undone.time for t in turns):
                    return self._undo(turn, left, turn.undone.time, force=True)
            if not (standing := [turn for turn in turns if not turn.undone]):
                nothing = f"There is nothing to undo in {self._where}."
                copies = [self._export_replaced(turn) for turn in self._passed_over(turns, 0)]
                raise KthuluError(f"{nothing}\n{possible_saves(self._store, [], copies)}".strip())
            last = standing[-1]
            later = self._passed_over(turns, last.started.time)
            return self._undo(last, _undoable(last), time.time(), later, force=force)

    def rewind(self, seq: int) -> str:
        """Undoes every turn from the prompt with this `seq` on, as one step for `redo`."""
        with self._locked():
            listed, now = self.turns(), time.time()
            later = [t for t in self._passed_over(listed, 0) if t.started.seq >= seq]
            turns = [t for t in listed[::-1] if t.started.seq >= seq and not t.undone]
            # One that replaced a save is a step here, so that its report says so.
            turns += filter(self._replaced_a_save, later)
            turns.sort(key=lambda turn: turn.time or turn.started.time, reverse=True)
            for turn in later:
                self._export_replaced(turn)
            return "\n".join(self._undo(turn, _undoable(turn), now) for turn in turns)

    def redo(self, *, if_any: bool = False) -> str:
        with self._locked():
            reports = list(map(self._redo, _last_undone(self.turns())))
            if not reports and not if_any:
                raise KthuluError(f"There is nothing to redo in {self._where}.")
            return "\n".join(reports)

    def restore_set_aside(self) -> str:
        """Puts back what the first release had set aside for a check when it was killed."""
        with self._locked():
            return "\n".join(self._redo(t) for t in self.turns() if t.undone and t.undone.aside)

    def latest_time(self, *, redo: bool, force: bool) -> float:
        """Returns the time of what `redo` or `undo` would take back, or 0 if there is nothing."""
        turns = self.turns()
        undone = (turn.undone for turn in _last_undone(turns) if turn.undone)
        times = [each.time for each in undone if redo or (force and each.left)]
        times += (turn.time or turn.started.time for turn in turns if not (redo or turn.undone))
        return max(times, default=0)

    def listing(self) -> str:
        rows = []
        for turn in self.turns():
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(turn.started.time))
            other = "git only" if self.destroyed(turn.all_vcs_changes) else "copies"
            files = file_count(turn.all_changes) if net_changes(turn.all_changes) else other
            state = "running" if turn.step else "undone" if turn.undone else files
            rows.append(f"{turn.id}  {when}  {state:>10}  {one_line(turn.started.prompt, 50)}")
        text = "\n".join(rows[::-1]) or f"The agent has changed nothing in {self._where}."
        if (copies := self._store.path / "replaced").is_dir() and any(copies.iterdir()):
            text += f"\nCopies of the versions that commands replaced are in {copies}."
        return text

    def diff(self, *, last: bool = False) -> str:
        standing = [turn for turn in self.turns() if not turn.undone][-1 if last else 0 :]
        changes = net_changes([change for turn in standing for change in turn.changes])
        link = self._store.objects.link
        linked = {c.path for c in changes if any(e and link(e.id) for e in (c.before, c.after))}
        diff = self._store.diff(change for change in changes if change.path not in linked)
        names = list_names(self._store, sorted(linked))
        return f"{diff}Packages and large files, not compared: {names}\n" if names else diff

    @property
    def _where(self) -> str:
        return "this session" if self._session else str(self._store.project)

    def _is_own(self, turn: TurnRecord) -> bool:
        return self._session in (None, turn.started.session) or turn.id in self.inherited

    def _has_changes(self, turn: TurnRecord) -> bool:
        return bool(net_changes(turn.all_changes) or self.destroyed(turn.all_vcs_changes))

    def _replaced_a_save(self, turn: TurnRecord) -> bool:
        """A command such as `git checkout .` can take away a save and leave all as it found it."""
        seen = versions.replaced(self._store, turn.id, turn.all_changes)
        files = {(each.path, each.entry.id) for each in seen if each.existed}
        return bool(files - versions.committed(self._store, files))

    def _is_watched(self, turn: TurnRecord) -> bool:
        """Returns whether a running session has a job alive and no call in progress."""
        step = turn.watching.step if turn.watching and not turn.step else None
        return step is not None and (self._store.path / "pulses" / step.pulse).exists()

    def _unsure(self, turn: TurnRecord) -> list[Change]:
        """Returns the doubtful changes that still stand, which only a forced undo reverts."""
        paths = {change.path for change in set(turn.all_changes) - set(_undoable(turn))}
        first = {c.path: c for c in reversed(turn.all_changes) if c.path in paths}
        return [c for path, c in sorted(first.items()) if self._store.look(path) != c.before]

    def _undo(
        self,
        turn: TurnRecord,
        changes: list[Change],
        now: float,
        passed_over: Sequence[TurnRecord] = (),
        *,
        force: bool = False,
    ) -> str:
        if turn.step:
            raise KthuluError(
                f"Session {turn.started.session} is changing files right now. "
                "Stop it or wait for it, then undo."
            )
        copies = [self._export_replaced(turn)]
        copies += (self._export_replaced(each, scratch=False) for each in passed_over)
        committed = _head_moved(self._store, turn, passed_over)
        reversal = self._store.plan(net_changes([c for c in changes if not c.is_vcs]), force=force)
        turn.add(Undoing(reversal.changes, time.time()))
        self._store.apply(reversal)
        taken = {c.path for c in reversal.changes if c.before and not c.before.is_folder}
        overlapped = taken.intersection(change.path for change in turn.overlapped)
        doubtful = sorted(overlapped.difference(generated_folders(self._store, overlapped)))
        left = [p for p, why in reversal.left.items() if why.startswith((CHANGED_SINCE, IN_USE))]
        left += self._undo_vcs(turn, [c for c in changes if c.is_vcs], reversal, force)
        if not turn.undone:
            unsure = self._unsure(turn)
            named = {c.path: _DOUBTS[turn.doubts[c.path]] for c in without_parent_folders(unsure)}
            for change in turn.all_vcs_changes:
                if change not in turn.vcs_changes and (destroyed := self.destroyed([change])):
                    named |= dict.fromkeys(destroyed, _DOUBTS[turn.doubts[change.path]])
                    unsure.append(change)
            reversal.left = named | reversal.left
            left += (change.path for change in unsure)
        turn.add(Undone(now, left))
        self._notify(turn)
        self._destroyed.clear()
        report = summary(self._store, "Undid", turn, reversal)
        if note := possible_saves(self._store, doubtful, copies, is_all=taken == set(doubtful)):
            report += f"\n{note}"
        if reversal.changes and committed:
            report += "\nNew commits and switches of branch since then stay."
        if left:
            command = "/undo force" if self._session else "kthulu undo --force"
            busy = any(why.startswith(IN_USE) for why in reversal.left.values())
            report += f"\n`{command}` also reverts what was left"
            report += f"{', once it is no longer in use' * busy}; redo brings it back."
        return report

    def _export_replaced(self, turn: TurnRecord, *, scratch: bool = True) -> Copies:
        """Writes out the files as they were during or between commands, which no undo shows.

        Without `scratch`, a file that only came and went is written out but not named.
        """
        seen = versions.replaced(self._store, turn.id, turn.all_changes)
        files = [(each.path, each.entry.id) for each in seen]
        doubtful, sure = set[tuple[str, Entry]](), set(turn.changes)
        for change in turn.all_changes:
            path, before, after, is_edit = change
            is_doubtful = bool(before and (path, before) in doubtful)
            by_others = change not in sure and turn.doubts[path] == "other"
            is_lost = is_doubtful and not (is_edit or by_others)
            if before and before.is_file and is_lost:
                is_kept = versions.starts_with(self._store.objects, after, before.id)
                files += [] if is_kept else [(path, before.id)]
            may_be_users = change in turn.overlapped or change not in sure
            if after and (may_be_users or (is_edit and is_doubtful)):
                doubtful.add((path, after))
        generated = generated_folders(self._store, (path for path, _ in files))
        patched = {each.path for each in seen if each.existed}
        files = [file for file in files if file[0] in patched or file[0] not in generated]
        written = versions.export(self._store, turn.id, list(dict.fromkeys(files)))
        named = {file for file in files if scratch or file[0] in patched}
        named -= versions.committed(self._store, named)
        paths = [path for path, _ in named.intersection(written)]
        return Copies(versions.export_folder(self._store, turn.id), paths, len(named) - len(paths))

    def _passed_over(self, listed: list[TurnRecord], since: float) -> list[TurnRecord]:
        """Returns the later turns that left all as they found it, and so are no step of an undo."""
        ids = {turn.id for turn in listed}
        turns = (t for t in Journal(self._store).turns(written_after=since) if t.id not in ids)
        return [turn for turn in turns if self._is_own(turn) and turn.started.time > since]

    def _undo_vcs(
        self, turn: TurnRecord, changes: list[Change], total: Reversal, force: bool
    ) -> list[str]:
        """Reverts git's data and adds to `total`. Returns the folders where `force` does more."""
        from kthulu.workspace.changes import git_data

        conflicts = False
        for reversal in git_data.plans(self._store, changes, force=force):
            # A redo must not delete from a repository: later commits may rest on what came back.
            if replaced := [c for c in reversal.changes if c.before and "/objects/" not in c.path]:
                turn.add(Undoing(replaced, time.time()))
            revert.apply(self._store.objects, reversal, self._store.attributes)
            total.changes += reversal.changes
            total.left |= reversal.left
            conflicts |= CHANGED_SINCE in reversal.left.values()
        return [change.path for change in changes if conflicts]

    def _redo(self, turn: TurnRecord) -> str:
        reversal = self._store.apply(self._store.plan(turn.undoing))
        turn.add(Redone(reversal.changes, time.time()))
        self._notify(turn)
        return summary(self._store, "Redid", turn, reversal)

    def _notify(self, turn: TurnRecord) -> None:
        if self._on_undo:
            self._on_undo(turn.started.session, turn.started.seq, bool(turn.undone))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with locks.exclusive(self._store.path / "description"):
                yield
        except OSError as error:
            raise KthuluError(
                f"Could not finish: {error.strerror or error}. Nothing is lost. Free some space or "
                f"check the permissions of {self._store.path}, then run it again."
            ) from None


def _undoable(turn: TurnRecord) -> list[Change]:
    """Returns what a plain undo reverts: the agent's changes, and deletions during its calls."""
    sure = set(turn.changes)
    in_call = {path for path, doubt in turn.doubts.items() if doubt in ("check", "other")}
    files = [c for c in turn.all_changes if c in sure or (not c.after and c.path in in_call)]
    return files + turn.vcs_changes


def _head_moved(store: SnapshotStore, turn: TurnRecord, later: Sequence[TurnRecord]) -> bool:
    """Returns whether the reflog has a new commit or branch. A stash logs a move to nowhere."""
    for git in store.git_folders[:1]:
        with suppress(OSError):
            log = Path(git, "logs/HEAD").read_bytes()
            start = 0
            # The log's times are whole seconds, so its saved text says better what is new.
            changes = (change for each in (turn, *later) for change in each.all_vcs_changes)
            saved = next((change.before for change in changes if change.path == git), None)
            if saved:
                from kthulu.workspace.changes.git_data import SavedGitFolder

                with suppress(DamagedError):
                    earlier = SavedGitFolder(store.objects, saved).read("logs/HEAD")
                    start = len(earlier) * log.startswith(earlier)
            elif Path(git, "logs/HEAD").stat().st_mtime <= turn.started.time:
                return False
            rows = re.findall(rb"(?m)^(\w+) (\w+) [^\t\n]*> (\d+) \S+\t?(.*)", log[start:])
            return any(
                (old != new or why.startswith(b"checkout:")) and int(when) >= int(turn.started.time)
                for old, new, when, why in rows
            )
    return False


def _last_undone(turns: list[TurnRecord]) -> list[TurnRecord]:
    last = max((turn.undone.time for turn in turns if turn.undone), default=None)
    return [turn for turn in turns if turn.undone and turn.undone.time == last]
