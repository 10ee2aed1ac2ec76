"""Runs checks as any command runs: under the user's rules and hooks, in the sandbox."""

import re
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from msgspec.structs import replace

from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.events import Failure, Notice, Progress
from kthulu.protocol.extension import Context, Deny
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, no_work
from kthulu.services import Services
from kthulu.workspace.checks import failures as output_of
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import command_for, folder_of
from kthulu.workspace.workspace import Workspace

TIMED_OUT = "It did not finish in time."
GRACE_SHARE, MAX_GRACE_SECONDS = 0.25, 30
"""A check that is out of time is watched for this much longer. If it is silent, it hangs."""
MAX_GRACE_OUTPUT = 100_000
"""A check that prints more characters than this while it is watched is in a loop."""
MAX_OUTPUT = 1 << 23
_NOT_INSTALLED = re.compile(
    r"(?m)^\S*python[\d.]*: No module named (?P<module>.+)"
    r"|(?:^|: )(?P<program>[^:\n]+): (?:(?:command )?not found|No such file or directory)$"
)
_REFUSALS = {
    "rule": "a permission rule denies it",
    "hook": "a hook blocks it",
    "nobody": "it needs your approval (give --yes, or an allow rule)",
    "user": "you refused it (/verify asks again)",
    "feature": "it may not run here",
}


class Selection(NamedTuple):
    """A check, or some of its test files. A runner that cannot select files runs them all."""

    check: Check
    seconds: float
    only: Sequence[str] = ()
    exclude: Sequence[str] = ()
    names: Sequence[str] = ()
    """Of the tests in `only`, those to run."""


class Run(NamedTuple):
    failures: Sequence[Failure] = ()
    skipped: str = ""
    """Why the run says nothing about the code."""
    too_slow: bool = False
    """Whether it was stopped while still making progress. `failures` are those it had met."""
    tested: bool = True
    """False when nothing in it is seen to pass."""
    passed: frozenset[str] = frozenset()
    """The tests that passed, where the runner names them."""
    blocked: str = ""
    """What the sandbox kept from it, and the cure."""


