"""Bash, and Job for the commands that it leaves in the background."""

import asyncio
import time
from contextlib import nullcontext
from functools import partial
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Note, Notice, Printed
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.services import Services
from kthulu.workspace import git_fifos
from kthulu.workspace.job import Job
from kthulu.workspace.shell import Shell
from kthulu.workspace.workspace import Workspace

DEFAULT_SECONDS = 120
MAX_SECONDS = 3600
MAX_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument
SETTLE_SECONDS = 0.5
PROGRESS_SECONDS = 0.5
LAST_LINES = 5
_INSTEAD = (
    "Name only the files that you need, or fetch in a call of its own, if that would do. "
    "Otherwise ask the user to run it."
)
_RAN_OUTSIDE = "[The user let this one command run outside the sandbox.]"


def create(services: Services) -> list[Tool]:
    return [Bash(services.workspace), JobTool(services.workspace)]


class BashArguments(Struct):
    command: str
    timeout: Annotated[float, Meta(description=f"Seconds; default {DEFAULT_SECONDS}")] = 0
    background: Annotated[bool, Meta(description="For servers and watchers")] = False


class Bash(Tool):
    definition = define(
        "Bash",
        "Run a shell command. Each starts afresh in the project folder and gets no input.",
        BashArguments,
    )
    arguments = BashArguments
    core = True
    aliases = (
        "shell",
        "run_shell_command",
        "run_command",
        "execute_command",
        "execute_bash",
        "exec",
        "exec_command",
        "shell_command",
        "run_terminal_cmd",
    )
    argument_aliases: ClassVar = {
        "cmd": "command",
        **dict.fromkeys(
            ("cwd", "directory", "dir_path", "working_directory", "working_dir", "work_dir"),
            "workdir",
        ),
        **dict.fromkeys(("timeout_seconds", "timeout_sec", "timeout_s"), "timeout"),
        "run_in_background": "background",
        "is_background": "background",
    }

    def __init__(self, workspace: Workspace) -> None:
        self._shell, self._guard, self._user = workspace.shell, workspace.guard, workspace.user

    def translated(self, call: ToolCall) -> ToolCall:
        from kthulu.workspace.shell_forms import translated

        return translated(call, self._guard.root)

    async def prepare(self, arguments: BashArguments, context: Context) -> Action:
        command = well_formed(arguments.command)
        if not command.strip() or "\0" in command:
            raise ToolError("The command is empty or holds a NUL character.")
        if len(command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError("The command is over 100 kB. Write a script and run that.")
        from kthulu.workspace.predicted_changes import git_obstacle
        from kthulu.workspace.read_only import only_reads
        from kthulu.workspace.shell_syntax import parse

        if any(
            part.texts[:1] in (["apply_patch"], ["applypatch"]) for part in parse(command).parts
        ):
            raise ToolError("Nothing was run. Call apply_patch by itself, then run the rest.")
        read_only = only_reads(parse(command), self._guard)
        attempt = self._background if arguments.background else partial(self._foreground, context)
        seconds, budget = _seconds(arguments.timeout), context.state.output_limit - 700

        async def outside(line: str) -> Output:
            return await attempt(*await self._shell.start(line, outside=True), seconds, budget)

        async def run() -> Output:
            if reason := await git_obstacle(command, self._guard, self._shell):
                if await self._shell.ask_to_run_outside(command, reason):
                    return _with_notes(await outside(command), _RAN_OUTSIDE)
                text = f"Not run: {reason}, so git would stop part-way."
                context.emit(Notice(f"{text} Run it yourself: {one_line(command)}", "warning"))
                raise ToolError(f"{text} {_INSTEAD}")
            number, job = await self._shell.start(command, read_only=read_only)
            output = await attempt(number, job, seconds, budget)
            restored = self._shell.restore_note()
            blocked = self._shell.blocked(command, output.content, failed=output.is_error)
            # A read-only command that succeeds can mislead only by git's view of a hidden file.
            if blocked is None or (read_only and not output.is_error and not blocked.misleads):
                return _with_notes(output, restored)
            # A read-only command never runs outside, where plan mode would not hold.
            may_ask = blocked.may_run_outside and output.is_error and not read_only
            if may_ask and await self._shell.ask_to_run_outside(command, blocked.reason):
                return _with_notes(await outside(command), restored, _RAN_OUTSIDE)
            if blocked.warns or not (self._user.present or blocked.sibling):
                text = f"In the sandbox {blocked.reason}. {blocked.cure}"
                context.emit(Notice(text.replace("The user can", "You can"), "warning"))
            return _with_notes(output, restored, blocked.note)

        return Action("read" if read_only else "execute", one_line(command), run, command=command)

    async def _foreground(
        self, context: Context, number: int, job: Job, seconds: float, budget: int
    ) -> Output:
        started = time.monotonic()
        try:
            with git_fifos.unblocking(self._guard.root) if "git" in job.command else nullcontext():
                finished = await _wait_with_progress(job, seconds, context)
        except asyncio.CancelledError:
            _report_interruption(job.output(budget), time.monotonic() - started, context)
            raise
        finally:
            if job.status is None:
                await job.stop()
            self._shell.refresh()
        if not finished:
            note = (
                f"Timed out after {seconds:g} s and was stopped. Raise timeout or set background."
            )
        else:
            note = f"Exit code {job.status}" if job.status else ""
            if job.active:
                note = _joined(note, f"What it left running is job {number}.", _ports(self._shell))
        if not (output := _joined(job.output(budget), note)):
            return Output("Done, with no output.", status="no_output")
        return Output(output, is_error=not finished or job.status != 0)

    async def _background(self, number: int, job: Job, seconds: float, budget: int) -> Output:
        if await job.wait(SETTLE_SECONDS) and not job.active:
            return Output(_joined(job.output(budget), f"Exit code {job.status}"), job.status != 0)
        note = f"Running as job {number}. Job(id={number}) reads its output; action=stop ends it."
        return Output(_joined(job.output(budget), note, _ports(self._shell)))


class JobArguments(Struct):
    id: int
    action: Literal["read", "stop"] = "read"
    wait: Annotated[float, Meta(description="Seconds to wait for it to end")] = 0


class JobTool(Tool):
    definition = define(
        "Job", "Read a background command's new output, or stop it (action=stop)", JobArguments
    )
    arguments = JobArguments
    aliases = ("BashOutput", "TaskOutput", "job_output")
    argument_aliases = dict.fromkeys(("job", "job_id", "bash_id", "shell_id", "task_id"), "id")
    argument_aliases["timeout"] = "wait"

    def __init__(self, workspace: Workspace) -> None:
        self._shell = workspace.shell

    async def prepare(self, arguments: JobArguments, context: Context) -> Action:
        job = self._shell.jobs.get(arguments.id)
        if job is None:
            running = ", ".join(str(n) for n, each in self._shell.jobs.items() if each.active)
            raise ToolError(f"There is no job {arguments.id}. Running: {running or 'none'}.")

        async def run() -> Output:
            if arguments.action == "stop":
                await job.stop()
            elif arguments.wait > 0:
                await job.wait(_seconds(arguments.wait))
            self._shell.refresh()
            state = "Still running." if job.active else f"Exit code {job.status}"
            state = "Stopped." if arguments.action == "stop" else state
            output = job.output(context.state.output_limit - 700)
            ports = _ports(self._shell) if job.active else ""
            blocked = self._shell.blocked(job.command, output, failed=bool(job.status))
            note = blocked.note if blocked else ""
            text = _joined(output, state, ports, self._shell.restore_note(), note)
            return Output(text, status="still_running" if job.active else "")

        # Stopping needs no approval: it only ends what was already allowed to start.
        return Action("read", f"{arguments.action} {arguments.id}: {one_line(job.command)}", run)


async def _wait_with_progress(job: Job, seconds: float, context: Context) -> bool:
    """Show the job's output while it runs, and return whether it finished in time."""
    deadline, shown = time.monotonic() + seconds, ""
    while not await job.wait(min(PROGRESS_SECONDS, deadline - time.monotonic())):
        if time.monotonic() >= deadline:
            return False
        if (latest := job.latest()) != shown:
            context.emit(Printed(shown := latest))
    return True


def _report_interruption(printed: str, seconds: float, context: Context) -> None:
    """Log an interrupted command's output, whose last lines say where it hung."""
    if printed := printed.rstrip():
        head = f"The command was stopped after {seconds:.0f} s. Its output"
        last = [line[:200] for line in printed.split("\n")[-LAST_LINES:]]
        context.emit(Note(f"{head}:\n{printed}", "interrupted"))
        context.emit(Notice("\n".join([f"{head} ended:", *last])))


def _seconds(timeout: float) -> float:
    if not timeout > 0:
        return DEFAULT_SECONDS
    return min(timeout / 1000 if timeout > MAX_SECONDS else timeout, MAX_SECONDS)


def _ports(shell: Shell) -> str:
    moved = [(a, b) for a, b in shell.forward_ports().items() if a != b]
    return "\n".join(f"The user reaches port {a} at localhost:{b}." for a, b in moved)


def _with_notes(output: Output, *notes: str) -> Output:
    return replace(output, content=_joined(output.content, *notes))


def _joined(*parts: str) -> str:
    return "\n".join(part.rstrip() for part in parts if part.strip())
