"""Records each call for /undo, /redo, /rewind and /diff. The store is imported on first use."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.config.settings import CheckpointSettings
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.extension import Command, Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, no_work
from kthulu.services import Services
from kthulu.services.sharing import Watching
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.features.checkpoints.tracker import ChangeTracker

_PARTS = ("both", "files", "conversation")
_NOT_SAVED = "The call was not run. Free some space for KTHULU_HOME or fix its permissions"
_EXPOSED = (
    "The command was not run. Start in a smaller folder, raise checkpoints.most_files, "
    "install bubblewrap if it is missing"
)


def create(services: Services) -> list[Extension]:
    """A sub-agent records in the user's turn: its edits or, from a worktree, its git changes."""
    top = services.top
    if services is top:
        return [Checkpoints(services.settings.checkpoints, services.workspace)]
    if services.owner is top and services.writes_in_place:
        return [SubAgentCheckpoints(top.find(Checkpoints), top.session, services.workspace)]
    if services.owner is top or services.owner.in_copy or not top.settings.checkpoints.enabled:
        return []
    from kthulu.features.checkpoints.shared_git import SharedGit

    return [SharedGit(top.settings.checkpoints, top.session, top.workspace.root)]


class Checkpoints(Extension):
    def __init__(self, settings: CheckpointSettings, workspace: Workspace) -> None:
        self._settings, self._workspace = settings, workspace
        self.guard = workspace.guard
        self._tracker: ChangeTracker | None = None
        self._prompt: ev.UserMessage | None = None
        """This is the running turn's prompt."""
        self._call = ""
        """This is the id of the call being recorded. Calls that only read may end meanwhile."""
        self._asked: ev.ApprovalRequest | None = None
        self._is_skipped = False
        """The user chose to go on without undo for this turn."""
        self._risk_accepted = False
        """The user let this session's commands run beside files that undo cannot restore."""
        self._rewound: tuple[int, bool] | None = None
        """This holds the `seq` of a /rewind that /redo can reverse, and whether it took files."""
        self._head: str | None = None
        """If the call being recorded commits, this is the commit that it began at."""
        workspace.recording_check = self._recording_check
        workspace.recording_hook = self.recording_hook
        workspace.wait_for_record = self._wait_for_record

    def commands(self) -> Sequence[Command]:
        return (
            Command("undo", "Take back the last turn's changes to files", self._undo, ("force",)),
            Command("redo", "Take back the last /undo or /rewind", self._redo),
            Command("rewind", "Go back to before a prompt: N [files|conversation]", self._rewind),
            Command("diff", "Show what the agent has changed", self._diff, ("last",)),
        )

    async def on_prompt(self, context: Context, prompt: str) -> str:
        if any(isinstance(event, ev.CheckpointCreated) for event in context.state.events):
            with suppress(OSError, KthuluError):  # the next change reports what is wrong
                tracker = self._opened(context)
                await tracker.restore_set_aside()
                await tracker.tell_of_undos()
        return prompt

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        # A background command goes on changing files while the model waits for it.
        waits = call.name == "Job" and bool(self._workspace.writing())
        changes = waits or (action.effect in ("write", "execute") and not action.outside_project)
        if not changes or not self._settings.enabled or self._is_skipped or not self._prompt:
            return
        self._call = call.id
        await self._begin(context, action)
        if self._tracker:
            self._head = await self._tracker.head_before_commit(action.command)

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if call.id == self._call and self._tracker and self._tracker.in_call:
            if action.changes_other_files or not action.paths:
                await self._tracker.after()
            else:
                self._tracker.note_edit_written()
            if self._head is not None and (names := await self._tracker.others_files(self._head)):
                context.warn(f"The commit also holds edits that the agent did not make: {names}.")
                note = f"[This commit also holds edits that you did not make: {names}.]"
                return replace(output, content=f"{output.content}\n{note}")
        return output

    async def before_model(self, context: Context) -> None:
        await self._wait_for_record()

    async def _wait_for_record(self) -> None:
        if self._tracker:
            await self._tracker.wait_for_end()

    def on_event(self, event: ev.Event) -> None:
        match event:
            case ev.ToolResult() if event.call_id == self._call:
                # An edit ends here, to take in what a formatting hook makes of it. So does a call
                # that was cancelled, or refused by a later extension.
                self._end_call()
            # Neither a sub-agent's question nor one about a host holds up our call.
            case ev.ApprovalRequest(agent="") if event.kind != "network":
                self._asked = event
            case ev.Approval() if self._asked and self._asked.id == event.id:
                if self._tracker and self._tracker.in_call:
                    self._tracker.note_wait(self._asked.time, event.time)
            case ev.UserMessage():
                self._prompt, self._rewound = self._prompt or event, None
                if self._tracker:
                    self._tracker.check_jobs(idle=False)
            case ev.TurnComplete():
                self._end_turn()

    @contextmanager
    def covering(self, context: Context, what: str) -> Iterator[None]:
        """Records what a slash command changes between turns as a turn of its own."""
        if self._prompt:
            yield
            return
        self._prompt = ev.UserMessage(what, seq=context.state.events[-1].seq)
        try:
            yield
        finally:
            self._end_turn()

    @asynccontextmanager
    async def _recording_check(self, context: Context) -> AsyncIterator[None]:
        in_call = self._tracker and self._tracker.in_call
        if not self._settings.enabled or self._is_skipped or in_call:
            yield
            return
        try:
            await self._begin(context, None)
            yield
        finally:
            if self._tracker:
                await self._tracker.after()

    @asynccontextmanager
    async def recording_hook(self) -> AsyncIterator[None]:
        """A turn that only talked or read stays no step of an undo, whatever its hooks log."""
        tracker, prompt = self._tracker, self._prompt
        if not (tracker and tracker.has_turn(prompt)) or self._is_skipped or tracker.in_call:
            yield
            return
        try:
            with suppress(OSError, KthuluError):  # the user's hook runs even on a full disk
                await tracker.before(prompt, Action("execute", "", no_work))
            yield
        finally:
            await tracker.after()

    async def check_jobs(self) -> None:
        if self._tracker:
            await self._tracker.check_jobs()

    async def close(self) -> None:
        tracker, self._tracker = self._tracker, None  # a turn may yet end
        if tracker:
            await tracker.close()

    def _end_call(self) -> None:
        if self._tracker and self._tracker.in_call:
            self._tracker.after()

    def _end_turn(self) -> None:
        self._end_call()
        self._prompt, self._is_skipped = None, False
        if self._tracker:
            self._tracker.check_jobs(idle=True)

    async def _begin(self, context: Context, action: Action | None) -> None:
        """Records the start of a call or a check, or raises if it must not run."""
        is_command = action is None or bool(action.command)
        try:
            tracker, exposed = self._opened(context), ""
            await tracker.before(self._prompt, action)
            if is_command and not self._risk_accepted and await tracker.exposed():
                await tracker.copy_large_files()
                await tracker.before(self._prompt, action)
                exposed = await tracker.exposed()
        except (OSError, KthuluError) as error:
            why = f"{error.strerror or error}." if isinstance(error, OSError) else str(error)
            problem = f"A checkpoint could not be saved: {why}"
            await _confirm(context, "Go on without undo for this turn?", problem, _NOT_SAVED)
            self._is_skipped = True
            return
        if exposed:
            risk = f"Undo has no copy of {exposed}, and a command could destroy what is there."
            await _confirm(context, "Run this session's commands anyway?", risk, _EXPOSED)
            self._risk_accepted = True

    async def _undo(self, context: Context, arguments: str) -> str:
        force = _flag("undo", arguments, "force")
        self._require_enabled()
        tracker = self._idle(context)
        self._rewound = None
        return await tracker.run_between_turns(lambda: tracker.undo.undo(force=force))

    async def _redo(self, context: Context, arguments: str) -> str:
        _flag("redo", arguments, "")
        tracker = self._idle(context)
        if self._rewound is None:
            return await tracker.run(tracker.undo.redo)
        seq, with_files = self._rewound
        report = await tracker.run(lambda: tracker.undo.redo(if_any=True)) if with_files else ""
        context.emit(ev.Rewind(seq - 1))
        self._rewound = None
        return f"{report}\nThe conversation is as it was before the rewind.".lstrip()

    async def _rewind(self, context: Context, arguments: str) -> str:
        from kthulu.features.checkpoints.rewind import listing, points

        tracker = self._idle(context)
        turns = await tracker.run_between_turns(tracker.undo.turns)
        found = points(context.state.standing(), turns)
        if not arguments or not found:
            return listing(found)
        number, part, *extra = (*sorted(arguments.lower().split()), "both")
        if number not in map(str, range(1, len(found) + 1)) or part not in _PARTS or extra[1:]:
            raise UsageError(
                f"Give a number from 1 to {len(found)}, then files, conversation or both. "
                "/rewind alone lists the prompts."
            )
        point, report, self._rewound = found[int(number) - 1], "", None
        if part != "conversation":
            report = await tracker.run(lambda: tracker.undo.rewind(point.prompt.seq))
        if part == "files":
            return report or "The agent has changed no files since then."
        self._rewound = (context.emit(ev.Rewind(point.before)).seq, bool(report))
        said = one_line(point.prompt.text, 60)
        return f'{report}\nThe conversation is back to before "{said}".'.lstrip()

    async def _diff(self, context: Context, arguments: str) -> str:
        self._require_enabled()
        last, tracker = _flag("diff", arguments, "last"), self._opened(context)
        diff = await tracker.run(lambda: tracker.undo.diff(last=last))
        return diff or "The agent has changed no files in this session."

    def _require_enabled(self) -> None:
        if not self._settings.enabled:
            raise KthuluError("Checkpoints are off. Remove checkpoints.enabled from the settings.")

    def _idle(self, context: Context) -> "ChangeTracker":
        if self._prompt:
            raise UsageError("A turn is running. Stop it or wait for it, then try again.")
        return self._opened(context)

    def _opened(self, context: Context) -> "ChangeTracker":
        if self._tracker is None:
            from kthulu.features.checkpoints.tracker import ChangeTracker

            self._tracker = ChangeTracker(self._settings, self._workspace, context)
        return self._tracker


