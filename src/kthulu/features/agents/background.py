"""Runs agents while the conversation goes on. The log says which reports are still due."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from kthulu.features.agents import report
from kthulu.protocol import events as ev
from kthulu.protocol.children import ENDINGS, Role
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.text import one_line
from kthulu.services import Services
from kthulu.services.children import Child


class Background(Extension):
    def __init__(self, services: Services) -> None:
        self._services = services
        self.running: dict[str, tuple[Child, asyncio.Task[None]]] = {}
        self._of_turn: list[asyncio.Task[None]] = []
        """These are the agents that the running turn launched."""
        self._has_news = False

    def launch(self, role: Role, task: str) -> str:
        child, session = self._services.children.new(role), self._services.session
        launched = ev.BackgroundAgent(child.id, role.name, task)
        session.emit(launched)
        work = self._services.children.detach(self._work(child, launched))
        # A task that is cancelled before its first step runs none of its code.
        work.add_done_callback(lambda _: self._ended(launched, "interrupted", ""))
        self.running[child.id] = child, work
        if session.busy:
            self._of_turn.append(work)
        return child.id

    async def on_prompt(self, context: Context, prompt: str) -> str:
        self._has_news = bool(latest(context.state.events))  # a resumed log may have some
        self.deliver(context)
        return prompt

    async def before_model(self, context: Context) -> None:
        self.deliver(context)

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> None:
        if self.running and self._services.current_settings().agents.wait:
            context.emit(ev.Progress("Waiting for the background agents"))
            await asyncio.wait([task for _, task in self.running.values()])

    def deliver(self, context: Context) -> bool:
        """Tells the model of the agents that have ended. No request may be in flight."""
        if not self._has_news:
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
            text = report.clipped(each.report, room, self._services.workspace.spill)
            ending = ENDINGS[each.outcome or "done"]
            context.emit(ev.Note(f"{head} {ending}:\n{text}", f"agent:{each.id}"))
        return bool(due)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.BackgroundAgent | ev.Rewind):
            self._has_news = True
        elif isinstance(event, ev.TurnComplete):
            for task in self._of_turn:
                if event.outcome == "interrupted" and not task.cancelling():
                    task.cancel()
            self._of_turn = []

    async def _work(self, child: Child, launched: ev.BackgroundAgent) -> None:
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
                self._ended(launched, outcome, text)

    def _ended(self, launched: ev.BackgroundAgent, outcome: ev.Outcome, text: str) -> None:
        if self.running.pop(launched.id, None):
            self._services.session.notify(replace(launched, outcome=outcome, report=text.strip()))


def latest(events: Sequence[ev.Event]) -> dict[str, ev.BackgroundAgent]:
    return {each.id: each for each in events if isinstance(each, ev.BackgroundAgent)}
