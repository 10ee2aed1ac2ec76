"""Stores what the agent changed in each turn, in one append-only file for each."""

import json
import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from kthulu.config.home import home, private_folder
from kthulu.workspace.changes import json_lines, versions
from kthulu.workspace.changes.objects import Change, Entry
from kthulu.workspace.changes.store import DAY, Snapshot, SnapshotStore

Doubt = Literal["job", "check", "session", "kill", "unwatched", "other"]
"""A doubt says why a change may not be the agent's."""


class Started(Struct, frozen=True, tag="started"):
    session: str
    seq: int
    """This is the `seq` of the turn's prompt in the session's log."""
    prompt: str
    time: float
    checkpoint: Snapshot


class CallStart(Struct, frozen=True, tag="step"):
    """A call is about to run, and this is the state of what it may change."""

    pulse: str
    """This names the heartbeat file of the run that made the call."""
    time: float
    folders: Snapshot
    paths: dict[str, Entry | None]
    is_edit: bool = False
    writes: list[str] = []
    """The command's text says that it changes these paths."""
    is_check: bool = False
    exact: bool = False
    """The command changes nothing outside `writes`."""


class CallEnd(Struct, frozen=True, tag="changed"):
    """A call has ended, and these are its changes."""

    changes: list[Change]
    time: float
    doubts: dict[str, Doubt] = {}
    """Someone else may have changed these paths."""
    overlapped: bool = False
    """The user may have saved one of these files while the call ran."""


class Watching(Struct, frozen=True, tag="watching"):
    """A job is alive, and `step` is the state of what it may change. It is None once none is."""

    step: CallStart | None
    idle: bool = False
    """No turn is running, so the user is the likelier author of a change."""


class Noticed(Struct, frozen=True, tag="noticed"):
    """These changes were seen outside any call."""

    changes: list[Change]
    time: float
    unsure: list[str]
    """The user may have changed these paths."""
    doubt: Doubt = "job"


class Undoing(Struct, frozen=True, tag="undoing"):
    """This is written before an undo touches any file, so that a redo can bring all back."""

    changes: list[Change]
    time: float


class Undone(Struct, frozen=True, tag="undone"):
    time: float
    """All the turns that one rewind took back have the same time."""
    left: list[str]
    aside: bool = False
    """Only the first release wrote this, while a check had the changes set aside."""


class Redone(Struct, frozen=True, tag="redone"):
    changes: list[Change] = []
    time: float = 0.0


Record = Started | CallStart | CallEnd | Watching | Noticed | Undoing | Undone | Redone


@dataclass
class TurnRecord:
    path: Path
    started: Started
    changes: list[Change] = field(default_factory=list)
    step: CallStart | None = None
    """This is the step that has not ended."""
    undone: Undone | None = None
    undoing: list[Change] = field(default_factory=list)
    time: float = 0.0
    """The turn's latest change began at this time."""
    size: int = 0
    writes: list[CallEnd | Noticed | Undoing | Redone] = field(default_factory=list)
    watching: Watching | None = None
    all_changes: list[Change] = field(default_factory=list)
    """This holds `changes` and, in order among them, those that may be someone else's."""
    doubts: dict[str, Doubt] = field(default_factory=dict)
    overlapped: set[Change] = field(default_factory=set)
    """Each of these `changes` could also be a save of the user's while a call ran."""
    vcs_changes: list[Change] = field(default_factory=list)
    all_vcs_changes: list[Change] = field(default_factory=list)
    """Changes to version control folders are kept apart from those to other files."""

    @property
    def id(self) -> str:
        return self.path.stem

    def is_stale(self) -> bool:
        """Returns whether another process has written to the turn's file."""
        return not self.path.exists() or self.path.stat().st_size != self.size

    def add(self, record: Record) -> None:
        self.size += json_lines.append(self.path, [record])
        self.apply(record)

    def apply(self, record: Record) -> None:
        match record:
            case CallStart():
                self.step = record
            case CallEnd():
                sure = self._add(record.changes, record.doubts)
                if sure and (step := self.step):
                    self.time = step.time
                    self.overlapped.update(sure if record.overlapped else ())
                self.writes.append(record)
                self.step = None
            case Watching():
                self.watching = record if record.step else None
            case Noticed():
                if self._add(record.changes, dict.fromkeys(record.unsure, record.doubt)):
                    self.time = record.time
                self.writes.append(record)
            case Undoing():
                self.writes.append(record)
                self.undoing += record.changes
            case Undone():
                self.undone = record
            case Redone():
                self.writes.append(record)
                self.undone, self.undoing = None, []

    def _add(self, changes: list[Change], doubts: dict[str, Doubt]) -> list[Change]:
        """Returns those that are the agent's."""
        sure = [change for change in changes if change.path not in doubts]
        self.changes += (change for change in sure if not change.is_vcs)
        self.vcs_changes += (change for change in sure if change.is_vcs)
        self.all_changes += (change for change in changes if not change.is_vcs)
        self.all_vcs_changes += (change for change in changes if change.is_vcs)
        self.doubts |= doubts
        return sure

    def entries(self) -> Iterator[Entry]:
        changes = self.all_changes + self.all_vcs_changes + self.undoing
        sides = [side for change in changes for side in (change.before, change.after)]
        for step in (self.step, self.watching.step if self.watching else None):
            sides += [*step.folders.values(), *step.paths.values()] if step else []
        return filter(None, sides)