class SubAgentCheckpoints(Watching):
    """Records a sub-agent's calls in the turn that started it, so that /undo covers them."""

    def __init__(self, checkpoints: Checkpoints, owner: Context, workspace: Workspace) -> None:
        """`workspace` is the sub-agent's. Only one at a time may change the owner's files."""
        super().__init__(checkpoints, owner)
        self._checkpoints, self._owner, self._workspace = checkpoints, owner, workspace
        self._told = ""
        workspace.recording_hook = checkpoints.recording_hook

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        await self._checkpoints.before_tool(self._owner, call, action)
        guard, owners = self._workspace.guard, self._checkpoints.guard
        guard.uncopied, guard.git_settings = owners.uncopied, owners.git_settings
        if action.effect in ("write", "execute") and not action.outside_project:
            events = reversed(self._owner.state.events)
            latest = next((e.id for e in events if isinstance(e, ev.CheckpointCreated)), "")
            if latest != self._told:  # from its own log, Git and a summary learn what was changed
                self._told = latest
                context.emit(ev.CheckpointCreated(latest))

    async def before_model(self, context: Context) -> None:
        await self._checkpoints.before_model(self._owner)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult | ev.ApprovalRequest | ev.Approval):
            self._checkpoints.on_event(event)

    async def close(self) -> None:
        if jobs := self._workspace.shell.writing():
            for job in jobs:
                await job.stop()
            await self._checkpoints.check_jobs()


async def _confirm(context: Context, question: str, problem: str, cure: str) -> None:
    request = ev.ApprovalRequest(question, "checkpoint", problem, needs_person=True)
    if not (await context.ask(request)).allowed:
        off = "set checkpoints.enabled = false to work without undo"
        raise KthuluError(f"{problem} {cure}, or {off}.")


def _flag(command: str, arguments: str, word: str) -> bool:
    if arguments and (not word or arguments.lower().lstrip("-") != word):
        takes = f"only `{word}`" if word else "no argument"
        raise UsageError(f"/{command} takes {takes}. /rewind goes back further.")
    return bool(arguments)
