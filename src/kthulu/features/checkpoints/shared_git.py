"""A sub-agent in a worktree has no checkpoints of its files, but it can write to the user's git."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from kthulu.config.settings import CheckpointSettings
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.workspace.changes.journal import TurnRecord
from kthulu.workspace.changes.recorder import ChangeRecorder
from kthulu.workspace.changes.store import SnapshotStore


class SharedGit(Extension):
    """Records what its commands do to the git folder, as a turn of the user's session."""

    def __init__(self, settings: CheckpointSettings, owner: Context, project: Path) -> None:
        self._settings, self._owner, self._project = settings, owner, project
        self._thread = ThreadPoolExecutor(1)  # so cancelled work ends before the next begins
        self._recorder: ChangeRecorder | None = None
        self._turn: TurnRecord | None = None

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        if action.effect == "execute" and not action.outside_project:
            try:
                await self._run(self._before)
            except OSError as error:
                raise KthuluError(
                    f"A checkpoint could not be saved: {error.strerror or error}. The call was not "
                    "run. Free some space for KTHULU_HOME or fix its permissions."
                ) from None

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if action.effect == "execute":
            await self._run(self._after)
        return output

    async def close(self) -> None:
        await self._run(self._close)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], None]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _before(self) -> None:
        if self._recorder is None:
            self._recorder = ChangeRecorder(SnapshotStore(self._project, self._settings), ())
        if self._turn is None or self._turn.is_stale():
            events = self._owner.state.events
            prompts = (e for e in reversed(events) if isinstance(e, ev.UserMessage))
            prompt = next(prompts, ev.UserMessage("A sub-agent's task", seq=events[-1].seq))
            self._turn = self._recorder.start(self._owner.id, prompt.seq, prompt.text)
        self._recorder.before(self._turn, (), is_edit=False)

    def _after(self) -> None:
        with suppress(OSError, KthuluError):  # the next command tries again
            if self._recorder:
                self._recorder.after()

    def _close(self) -> None:
        self._after()
        if self._recorder:
            self._recorder.close()
            self._recorder.store.close()
