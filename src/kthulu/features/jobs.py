"""Implements `/jobs`, and tells front ends which commands run in the background."""

import asyncio
from collections.abc import Sequence

from kthulu.protocol import events as ev
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Command, Context, Extension
from kthulu.protocol.text import one_line
from kthulu.runtime.tasks import cancel_and_wait
from kthulu.services import Services

POLL_SECONDS = 0.5
_USAGE = "/jobs N shows a job's latest output, and /jobs stop N|all ends it."


def create(services: Services) -> list[Extension]:
    return [] if services.parent else [Jobs(services)]


class Jobs(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._shell = services, services.workspace.shell
        self._background: set[int] = set()
        """These jobs outlived the call that started them."""
        self._running: tuple[int, ...] = ()
        self._watching: asyncio.Task[None] | None = None

    def commands(self) -> Sequence[Command]:
        text = "List background commands; show or stop one"
        return (Command("jobs", text, self._run, ("stop",), immediate=True),)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult):
            self._background |= {number for number, job in self._shell.jobs.items() if job.active}
            if self._background and (self._watching is None or self._watching.done()):
                self._watching = asyncio.create_task(self._watch())

    async def close(self) -> None:
        await cancel_and_wait(filter(None, [self._watching]))

    async def _watch(self) -> None:
        """Polls, since nothing announces the end of what a command left running with `&`."""
        while self._announce():
            await asyncio.sleep(POLL_SECONDS)

    def _announce(self) -> bool:
        running = tuple(n for n in sorted(self._background) if self._shell.jobs[n].active)
        if running != self._running:
            self._running = running
            self._services.session.notify(ev.RunningJobs(running))
        return bool(running)

    async def _run(self, context: Context, arguments: str) -> str:
        match arguments.lower().split():
            case []:
                lines = [self._line(number) for number in sorted(self._background)]
                return "\n".join([*lines, _USAGE]) if lines else "No job has run in the background."
            case ["stop" | "kill", "all"]:
                return await self._stop(context, sorted(self._background))
            case ["stop" | "kill", written]:
                return await self._stop(context, [self._number(written)])
            case [written]:
                number = self._number(written)
                printed = self._shell.jobs[number].recent().rstrip() or "It has printed nothing."
                return f"{self._line(number)}\n{printed}"
        raise UsageError(_USAGE)

    async def _stop(self, context: Context, numbers: list[int]) -> str:
        running = [number for number in numbers if self._shell.jobs[number].active]
        for number in running:
            await self._shell.jobs[number].stop()
            context.emit(ev.Note(f"The user stopped job {number}.", "jobs"))
        self._shell.refresh()
        self._announce()
        return (
            "\n".join(f"Stopped job {number}." for number in running) or "No such job is running."
        )

    def _number(self, written: str) -> int:
        if written not in map(str, self._background):
            raise UsageError(f"There is no job {one_line(written, 20)}. {_USAGE}")
        return int(written)

    def _line(self, number: int) -> str:
        job = self._shell.jobs[number]
        state = "running" if job.active else f"exit {job.status}"
        command = self._services.workspace.guard.masker(job.command)
        return f"{number}  {state:<8}  {one_line(command)}"
