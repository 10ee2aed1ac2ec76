"""Connects a session to the recorder, whose blocking work stays off the event loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from kthulu.config.settings import CheckpointSettings
from kthulu.core.prompts import read_prompt
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action
from kthulu.store.annotations import set_undone
from kthulu.workspace.changes.command_paths import Writes, named_paths, written_paths
from kthulu.workspace.changes.jobs import JobWatcher
from kthulu.workspace.changes.journal import Journal, TurnRecord
from kthulu.workspace.changes.location import remove_expired
from kthulu.workspace.changes.objects import Change, net_changes
from kthulu.workspace.changes.protection import WriteProtection
from kthulu.workspace.changes.recorder import ChangeRecorder
from kthulu.workspace.changes.report import list_names, without_parent_folders
from kthulu.workspace.changes.store import SnapshotStore
from kthulu.workspace.changes.undo import Undo
from kthulu.workspace.workspace import Workspace

T = TypeVar("T")
_PROGRESS_SECONDS = 0.5
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.5


class _CancelledError(Exception):
    pass


class ChangeTracker:
    """Runs one session's recording on a thread of its own, in the order that it was asked for."""

    def __init__(
        self, settings: CheckpointSettings, workspace: Workspace, context: Context
    ) -> None:
        guard = workspace.guard
        self.store = SnapshotStore(guard.root, settings)
        self.undo = Undo(self.store, context.id, set_undone)
        """Call its methods through `run`."""
        past = context.state.events
        self.undo.inherited = {
            event.id for event in past if isinstance(event, ev.CheckpointCreated)
        }
        self.in_call = False
        self._guard, self._shell, self._context = guard, workspace.shell, context
        self._recorder = ChangeRecorder(self.store, guard.roots, self._on_progress)
        self._protection = WriteProtection(self.store, guard)
        self._jobs = workspace.writing
        self._job_watcher = JobWatcher(self._recorder, workspace)
        self._poller: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1)
        self._turn: TurnRecord | None = None
        self._announced = ""
        """This is the id of the latest turn that the session's log names."""
        self._warned: set[str] = set()
        self._ending: asyncio.Future[None] | None = None
        self._cancelled = False
        self._reported = 0.0

    async def run(self, work: Callable[[], T]) -> T:
        """Runs blocking work after all the work that was asked for earlier."""
        try:
            return await self._loop.run_in_executor(self._thread, self._reset_and_run, work)
        except asyncio.CancelledError:
            self._cancelled = True
            raise

    async def run_between_turns(self, work: Callable[[], T]) -> T:
        """Completes the record, of which a full disk may have kept the end, then runs `work`."""
        await self.after()
        await self.check_jobs()
        await self.run(self._recorder.wait_for_versions)
        return await self.run(work)

    async def before(self, prompt: ev.UserMessage | None, action: Action | None) -> None:
        """Records the start of a call or, without `action`, of a check.

        A check between turns has no `prompt`, and joins the latest turn.
        """
        recorder = self._recorder
        command, edited = (action.command, action.paths) if action else ("", ())
        is_write = action and action.effect == "write" and not action.changes_other_files
        is_edit = bool(is_write and edited)

        def work() -> TurnRecord:
            self._job_watcher.end_call()
            recorder.cover(self._guard.roots)
            turn = self._turn_for(prompt, is_edit=is_edit)
            self._note_changes(self._job_watcher.record(then=turn))
            paths = (*edited, *named_paths(command, self._guard))
            writes = written_paths(command, self._guard) if command else Writes()
            step = recorder.before(turn, paths, is_edit=is_edit, writes=writes, is_check=not action)
            if not is_edit:
                self._protection.update(step, command)
            return turn

        self.in_call = True
        turn = self._turn = await self.run(work)
        if action and turn.id != self._announced:
            self._announced = turn.id
            self._context.emit(ev.CheckpointCreated(turn.id))
        for root in map(str, self._guard.roots):
            if why := recorder.too_large.get(root):
                self._warn(
                    root,
                    f"Undo covers only the files that the agent edits or names in a command in "
                    f"{root}: {why}. Start in a smaller folder, or raise checkpoints.most_files.",
                )

    async def exposed(self) -> str:
        """Names what the command that `before` recorded could destroy for good, if anything."""
        step, too_large = self._turn and self._turn.step, self._recorder.too_large
        if not (step and self._shell.confined and (self._protection.uncopied or too_large)):
            return ""
        backend = (await self._shell.sandbox()).backend
        is_enforced = backend is None or backend.name != "Landlock"
        paths = self._protection.exposed(step, too_large, is_enforced=is_enforced)
        return list_names(self.store, paths)

    async def copy_large_files(self) -> None:
        """Ends the open call and copies what was too large. Call `before` again afterwards."""
        await self.after()
        await self.run(lambda: self.store.copy_uncopied(self._on_progress))

    def has_turn(self, prompt: ev.UserMessage | None) -> bool:
        return bool(prompt and self._turn and self._turn.started.seq == prompt.seq)

    async def head_before_commit(self, command: str) -> str | None:
        """Returns the current commit for `others_files`, or None if there will be none to judge."""
        if "commit" not in command:
            return None
        from kthulu.workspace.changes.commits import head, is_merging
        from kthulu.workspace.git_commands import commits

        if not commits(command):
            return None
        root = self._guard.root
        return await self.run(lambda: None if is_merging(root) else head(root))

    async def others_files(self, old_head: str) -> str:
        """Names the files in which the latest call committed someone else's edits."""
        from kthulu.workspace.changes.commits import others_files

        with suppress(OSError, KthuluError):
            return list_names(
                self.store, await self.run(lambda: others_files(self.store, old_head))
            )
        return ""

    def _turn_for(self, prompt: ev.UserMessage | None, *, is_edit: bool) -> TurnRecord:
        turn = self._turn
        if turn and turn.is_stale():  # after `kthulu undo`, what follows is a new turn
            turn = Journal(self.store).get(turn.id)
        if turn and not turn.undone and (prompt is None or turn.started.seq == prompt.seq):
            return turn
        seq = (prompt or self._context.state.events[-1]).seq
        text = prompt.text if prompt else "The project's checks"
        return self._recorder.start(self._context.id, seq, text, is_edit=is_edit)

    def after(self) -> "asyncio.Future[None]":
        """Starts to record the end of the call. After a failure, `before` tries again."""
        self.in_call = False
        self._ending = self._start(self._job_watcher.end_call)
        if self._jobs() and (self._poller is None or self._poller.done()):
            self._poller = self._loop.create_task(self._poll_jobs())
        return asyncio.shield(self._ending)

    def check_jobs(self, *, idle: bool | None = None) -> "asyncio.Future[None]":
        """Starts to record what jobs have changed. `idle` says whether a turn has ended."""

        def work() -> list[Change]:
            if idle is not None:
                self._job_watcher.idle = idle
            return self._job_watcher.record() + (self._recorder.record_missed() if idle else [])

        return asyncio.shield(self._start(work))

    def note_edit_written(self) -> None:
        self._recorder.edited_ns = time.time_ns()

    def note_wait(self, asked: float, answered: float) -> None:
        """Notes that the call waited for the user. A file's time can lag the clock by a tick."""
        self._recorder.waits.append(range(int((asked + 0.001) * 1e9), int((answered - 0.02) * 1e9)))

    async def wait_for_end(self) -> None:
        """Waits until the end of the latest call is recorded."""
        if self._ending and not self._ending.done():
            await asyncio.shield(self._ending)

    async def restore_set_aside(self) -> None:
        if any(turn.undone and turn.undone.aside for turn in await self._turns()):
            report = await self.run(self.undo.restore_set_aside)
            text = "Kthulu was ended while these changes were set aside for a check. They are back."
            self._context.emit(ev.Notice(f"{text}\n{report}"))

    async def tell_of_undos(self) -> None:
        """Tells the model of each turn whose changes it wrongly believes there, or gone."""
        believed: dict[str, bool] = {}
        for event in self._context.state.standing():
            if isinstance(event, ev.CheckpointCreated):
                believed[event.id] = True
            elif isinstance(event, ev.Note) and event.topic.startswith(("undone:", "standing:")):
                kind, _, id = event.topic.partition(":")
                believed[id] = kind == "standing"
        for turn in await self._turns():
            changes = net_changes(turn.undoing if turn.undone else turn.changes)
            if changes and believed.get(turn.id, False) == bool(turn.undone):
                kind = "undone" if turn.undone else "standing"
                files = list_names(self.store, (c.path for c in without_parent_folders(changes)))
                prompt = one_line(turn.started.prompt, 60)
                text = read_prompt(__file__, kind, prompt=prompt, files=files)
                self._context.emit(ev.Note(text, f"{kind}:{turn.id}"))

    async def close(self) -> None:
        if self._poller:
            self._poller.cancel()
        stopped = self._jobs()  # the session would end them next, with nobody left to look
        await asyncio.gather(*(job.stop() for job in stopped))

        def work() -> None:
            with suppress(OSError, KthuluError):
                self._job_watcher.end_call()
                self._note_changes(self._job_watcher.record(stopped=stopped))
            self._recorder.close()
            with suppress(OSError, KthuluError):
                Journal(self.store).prune()
            self.store.close()
            remove_expired()

        await self.run(work)
        self._thread.shutdown()

    async def _turns(self) -> list[TurnRecord]:
        """Returns this session's turns, less those that were pruned."""
        ids = [e.id for e in self._context.state.events if isinstance(e, ev.CheckpointCreated)]
        return await self.run(lambda: list(filter(None, map(Journal(self.store).get, ids))))

    def _start(self, record: Callable[[], list[Change]]) -> "asyncio.Future[None]":
        def work() -> None:
            with suppress(OSError, KthuluError, _CancelledError):
                self._note_changes(record())

        return self._loop.run_in_executor(self._thread, self._reset_and_run, work)

    def _reset_and_run(self, work: Callable[[], T]) -> T:
        self._cancelled, self._reported = False, time.monotonic()
        return work()

    async def _poll_jobs(self) -> None:
        """Polls for the end of jobs: the sooner it is seen, the fewer changes are in doubt."""
        await self.wait_for_end()
        while self._job_watcher.turn or self._jobs():
            await asyncio.sleep(_POLL_SECONDS)
            if self._job_watcher.has_ended() and not self.in_call:
                await self.check_jobs()
                if self._job_watcher.has_ended():  # a full disk, most likely
                    await asyncio.sleep(_RETRY_SECONDS)

    def _note_changes(self, changes: list[Change]) -> None:
        """Notes which files the agent created, and warns of those that are gone for good."""
        self._protection.created.update(c.path for c in changes if c.before is None)
        has = self.store.objects.has
        lost = (c for c in changes if c.before and not (c.before.is_folder or has(c.before.id)))
        gone = (c for c in lost if not (c.after and c.after.is_folder))  # else only now saved
        if names := list_names(self.store, (change.path for change in gone)):
            text = f"Undo cannot bring back {names}: checkpoints hold no copy."
            self._loop.call_soon_threadsafe(self._warn, names, text)

    def _warn(self, about: str, text: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            self._context.warn(text)

    def _on_progress(self, done: int, total: int) -> None:
        if self._cancelled:
            raise _CancelledError
        if total and time.monotonic() - self._reported > _PROGRESS_SECONDS:
            self._reported = time.monotonic()
            progress = ev.Progress("Saving a checkpoint", done, total, "bytes")
            self._loop.call_soon_threadsafe(self._context.emit, progress)
