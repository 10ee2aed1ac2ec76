"""One session's checkpoints: the blocking work, kept off the event loop and in order."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from kthulu.config.settings import CheckpointSettings
from kthulu.core.prompts import read_prompt
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action
from kthulu.store.annotations import set_undone
from kthulu.workspace.changes.command_paths import named_paths, only_unlinks, written_paths
from kthulu.workspace.changes.disk import lstat_in_place
from kthulu.workspace.changes.jobs import JobWatcher
from kthulu.workspace.changes.journal import Journal, Turn
from kthulu.workspace.changes.location import remove_expired
from kthulu.workspace.changes.objects import Change, link_id, net
from kthulu.workspace.changes.recorder import Recorder
from kthulu.workspace.changes.store import Store
from kthulu.workspace.changes.undo import Undo, fold_names, visible
from kthulu.workspace.guard import Guard
from kthulu.workspace.job import Job
from kthulu.workspace.protected import protected_in_git

T = TypeVar("T")
MAX_NAMES = 20
MAX_READ_ONLY = 200
_QUIET_SECONDS = 0.5
_POLL_SECONDS = 0.05


class _CancelledError(Exception):
    pass


class Tracker:
    def __init__(
        self,
        settings: CheckpointSettings,
        guard: Guard,
        context: Context,
        jobs: Callable[[], Sequence[Job]] = tuple,
    ) -> None:
        self.store = Store(guard.root, settings)
        self._guard, self._context = guard, context
        self._recorder = Recorder(self.store, guard.roots, self._watch)
        self._jobs, self._job_watcher = jobs, JobWatcher(self.store, self._recorder, guard, jobs)
        self._poller: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1)
        self._turn: Turn | None = None
        self._announced = ""
        """The id of the latest turn that the session's log names."""
        self._created: set[str] = set()
        self._git_settings: list[Path] | None = None
        self._warned: set[str] = set()
        self._ending: asyncio.Future[None] | None = None
        self._cancelled = False
        self._reported = 0.0
        self.in_call = False

    def undo(self) -> Undo:
        """Returns the undo of this session's turns. Call its methods through `run`."""
        return Undo(self.store, self._context.id, set_undone)

    async def run(self, work: Callable[[], T]) -> T:
        """After all the work that was asked for earlier."""
        return await self._loop.run_in_executor(self._thread, work)

    async def command(self, work: Callable[[], T]) -> T:
        """Between turns. The end of a call that a full disk kept off the record goes first."""
        await self.after()
        await self.look()
        return await self.run(work)

    async def before(self, prompt: ev.UserMessage | None, action: Action | None) -> None:
        """A check has no `action`. Between turns it has no `prompt`, and joins the latest turn."""
        recorder = self._recorder
        command, edited = (action.command, action.paths) if action else ("", ())
        is_edit = bool(action and action.effect == "write" and edited and not action.wide)

        def work() -> Turn:
            self._cancelled, self._reported = False, time.monotonic()
            self._job_watcher.end_call()
            turn = self._turn_for(prompt)
            self._note_changes(self._job_watcher.look(then=turn))
            paths = [
                p for p in (*edited, *named_paths(command, self._guard)) if self._is_covered(p)
            ]
            writes = written_paths(command, self._guard) if command else ()
            recorder.before(turn, paths, is_edit=is_edit, writes=writes, is_check=not action)
            if not is_edit:
                self._protect(command)
            return turn

        self.in_call = True
        try:
            turn = await self.run(work)
        except asyncio.CancelledError:
            self._cancelled = True
            raise
        if action and turn.id != self._announced:
            self._announced = turn.id
            self._context.emit(ev.CheckpointCreated(turn.id))
        self._turn = turn
        for root in map(str, self._guard.roots):
            if why := recorder.too_large.get(root):
                self._warn(
                    root,
                    f"Undo covers only the files that the agent edits or names in a command in "
                    f"{root}: {why}. Start in a smaller folder, or raise checkpoints.most_files.",
                )
            elif (found := self.store.reports.get(root)) and found.too_many:
                self._warn(
                    root,
                    f"Undo does not cover {self._names([*map(os.fsdecode, found.too_many)])}: the "
                    "ignored folders hold too many files. Raise checkpoints.most_files.",
                )

    def _turn_for(self, prompt: ev.UserMessage | None) -> Turn:
        turn = self._turn
        if turn and turn.is_stale():  # after `kthulu undo`, what follows is a new turn
            turn = Journal(self.store).get(turn.id)
        undone = turn and turn.undone and not turn.undone.aside
        if turn and not undone and (prompt is None or turn.started.seq == prompt.seq):
            return turn
        prompt = prompt or ev.UserMessage(
            "The project's checks", seq=self._context.state.events[-1].seq
        )
        return self._recorder.start(self._context.id, prompt.seq, one_line(prompt.text, 200))

    def _protect(self, command: str) -> None:
        """Has the sandbox keep commands from writing to files that are too large to copy.

        The scan also knows where nested repositories are, whose hooks and config it must protect.
        """
        found = [
            self.store.reports[r] for r in map(str, self._guard.roots) if r in self.store.reports
        ]
        if self._git_settings is None:  # a repository that a command makes, a command may remove
            gits = [Path(os.fsdecode(git)) for each in found for git in each.repositories]
            gits = [git for git in gits if git.parent not in self._guard.roots]
            self._git_settings = [p for git in gits[:MAX_READ_ONLY] for p in protected_in_git(git)]
        large = [os.fsdecode(path) for each in found for path in each.large]
        large = [path for path in large if path not in self._created]
        if large and only_unlinks(command):
            link = self.store.objects.link
            large = [p for p in large if (now := lstat_in_place(p)) and not link(link_id(now))]
        self._guard.uncopied = [*map(Path, large[:MAX_READ_ONLY])]
        self._guard.git_settings = self._git_settings

    def after(self) -> "asyncio.Future[None]":
        """Starts at once. A failure is left for `before` to meet, which tries again."""

        def work() -> None:
            with suppress(OSError, KthuluError):
                self._note_changes(self._job_watcher.end_call())

        self.in_call = False
        self._ending = self._loop.run_in_executor(self._thread, work)
        if self._jobs() and (self._poller is None or self._poller.done()):
            self._poller = self._loop.create_task(self._poll_jobs())
        return asyncio.shield(self._ending)

    def look(self, *, idle: bool | None = None) -> "asyncio.Future[None]":
        """Record what jobs have changed. Starts at once; `idle` says whether a turn has ended."""

        def work() -> None:
            if idle is not None:
                self._job_watcher.idle = idle
            self._cancelled, self._reported = False, time.monotonic()
            with suppress(OSError, KthuluError):
                self._note_changes(self._job_watcher.look())
                if idle:
                    self._note_changes(self._recorder.end_turn())

        return asyncio.shield(self._loop.run_in_executor(self._thread, work))

    def waited(self, asked: float, answered: float) -> None:
        """A question came up in the middle of a call. A file's time can lag the clock by a tick."""
        self._recorder.waits.append(range(int((asked + 0.001) * 1e9), int((answered - 0.02) * 1e9)))

    async def settled(self) -> None:
        if self._ending and not self._ending.done():
            await asyncio.shield(self._ending)

    async def bring_back(self) -> None:
        """After a kill. Not while a turn runs, whose check may have its changes aside."""
        if any(turn.undone and turn.undone.aside for turn in await self._turns()):
            report = await self.run(self.undo().bring_back)
            text = "Kthulu was ended while these changes were set aside for a check. They are back."
            self._context.emit(ev.Notice(f"{text}\n{report}"))

    async def notes(self) -> list[ev.Note]:
        """For each turn whose changes the model believes to be there, or gone, and is wrong."""
        state = self._context.state
        believed: dict[str, bool] = {}
        for event in state.standing():
            if isinstance(event, ev.CheckpointCreated):
                believed[event.id] = True
            elif isinstance(event, ev.Note) and event.topic.startswith(("undone:", "standing:")):
                kind, _, id = event.topic.partition(":")
                believed[id] = kind == "standing"
        notes = []
        for turn in await self._turns():
            changes = visible(net(turn.undoing if turn.undone else turn.changes))
            if changes and believed.get(turn.id, False) == bool(turn.undone):
                kind = "undone" if turn.undone else "standing"
                files = self._names([change.path for change in changes])
                prompt = one_line(turn.started.prompt, 60)
                text = read_prompt(__file__, kind, prompt=prompt, files=files)
                notes.append(ev.Note(text, f"{kind}:{turn.id}"))
        return notes

    async def close(self) -> None:
        if self._poller:
            self._poller.cancel()
        stopped = self._jobs()  # the session would end them next, with nobody left to look
        await asyncio.gather(*(job.stop() for job in stopped))

        def work() -> None:
            self._cancelled = False
            with suppress(OSError, KthuluError):
                self._job_watcher.end_call()
                self._note_changes(self._job_watcher.look(stopped=stopped))
            self._recorder.close()
            with suppress(OSError, KthuluError):
                Journal(self.store).prune()
            self.store.close()
            remove_expired()

        await self.run(work)
        self._thread.shutdown()

    async def _turns(self) -> list[Turn]:
        """This session's, less those that were pruned."""
        ids = [e.id for e in self._context.state.events if isinstance(e, ev.CheckpointCreated)]
        return await self.run(lambda: list(filter(None, map(Journal(self.store).get, ids))))

    async def _poll_jobs(self) -> None:
        """The sooner a job's end is seen, the fewer of the user's changes are in doubt."""
        await self.settled()
        while self._job_watcher.turn or self._jobs():
            await asyncio.sleep(_POLL_SECONDS)
            if self._job_watcher.has_ended() and not self.in_call:
                await self.look()
                if self._job_watcher.has_ended():  # a full disk, most likely
                    await asyncio.sleep(_QUIET_SECONDS)

    def _note_changes(self, changes: list[Change]) -> None:
        self._created.update(change.path for change in changes if change.before is None)
        has = self.store.objects.has
        lost = (c for c in changes if c.before and not (c.before.is_folder or has(c.before.id)))
        gone = (c for c in lost if not (c.after and c.after.is_folder))  # else only now saved
        if names := self._names([change.path for change in gone]):
            text = f"Undo cannot bring back {names}: checkpoints hold no copy."
            self._loop.call_soon_threadsafe(self._warn, names, text)

    def _is_covered(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self._guard.roots)

    def _names(self, paths: list[str]) -> str:
        names = fold_names([self.store.show(path) for path in dict.fromkeys(paths)], MAX_NAMES)
        more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
        return ", ".join(names[:MAX_NAMES]) + more

    def _warn(self, about: str, text: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            with suppress(KthuluError):
                self._context.emit(ev.Notice(text, "warning"))

    def _watch(self, done: int, total: int) -> None:
        if self._cancelled:
            raise _CancelledError
        if total and time.monotonic() - self._reported > _QUIET_SECONDS:
            self._reported = time.monotonic()
            progress = ev.Progress("Saving a checkpoint", done, total, "bytes")
            self._loop.call_soon_threadsafe(self._context.emit, progress)