class Runner:
    """One session's. It remembers what the user allowed, and how long each check takes."""

    def __init__(self, services: Services) -> None:
        self._permit, self._before_check = services.permissions.check, services.before_check
        self.refusals: dict[str, str] = {}
        """Why each command may not run; empty when it may."""
        self.durations: dict[str, float] = {}
        """The seconds that each check took when it last ran whole."""
        self.timeouts: dict[str, float] = {}
        """The longest time that each check was too slow for, through no fault of a change."""
        self._not_installed: set[str] = set()

    async def ask(self, context: Context, checks: Sequence[Check]) -> None:
        """Get permission for the checks that have not been asked about, in one question."""
        actions: list[Action] = []
        for command in dict.fromkeys(c.command for c in checks if c.command not in self.refusals):
            call = ToolCall("Bash", {"command": command})
            verdict = await self._before_check(context, call, _action(command))
            if isinstance(verdict, Deny):
                self.refusals[command] = _REFUSALS[verdict.by]
            else:
                actions.append(verdict)
        if actions:
            await self._ask_together(context, actions)

    async def _ask_together(self, context: Context, actions: Sequence[Action]) -> None:
        commands = [action.command for action in actions]
        granted = all(action.granted for action in actions)
        caution = "\n".join(dict.fromkeys(action.caution for action in actions if action.caution))
        whole = replace(_action(" && ".join(commands)), granted=granted, caution=caution)
        denial = await self._permit(context, ToolCall("Bash", {"command": whole.command}), whole)
        if denial and denial.by == "rule" and len(actions) > 1:  # it may be against only one
            for action in actions:
                await self._ask_together(context, [action])
        else:
            self.refusals |= dict.fromkeys(commands, _REFUSALS[denial.by] if denial else "")

    def installed(self, check: Check) -> Check:
        """Returns the check, or its fallback if its program has turned out to be missing."""
        return check.fallback if check.fallback and check.command in self._not_installed else check

    def missing_program(self, check: Check, status: int, output: str) -> str:
        """Returns what this run shows not to be installed, and remembers it for `installed`."""
        absent = _NOT_INSTALLED.search(output[-2000:])
        if not (status and absent and (status == 127 or absent["module"] or "r 127" in output)):
            return ""
        self._not_installed.add(check.command)
        return one_line(absent["module"] or absent["program"], 60)

    async def run(
        self, context: Context, workspace: Workspace, selection: Selection, label: str = ""
    ) -> Run:
        """`label` follows the check's name on screen."""
        check, seconds, only, exclude, names = selection
        check = self.installed(check)
        await self.ask(context, [check])
        if refusal := self.refusals[check.command]:
            return Run(skipped=refusal)
        command = command_for(check, only, exclude, verbose=True, names=names)
        started = time.monotonic()
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(workspace.recording_check(context))
            except KthuluError as error:  # undo could not cover what the check might change
                return Run(skipped=str(error).rstrip("."))
            try:
                status, output, late = await _execute(
                    context, workspace, check.name + label, command, seconds
                )
            except ToolError:
                return Run(skipped="there is no sandbox (install bubblewrap, or give --no-sandbox)")
        if not (only or exclude or label):
            self.durations[check.name] = time.monotonic() - started
        folder = (workspace.root / folder_of(check)).resolve()
        if status is None:
            failures = output_of.failures_so_far(output, folder)
            if 0 < late < MAX_GRACE_OUTPUT:
                return Run(failures, too_slow=True)
            return Run([*failures, Failure(TIMED_OUT, (f"It was stopped after {seconds:g} s.",))])
        if needed := self.missing_program(check, status, output):
            if check.fallback:
                return await self.run(context, workspace, selection, label)
            cure = "install that, or set verify.commands"
            return Run(skipped=f"it needs {needed}, which is not installed ({cure})")
        if (status == 5 and check.runner == "pytest") or "\nRan 0 tests" in output:
            return Run(skipped="" if only or exclude else "it found no tests", tested=False)
        passed = output_of.passed_tests(output)
        if not status:
            ended = output_of.ended_early(output, folder)
            return Run(ended, passed=passed, tested=not output_of.ran_no_test(output))
        if (found := workspace.shell.blocked(command, output[-4000:], failed=True)) and found.cured:
            return await self.run(context, workspace, selection, label)
        failures = output_of.read(output, folder)
        tested = output_of.shows_passes(output, failures)
        blocked = _blocked(workspace, command, failures)
        return Run(failures, tested=tested, passed=passed, blocked=blocked)


async def _execute(
    context: Context, workspace: Workspace, name: str, command: str, seconds: float
) -> tuple[int | None, str, int]:
    """The status (None when out of time), the output, and how much of it came in the grace time."""
    shell, activity = workspace.shell, f"Running {name}"
    context.emit(Progress(activity, skippable=True))
    _, job = await shell.start(command)
    try:
        finished = await job.wait(seconds)
        output, late = job.output(MAX_OUTPUT), ""
        # A small model's endless loops are too many to wait for.
        if not finished and not context.state.profile.is_small:
            finished = await job.wait(min(seconds * GRACE_SHARE, MAX_GRACE_SECONDS))
            late = job.output(MAX_OUTPUT)
    finally:
        await job.stop()  # and any server that the tests left running
        shell.refresh()
    context.emit(Progress(activity, finished=True))
    if restored := shell.restore():
        context.emit(Notice(f"Changed by {name}, and put back: {'; '.join(restored)}", "warning"))
    return job.status if finished else None, output + late, len(late)


def _blocked(workspace: Workspace, command: str, failures: Sequence[Failure]) -> str:
    """What the sandbox has to do with these failures, if anything."""
    text = "\n".join(line for failure in failures for line in failure.lines)
    words = set(re.findall(r"\w+", text))
    if names := [name for name in workspace.shell.withheld() if name in words]:
        return f"The sandbox withholds {', '.join(names)}; sandbox.variables passes variables on."
    if found := workspace.shell.blocked(command, text, failed=True):
        return f"In the sandbox {found.reason}. {found.cure}"
    return ""


def _action(command: str) -> Action:
    summary = f"{one_line(command)} (the project's checks)"
    return Action("execute", summary, no_work, command=command)
