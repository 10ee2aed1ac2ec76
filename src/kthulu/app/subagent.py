"""One sub-agent as its parent sees it: its turns, its report, and what becomes of its work."""

import asyncio
import time
from contextlib import AsyncExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.app.children import CURRENT_CALL, Children
from kthulu.app.features import new_session
from kthulu.app.subagent_services import ChildConnector, child_settings, new_workspace
from kthulu.config.project import repo_root
from kthulu.core.choice import with_question
from kthulu.core.questions import ForwardedQuestions
from kthulu.core.session import Session
from kthulu.features.agents import report
from kthulu.features.budgets import Budgets, Spending
from kthulu.protocol import events as ev
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import ToolCall, Usage
from kthulu.protocol.text import one_line
from kthulu.protocol.version import VERSION
from kthulu.services import Services
from kthulu.store import sessions
from kthulu.store.log import Log
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.workspace.worktrees.worktree import Worktree

_SHARED_NOTES = ("project", "map")


class SubAgent:
    """Implements `services.children.Child`."""

    def __init__(self, siblings: Children, role: Role, copy: Workspace | None = None) -> None:
        """Fixes what the sub-agent may do, so that leaving plan mode later gives it no more."""
        writes, plans = siblings.writes(role), role.plans or siblings.services.in_plan_mode()
        # Nothing may change the user's files behind the back of the turn that they are watching.
        isolated = copy is not None or (writes and (role.isolated or role.background))
        self._copy, self._above = copy, siblings.services
        self.id = sessions.new_id()
        self.role = replace(role, isolated=isolated, plans=plans, read_only=role.read_only or plans)
        self._siblings, self._parent, self._call = siblings, siblings.session, CURRENT_CALL.get()
        self._in_place = writes and not isolated
        self._spending = siblings.services.find(Budgets).spending or Spending()
        self._stack = AsyncExitStack()
        self._session: Session | None = None
        self._worktree: Worktree | None = None
        self._closing: asyncio.Future[None] | None = None
        self._idle = asyncio.Event()
        self._idle.set()
        self._unmerged = ""
        """Once the sub-agent is closed, this describes the work left in its worktree."""
        self._changed: dict[str, None] = {}
        self._steps: dict[str, str] = {}
        self._usage = Usage()

    async def turn(self, task: str) -> ev.Result:
        await self._parent.connect()
        role, siblings = self.role, self._siblings
        async with siblings.scheduled(writes=self._in_place, background=role.background):
            began, self._usage, result = time.monotonic(), Usage(), None
            started = ev.ChildStarted(self.id, role.name, task, self._call, role.background)
            self._parent.emit(started)
            self._idle.clear()
            try:
                with siblings.covering(task) if self._in_place else nullcontext():
                    result = await self._answer(task)
            except (KthuluError, OSError) as error:
                result = ev.Result(True, str(error), self.id, 0, self._usage, "failed")
            finally:
                self._idle.set()
                self._report_end(result, time.monotonic() - began)
        return replace(result, usage=self._usage)

    def findings(self) -> str:
        return report.findings(self._session.state.standing()) if self._session else ""

    async def finish(self, *, merge: bool) -> str:
        await self._shut_down()
        worktree, held = self._worktree, self._unmerged
        if worktree is None or not held:
            names = [self._above.workspace.guard.show(Path(path)) for path in self._changed]
            return report.edited(names) if self._in_place else ""
        if not merge:
            await self.close()
            return report.waiting(worktree.name, held)
        async with self._siblings.scheduled(writes=True):
            done = await self._siblings.perform(ToolCall("Merge", {"worktree": worktree.name}))
        if not done.is_error:
            self._unmerged = ""
            return done.content
        await self.close()
        return f"{report.waiting(worktree.name, held)}\n{done.content}"

    async def close(self) -> None:
        await self._shut_down()
        if self._worktree and self._unmerged:
            from kthulu.workspace.worktrees.merge import kept_notice

            text, self._unmerged = kept_notice(self._worktree, self._unmerged), ""
            self._parent.warn(text)
        self._siblings.live.discard(self)
        self._siblings.uncounted.discard(self)

    async def _answer(self, task: str) -> ev.Result:
        session = None if self._closing else self._session or await self._open(task)
        if session is None or self._closing:
            raise KthuluError("The session has ended.")
        result = await session.submit(task)
        if result.outcome == "done":
            return result
        found = ""
        if result.outcome == "stopped" and report.may_wrap_up(session.state):
            with suppress(KthuluError):
                request = with_question(session.state.request(), report.prompt("wrap_up"))
                reply = await session.aside(request)
                self._spending.tokens += reply.usage.prompt_tokens + reply.usage.completion_tokens
                found = reply.text.strip()
        text = report.unfinished(session.state, result, found or self.findings())
        return replace(result, result=text, is_error=result.outcome != "stopped")

    async def _open(self, task: str) -> Session:
        parent, role = self._parent, self.role
        if role.isolated and not self._copy:
            self._show("Making a worktree")
            await self._make_worktree()
            self._show(task)
        services = self._assemble()
        self._session = session = services.session
        session.subscribe(self._on_child_event)
        root = services.workspace.root
        session.emit(ev.SessionStart(self.id, str(root), VERSION, 1, parent.id, self._call))
        if role.plans:
            session.emit(ev.ModeChange("plan"))
        await session.open()
        # In the parent's order, so that the server may have these cached as well.
        told = {e.topic: e for e in parent.state.standing() if isinstance(e, ev.Note)}
        for note in sorted(filter(None, map(told.get, _SHARED_NOTES)), key=lambda e: e.seq):
            session.emit(ev.Note(note.text, note.topic))
        session.emit(ev.Note(report.briefing(role, services.settings.max_turns), "role"))
        return session

    def _assemble(self) -> Services:
        """The tools are the parent's, in its order, so the server's cached prefix serves both."""
        parent, role, stack = self._above, self.role, self._stack
        log = Log(sessions.child_log_path(self._siblings.log, self.id))
        stack.callback(log.close)
        workspace = self._copy or new_workspace(parent, role, self._worktree)
        if not self._copy:
            stack.push_async_callback(workspace.close)
        workspace.parent = self._parent.id
        if self._in_place:
            parent.owner.workspace.sub_agents.append(workspace)
            stack.callback(parent.owner.workspace.sub_agents.remove, workspace)
        connector = ChildConnector(parent, role, workspace)
        connector.services = services = Services(
            child_settings(parent.settings, parent, role),
            workspace,
            connector,
            parent=parent,
            roles=[role, *parent.roles],
            writes_in_place=self._in_place,
            in_copy=bool(self._copy),
        )
        services.children = children = Children(services, log.path, SubAgent, self._siblings)
        questions = ForwardedQuestions(role.name, self._parent if role.asks else None)
        new_session(self.id, services, log, questions, stack, [connector.lease, children])
        services.find(Budgets).shared = self._spending
        return services

    async def _make_worktree(self) -> None:
        from kthulu.workspace.worktrees import worktree

        workspace, name = self._above.workspace, worktree.new_name(self.role.name)
        where = (workspace.root, workspace.origin, workspace.guard.withholds, self._parent.id)
        making = asyncio.ensure_future(asyncio.to_thread(worktree.create, name, *where))
        try:
            self._worktree = await asyncio.shield(making)
        except asyncio.CancelledError:
            with suppress(KthuluError):  # a thread cannot be stopped, and its work needs removing
                self._worktree = await making
            raise

    async def _shut_down(self) -> None:
        """Shuts the session down once, and finishes even if the caller is cancelled."""
        self._closing = self._closing or asyncio.ensure_future(self._close_session())
        await asyncio.shield(self._closing)

    async def _close_session(self) -> None:
        if self._session:
            self._session.cancel()
        await self._idle.wait()
        await self._stack.aclose()
        if self._worktree:
            from kthulu.workspace.worktrees.merge import remove_if_clean

            top = repo_root(self._above.workspace.root)
            self._unmerged = await asyncio.to_thread(remove_if_clean, self._worktree, top)

    def _report_end(self, result: ev.Result | None, seconds: float) -> None:
        if result is None:
            result = ev.Result(True, self.findings(), self.id, 0, self._usage, "interrupted")
        figures = (result.num_turns, self._usage, round(seconds, 3), self.role.background)
        ended = ev.ChildEnded(self.id, self.role.name, result.outcome, result.result, *figures)
        self._parent.notify(ended)

    def _on_child_event(self, event: ev.Event) -> None:
        name = self.role.name
        match event:
            case ev.AssistantMessage() | ev.Exchange() | ev.ChildSpend() if event.usage != Usage():
                self._usage += event.usage
                self._parent.notify(ev.ChildSpend(self.id, event.usage))
            case ev.ToolStarted():
                self._steps[event.call_id] = f"{event.name} {event.summary}"
                self._show(self._steps[event.call_id])
            case ev.ToolResult(refused="feature" | "rule" | "hook"):
                self._show(self._steps.get(event.call_id, event.name), event.cause or event.content)
            case ev.ToolResult(refused="nobody"):
                self._show(self._steps.get(event.call_id, event.name), ev.UNAPPROVED)
            case ev.ChildActivity():
                self._show(f"{event.name}: {event.activity}", event.refusal)
            case ev.Retry():
                self._show(f"Trying again. {one_line(event.reason)}")
            case ev.ToolResult(is_error=False) if event.diff:
                self._changed |= dict.fromkeys(event.seen)
            case ev.Notice():
                # Its features say again what they said at the parent's start.
                said = {e.text for e in self._parent.state.events if isinstance(e, ev.Notice)}
                if said.isdisjoint((event.text, f"{name}: {event.text}")):
                    self._parent.notify(ev.Notice(f"{name}: {event.text}", event.level))

    def _show(self, activity: str, refusal: str = "") -> None:
        self._parent.notify(ev.ChildActivity(self.id, self.role.name, activity, refusal))
