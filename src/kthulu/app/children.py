"""Starts one session's sub-agents, limits their number, and decides when each may run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from msgspec.structs import replace

from kthulu.core.session import Session
from kthulu.features.agents.definitions import Definitions
from kthulu.features.checkpoints import Checkpoints
from kthulu.features.skills import Skills
from kthulu.protocol import events as ev
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.extension import Context, Deny, Extension, Halt
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Reply
from kthulu.protocol.tool import Action, no_work
from kthulu.runtime.tasks import cancel_and_wait
from kthulu.services import Services
from kthulu.services.children import Child
from kthulu.workspace.workspace import Workspace

CURRENT_CALL: ContextVar[str] = ContextVar("call", default="")
"""This holds the id of the tool call that the current task is running."""


class Children(Extension):
    """Implements the protocol of the same name, whose docstrings say what each method does."""

    def __init__(
        self,
        services: Services,
        log: Path,
        new_child: "Callable[[Children, Role, Workspace | None], Child]",
        parent: "Children | None" = None,
    ) -> None:
        """`new_child` is passed in because a child's session has a `Children` of its own."""
        self.services, self.log, self._new_child = services, log, new_child
        self._top: Children = parent._top if parent else self
        self.live: set[Child] = set()
        self.uncounted: set[Child] = set()
        """These children work in throwaway copies, and `agents.most` does not count them."""
        self._started = 0
        self._unfinished = False
        """This is set when no agent behind the latest stand-in reply finished its task."""
        self._detached: set[asyncio.Task[None]] = set()
        self._queue: dict[asyncio.Event, bool] = {}
        """This maps each running or waiting child, in order, to whether it changes our files."""
        self._slots: dict[tuple[bool, int], asyncio.Semaphore] = {}

    @property
    def session(self) -> Session:
        return self.services.session

    async def run(self, role: Role, task: str) -> ev.Result:
        child = self.new(replace(role, background=False))
        try:
            result = await child.turn(task)
            work = await child.finish(merge=result.outcome == "done")
            return replace(result, result=f"{result.result}\n\n{work}".strip())
        finally:
            await child.close()

    def new(self, role: Role, *, workspace: Workspace | None = None) -> Child:
        if workspace is None:
            self.room_for(1)
            self._top._started += self._top.session.busy or self is not self._top
        child = self._new_child(self, role, workspace)
        (self.live if workspace is None else self.uncounted).add(child)
        return child

    def role_named(self, name: str) -> Role:
        services = self.services
        return Definitions(services.workspace.origin, services.claude_plugins()).require(name)

    def room_for(self, count: int) -> None:
        limits = self.services.current_settings().agents
        if sum(not each.in_copy for each in self.services.lineage[:-1]) >= limits.depth:
            raise ToolError(
                f"Sub-agents may nest only {limits.depth} deep (agents.depth). Do this yourself."
            )
        if max(self._top._started, len(self._top.live)) + count > limits.most:
            raise ToolError(
                f"A turn may have only {limits.most} sub-agents (agents.most). Do this yourself."
            )

    def writes(self, role: Role) -> bool:
        from kthulu.services.permissions.roles import can_write

        planning = role.plans or self.services.in_plan_mode()
        return not planning and all(map(can_write, (role, *self.services.roles)))

    async def may_detach(self) -> bool:
        """A skill's `tools` end with the turn, and a sub-agent has no later turn for a report."""
        any_call = ToolCall("Anything", {}), Action("read", "", no_work)
        verdict = await self.services.find(Skills).before_tool(self.session, *any_call)
        return not (self.services.parent or isinstance(verdict, Deny))

    def detach(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._detached.add(task)
        task.add_done_callback(self._detached.discard)
        return task

    @asynccontextmanager
    async def scheduled(self, *, writes: bool, background: bool = False) -> AsyncIterator[None]:
        """Waits for a child's turn: one that edits in place runs alone, and others share the slots.

        A slot is held for a whole turn: two that took turns in one would each lose their cache.
        """
        if background:
            async with self._slot(background=True):
                yield
            return
        earlier = [done for done, theirs in self._queue.items() if writes or theirs]
        mine = asyncio.Event()
        self._queue[mine] = writes
        try:
            for done in earlier:
                await done.wait()
            async with nullcontext() if writes else self._slot(background=False):
                yield
        finally:
            del self._queue[mine]
            mine.set()

    def covering(self, what: str) -> AbstractContextManager[None]:
        """Gives changes to the user's folder a checkpoint, also between turns."""
        top = self.services.top
        if self.services.owner is not top:
            return nullcontext()
        return top.find(Checkpoints).covering(top.session, what)

    async def perform(
        self, call: ToolCall, why: str = "", action: Action | None = None
    ) -> ev.ToolResult:
        pipeline = self.session.pipeline
        call = pipeline.toolbox.canonical(call)
        with self.covering(why or call.name):
            return await pipeline.run_one(call, action)

    def reply_with(self, call: ToolCall) -> None:
        async def answer() -> Reply:
            start = len(self.session.state.events)
            result = await self.perform(call)
            ends = (e for e in self.session.state.events[start:] if isinstance(e, ev.ChildEnded))
            last = {each.id: each.outcome for each in ends if not each.background}
            self._unfinished = bool(last) and "done" not in last.values()
            if result.is_error:
                raise KthuluError(result.content)
            if not self._unfinished:  # or else it is shown as the reason for the stop
                self.session.emit(ev.Token(result.content))  # for front ends that show only those
            return Reply(result.content)

        self.session.reply_with(answer)

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        CURRENT_CALL.set(call.id)

    async def before_end(
        self, context: Context, reply: ev.AssistantMessage, halt: Halt | None
    ) -> Halt | None:
        """Stops a turn that was only its agents' work if all of them stopped short."""
        return Halt(reply.text) if reply.relayed and self._unfinished else None

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnComplete):
            self._started = 0

    async def close(self) -> None:
        await cancel_and_wait(self._detached)
        await asyncio.gather(*(child.close() for child in (*self.live, *self.uncounted)))

    def _slot(self, *, background: bool) -> asyncio.Semaphore:
        """Returns the semaphore for server slots. Background agents leave one slot free."""
        parallel = self.services.current_settings().agents.parallel
        slots = parallel or self.session.state.profile.slots
        width = 1 if self.services.parent else max(slots - background, 1)
        return self._slots.setdefault((background, width), asyncio.Semaphore(width))
