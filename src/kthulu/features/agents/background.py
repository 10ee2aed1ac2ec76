"""Runs agents while the conversation goes on. The log says which reports are still due."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kthulu.features.agents import report
from kthulu.protocol import events as ev
from kthulu.protocol.children import ENDINGS, Role
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.services.children import Child, Children


class Background:
    def __init__(self, children: Children, spill: Callable[[str], Path]) -> None:
        self.running: dict[str, tuple[Child, asyncio.Task[None]]] = {}
        self._children, self._spill = children, spill
        self._of_turn: list[str] = []
        """These are the ids of the agents that the running turn launched."""
        self._has_news = False

    def launch(self, context: Context, role: Role, task: str) -> str:
        child = self._children.new(role)
        launched = ev.BackgroundAgent(child.id, role.name, task)
        context.emit(launched)
        work = self._children.detach(self._work(context, child, launched))
        # A task that is cancelled before its first step runs none of its code.
        work.add_done_callback(lambda _: self._ended(context, launched, "interrupted", ""))
        self.running[child.id] = child, work
        if _in_turn(context.state.events):
            self._of_turn.append(child.id)
        return child.id

    async def cancel(self, ids: Sequence[str]) -> None:
        if tasks := self._cancel(ids):
            await asyncio.wait(tasks)

    async def wait(self, context: Context) -> None:
        if tasks := [task for _, task in self.running.values()]:
            context.emit(ev.Progress("Waiting for the background agents"))
            await asyncio.wait(tasks)

    def deliver(self, context: Context, *, look_back: bool = False) -> bool:
        """Tells the model of the agents that have ended. No request may be in flight."""
        if not (self._has_news or look_back):
            return False
        for lost in latest(context.state.events).values():
            if lost.outcome is None and lost.id not in self.running:  # its process was killed
                text = "Kthulu ended before it did. /worktrees lists any work that it left."
                context.emit(replace(lost, outcome="interrupted", report=text))
        self._has_news, standing = False, context.state.standing()
        known, told = latest(standing), {e.topic for e in standing if isinstance(e, ev.Note)}
        ended = (each for each in latest(context.state.events).values() if each.outcome)
        due = [each for each in ended if each.id in known and f"agent:{each.id}" not in told]
        for each in due:
            room = context.state.output_limit // len(due)
            head = f'The background agent {each.name} ("{one_line(each.task, 80)}")'
            text = report.clipped(each.report, room, self._spill)
            ending = ENDINGS[each.outcome or "done"]
            context.emit(ev.Note(f"{head} {ending}:\n{text}", f"agent:{each.id}"))
        return bool(due)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.BackgroundAgent | ev.Rewind):
            self._has_news = True
        elif isinstance(event, ev.TurnComplete):
            if event.outcome == "interrupted":
                self._cancel(self._of_turn)
            self._of_turn = []

    async def _work(self, context: Context, child: Child, launched: ev.BackgroundAgent) -> None:
        outcome: ev.Outcome = "interrupted"
        text = ""
        try:
            result = await child.turn(launched.task)
            outcome, text = result.outcome, result.result
        except Exception as error:  # nobody awaits this task, so the report has to say it
            outcome, text = "failed", str(error)
        finally:
            try:
                text = f"{text or child.findings()}\n\n{await child.finish(merge=False)}"
                await child.close()
            finally:  # cancelled at this point, it still has its report
                self._ended(context, launched, outcome, text)

    def _ended(
        self, context: Context, launched: ev.BackgroundAgent, outcome: ev.Outcome, text: str
    ) -> None:
        if self.running.pop(launched.id, None):
            with suppress(KthuluError):
                context.emit(replace(launched, outcome=outcome, report=text.strip()))

    def _cancel(self, ids: Sequence[str]) -> list[asyncio.Task[None]]:
        tasks = [self.running[id][1] for id in ids if id in self.running]
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        return tasks


def latest(events: Sequence[ev.Event]) -> dict[str, ev.BackgroundAgent]:
    return {each.id: each for each in events if isinstance(each, ev.BackgroundAgent)}


def _in_turn(events: Sequence[ev.Event]) -> bool:
    bounds = (e for e in reversed(events) if isinstance(e, ev.UserMessage | ev.TurnComplete))
    return isinstance(next(bounds, None), ev.UserMessage)
