"""Runs checks as any command runs: under the user's rules, in the sandbox. One for a session."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kthulu.features import Permit, no_work
from kthulu.features.verification.work import Screen
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Failure, Notice, Progress
from kthulu.protocol.extension import Context, Deny
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action
from kthulu.workspace.checks.failures import read, shows_passes
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import command_for, folder_of
from kthulu.workspace.workspace import Workspace

TIMED_OUT = "It did not finish in time."
GRACE_SHARE, LONGEST_GRACE = 0.25, 30
"""Of its time, and seconds. A check that is out of time and silent for so long is taken to hang."""
LONGEST_PROGRESS = 100_000
"""Characters. One that prints more meanwhile is in a loop."""
_ABSENT = re.compile(
    r"(?m)^\S*python[\d.]*: No module named (?P<module>.+)"
    r"|(?:^|: )(?P<program>[^:\n]+): (?:(?:command )?not found|No such file or directory)$"
)
_WHY = {
    "rule": "a permission rule denies it",
    "hook": "a hook blocks it",
    "nobody": "it needs your approval (give --yes, or an allow rule)",
    "user": "you refused it (/verify asks again)",
    "feature": "it may not run here",
}


class Run(NamedTuple):
    failures: Sequence[Failure] = ()
    skipped: str = ""
    """Why it says nothing about the code."""
    busy: bool = False
    """It ran out of time, and was still getting on."""
    tested: bool = True
    """False when nothing in it is seen to pass."""


class Runner:
    def __init__(self, workspace: Workspace, permit: Permit, screen: Screen | None = None) -> None:
        self._workspace, self._permit, self._screen = workspace, permit, screen
        self.answers: dict[str, str] = {}
        """Why each command may not run; empty when it may. The user is asked once."""
        self.old: dict[str, set[str]] = {}
        """By check, the failures that an earlier turn left and was not blamed for."""
        self.seconds: dict[str, float] = {}
        """How long each check took, when it last ran whole."""
        self.outlasted: dict[str, float] = {}
        """The longest time that each was too slow for, through no fault of a change."""
        self._missing: set[str] = set()
        self._jobs: set[int] = set()

    @property
    def alone(self) -> bool:
        """No command but its own has left anything running."""
        jobs = self._workspace.shell.jobs
        return not any(jobs[number].active for number in jobs.keys() - self._jobs)

    async def ask(self, context: Context, checks: Sequence[Check]) -> None:
        actions: list[Action] = []
        for command in dict.fromkeys(c.command for c in checks if c.command not in self.answers):
            call, action = ToolCall("Bash", {"command": command}), _action(command)
            verdict = await self._screen(context, call, action) if self._screen else action
            if isinstance(verdict, Deny):
                self.answers[command] = _WHY[verdict.by]
            else:
                actions.append(verdict)
        if actions:
            await self._permitted(context, actions)

    async def _permitted(self, context: Context, actions: Sequence[Action]) -> None:
        """One question for all."""
        commands = [action.command for action in actions]
        granted = all(action.granted for action in actions)
        caution = "\n".join(dict.fromkeys(action.caution for action in actions if action.caution))
        whole = replace(_action(" && ".join(commands)), granted=granted, caution=caution)
        denial = await self._permit(context, ToolCall("Bash", {"command": whole.command}), whole)
        if denial and denial.by == "rule" and len(actions) > 1:  # it may be against only one
            for action in actions:
                await self._permitted(context, [action])
        else:
            self.answers |= dict.fromkeys(commands, _WHY[denial.by] if denial else "")

    def allowed(self, check: Check) -> str:
        """Its quickest whole command; empty unless it may run."""
        if check.fallback and check.command in self._missing:
            return self.allowed(check.fallback)
        if self.answers.get(check.command) != "":
            return ""
        return "node --test" if check.runner == "node" else command_for(check)

    async def run(
        self,
        context: Context,
        check: Check,
        limit: float,
        only: Sequence[str] = (),
        but: Sequence[str] = (),
        *,
        when: str = "",
    ) -> Run:
        """`only` and `but` name test files. A runner that cannot choose runs them all.

        `when` follows its name on screen.
        """
        if check.fallback and check.command in self._missing:
            return await self.run(context, check.fallback, limit, only, but, when=when)
        await self.ask(context, [check])
        if refusal := self.answers[check.command]:
            return Run(skipped=refusal)
        started = time.monotonic()
        try:
            command = command_for(check, only, but)
            async with self._workspace.recording_check(context):
                status, output = await self._execute(context, check.name + when, command, limit)
        except ToolError:
            return Run(skipped="there is no sandbox (install bubblewrap, or give --no-sandbox)")
        if not only and not but:
            self.seconds[check.name] = time.monotonic() - started
        if status is None:
            busy = 0 < len(output) < LONGEST_PROGRESS
            return Run([Failure(TIMED_OUT, (f"It was stopped after {limit:g} s.",))], busy=busy)
        absent = _ABSENT.search(output[-2000:])
        if status and absent and (status == 127 or absent["module"] or "r 127" in output):
            self._missing.add(check.command)
            if check.fallback:
                return await self.run(context, check, limit, only, but, when=when)
            needed = one_line(absent["module"] or absent["program"], 60)
            cure = "install that, or set verify.commands"
            return Run(skipped=f"it needs {needed}, which is not installed ({cure})")
        if (status == 5 and check.runner == "pytest") or "\nRan 0 tests" in output:
            return Run(skipped="" if only or but else "it found no tests")
        failures = read(output, self._workspace.root / folder_of(check)) if status else []
        return Run(failures, tested=not status or shows_passes(output, failures))

    async def _execute(
        self, context: Context, name: str, command: str, limit: float
    ) -> tuple[int | None, str]:
        """Out of time, it has no status, and its output is what it prints in a last while."""
        shell, activity = self._workspace.shell, f"Running {name}"
        context.emit(Progress(activity))
        number, job = await shell.start(command)
        self._jobs.add(number)
        try:
            finished = await job.wait(limit)
            output, late = job.output(1 << 21), ""
            # A small model's endless loops are too many to wait for.
            if not finished and context.state.profile.driver == "native":
                finished = await job.wait(min(limit * GRACE_SHARE, LONGEST_GRACE))
                late = job.output(1 << 21)
        finally:
            await job.stop()  # and any server that the tests left running
            shell.refresh()
        context.emit(Progress(activity, finished=True))
        if restored := shell.restore():
            text = f"Changed by {name}, and put back: {'; '.join(restored)}"
            context.emit(Notice(text, "warning"))
        return (job.status, f"{output}{late}") if finished else (None, late)


def _action(command: str) -> Action:
    summary = f"{one_line(command)} (the project's checks)"
    return Action("execute", summary, no_work, command=command)
