"""Records what changes outside the agent's calls while one of its jobs is alive.

The disk does not say whether the job or the user did it. So all of it is saved, and a plain undo
takes back only what is all but certainly the job's, or costs the user nothing.
"""

import time
from collections.abc import Collection

from msgspec.structs import replace

from kthulu.workspace.changes.command_paths import named_paths, written_paths
from kthulu.workspace.changes.journal import CallStart, Journal, TurnRecord, Watching
from kthulu.workspace.changes.objects import Change
from kthulu.workspace.changes.recorder import ChangeRecorder, catch_up
from kthulu.workspace.job import Job
from kthulu.workspace.workspace import Workspace


class JobWatcher:
    """Its methods block, and run on the recorder's thread."""

    def __init__(self, recorder: ChangeRecorder, workspace: Workspace) -> None:
        self.idle = False
        """This is true while no turn is running."""
        self.turn: TurnRecord | None = None
        """Changes are recorded in this turn for as long as a job is watched."""
        self._store, self._recorder = recorder.store, recorder
        self._guard, self._running = workspace.guard, workspace.writing
        self._pending_writes: dict[Job, set[str]] = {}
        """These are the paths that each job plainly writes, and has not been seen to change."""

    def has_ended(self) -> bool:
        return any(not job.may_write for job in tuple(self._pending_writes))

    def end_call(self) -> list[Change]:
        """Records a call's end. Jobs are counted before the scan, so that none ends unseen."""
        turn = self._recorder.open
        step = turn.step if turn else None
        if turn is None or step is None or step.is_edit:
            return self._seen(self._recorder.after())
        new = [job for job in self._running() if job not in self._pending_writes]
        changes = self._recorder.after()
        for job in new:
            self._pending_writes[job] = set(written_paths(job.command, self._guard).paths)
        self._seen(changes)
        if new and self.turn:
            return changes + self.record()
        if new:
            self._watch(turn, step)
        elif self.turn:
            self._recorder.watch(self.turn, step, is_job=True)
        return changes

    def record(
        self, *, then: TurnRecord | None = None, stopped: Collection[Job] = ()
    ) -> list[Change]:
        """Records what has changed. A job that lives on is watched for `then`, if given."""
        if self.turn is None or self._recorder.open:
            return []
        turn = Journal(self._store).get(self.turn.id) if self.turn.is_stale() else self.turn
        assert turn is not None  # nothing is pruned while a store is open
        pending = self._pending_writes
        alive = {job: paths for job, paths in pending.items() if job.may_write}
        written = {path for job in pending.keys() - {*alive, *stopped} for path in pending[job]}
        named = [path for job in alive for path in named_paths(job.command, self._guard)]
        step = self._recorder.step(named)
        target, changes = catch_up(self._store, turn, now=step.folders, written=written)
        target = then or target
        if not alive or target.id != turn.id:
            turn.add(Watching(None))
        self.turn, self._pending_writes = None, alive
        self._recorder.stop_watching()
        if alive:
            self._watch(target, replace(step, time=time.time()))
        return self._seen(changes)

    def _watch(self, turn: TurnRecord, step: CallStart) -> None:
        turn.add(Watching(step, self.idle))
        self.turn = turn
        self._recorder.watch(turn, step, is_job=True)

    def _seen(self, changes: list[Change]) -> list[Change]:
        for paths in self._pending_writes.values():
            paths.difference_update(change.path for change in changes)
        return changes
