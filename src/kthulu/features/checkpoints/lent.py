"""A sub-agent's calls go on the record of the turn that started it, so that /undo covers them."""

from kthulu.features.checkpoints import Checkpoints
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.workspace.workspace import Workspace


class Lent(Extension):
    def __init__(self, checkpoints: Checkpoints, owner: Context, workspace: Workspace) -> None:
        """`workspace` is the sub-agent's. Only one at a time may change the owner's files."""
        self._checkpoints, self._owner, self._workspace = checkpoints, owner, workspace
        self._told = ""

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        await self._checkpoints.before_tool(self._owner, call, action)
        guard, owners = self._workspace.guard, self._checkpoints.guard
        guard.uncopied, guard.git_settings = owners.uncopied, owners.git_settings
        if action.effect in ("write", "execute") and not action.apart:
            events = reversed(self._owner.state.events)
            latest = next((e.id for e in events if isinstance(e, ev.CheckpointCreated)), "")
            if latest != self._told:  # from its own log, Git and a summary learn what was changed
                self._told = latest
                context.emit(ev.CheckpointCreated(latest))

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        return await self._checkpoints.after_tool(self._owner, call, action, output)

    async def before_model(self, context: Context) -> None:
        await self._checkpoints.before_model(self._owner)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult | ev.ApprovalRequest | ev.Approval):
            self._checkpoints.on_event(event)

    async def close(self) -> None:
        if jobs := self._workspace.shell.writing():
            for job in jobs:
                await job.stop()
            await self._checkpoints.look()