class Journal:
    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._folder = store.path / "turns"

    def start(self, started: Started) -> TurnRecord:
        turn = TurnRecord(private_folder(self._folder) / f"{os.urandom(4).hex()}.jsonl", started)
        turn.add(started)
        self._store.keep(turn.id, started.checkpoint)
        return turn

    def get(self, id: str) -> TurnRecord | None:
        """Returns a turn, or None once it has been pruned."""
        return _read(self._folder / f"{id}.jsonl")

    def turns(self, *, written_after: float = 0, but: TurnRecord | None = None) -> list[TurnRecord]:
        """Returns the turns of every session, the oldest first."""
        found = []
        for path in self._folder.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime >= written_after and not (but and path == but.path):
                    found.append(_read(path))
        return sorted(filter(None, found), key=lambda turn: turn.time or turn.started.time)

    def prune(self) -> None:
        """Deletes old turns, daily or at a quarter over the limit. Call it just before closing."""
        settings, now = self._store.settings, time.time()
        stamp, paths = self._store.path / "pruned", list(self._folder.glob("*.jsonl"))
        if not stamp.exists():
            stamp.touch(0o600)
        due = stamp.stat().st_mtime < now - DAY or len(paths) > settings.turns * 1.25
        links = self._store.objects.large_links()
        if not (due or links) or not self._store.lock_exclusively():
            return
        if due:
            recent = self.turns(written_after=now - settings.days * DAY)
            # A run of turns that only ran the tests must not push out those that can be undone.
            seen = {turn.id: versions.read(self._store, turn.id) for turn in recent}
            replaced = {id for id, each in seen.items() if any(v.existed for v in each)}
            recent.sort(
                key=lambda t: bool(t.all_changes or t.step or t.vcs_changes or t.id in replaced)
            )
            kept = recent[-settings.turns :]
            for path in set(paths) - {turn.path for turn in kept}:
                self._store.forget(path.stem)
                shutil.rmtree(self._store.path / "replaced" / path.stem, ignore_errors=True)
                versions.log_path(self._store, path.stem).unlink(missing_ok=True)
                path.unlink()
            entries = [entry for turn in kept for entry in turn.entries()]
            self._store.sweep(entries + [each.entry for turn in kept for each in seen[turn.id]])
            stamp.touch()
        if links:  # one that stayed would keep the space of a file that the user deletes
            needed = self._store.objects.reachable(e for t in self.turns() for e in t.entries())
            for link in (each for each in links if each.name not in needed):
                link.unlink()


def erase_prompts(sessions: Collection[str]) -> None:
    """Blanks the prompts of these sessions' turns in every project. They can still be undone."""
    for path in home().glob("checkpoints/*/turns/*.jsonl"):
        with suppress(FileNotFoundError, ValueError), path.open("r+b") as file:
            status, head = os.fstat(file.fileno()), file.readline() + file.readline()
            started = msgspec.convert(json.loads(head), Started)
            if started.session in sessions:
                # In place and at the same length, since another process may be appending.
                old = json.dumps(started.prompt).encode()
                new = b'"(deleted)"' if len(old) >= len(b'"(deleted)"') else b'""'
                at = head.index(old, head.index(b'"prompt":') + len(b'"prompt":'))
                os.pwrite(file.fileno(), new.ljust(len(old)), at)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # turns expire by it


def _read(path: Path) -> TurnRecord | None:
    turn = None
    with suppress(FileNotFoundError):
        data = path.read_bytes()
        for record in json_lines.decode(data, Record):
            if isinstance(record, Started):
                turn = TurnRecord(path, record, size=len(data))
            elif turn:
                turn.apply(record)
    return turn
