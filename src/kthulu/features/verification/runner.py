"""Runs checks as any command runs: under the user's rules, in the sandbox. One for a session."""

import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from msgspec.structs import replace

from kthulu.config.solving import VerifySettings
from kthulu.features.verification.failures import Failure, read
from kthulu.features.verification.weakening import is_test
from kthulu.features.verification.work import Permit, Screen
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Notice, Progress
from kthulu.protocol.extension import Context, Deny
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output
from kthulu.workspace.checks import Check, find_checks
from kthulu.workspace.workspace import Workspace

TIMED_OUT = "It did not finish in time."
MOST_FILES = 30
_SUFFIXES = {"pytest": (".py",), "unittest": (".py",), "node": (".js", ".mjs", ".cjs")}
# Whatever the project's own options: every failure is listed, and none hides the others.
_PYTEST = "--tb=short -rfE --maxfail=0 --continue-on-collection-errors"
_ABSENT = re.compile(r"(?m)^\S*python[\d.]*: No module named .*|^.*: (?:command )?not found$")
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


class Runner:
    def __init__(self, workspace: Workspace, permit: Permit, screen: Screen | None = None) -> None:
        self._workspace, self._permit, self._screen = workspace, permit, screen
        self.answers: dict[str, str] = {}
        """Why each command may not run; empty when it may. The user is asked once."""
        self.old: dict[str, set[str]] = {}
        """By check, the failures that an earlier turn left and was not blamed for."""
        self.seconds: dict[str, float] = {}
        """How long each check took, when it last ran whole."""
        self._missing: set[str] = set()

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
    ) -> Run:
        """`only` and `but` name test files. A runner that cannot choose runs them all."""
        if check.fallback and check.command in self._missing:
            return await self.run(context, check.fallback, limit, only, but)
        await self.ask(context, [check])
        if refusal := self.answers[check.command]:
            return Run(skipped=refusal)
        started = time.monotonic()
        try:
            command = command_for(check, only, but)
            status, output = await self._execute(context, check, command, limit)
        except ToolError:
            return Run(skipped="there is no sandbox (install bubblewrap, or give --no-sandbox)")
        if not only and not but:
            self.seconds[check.name] = time.monotonic() - started
        if status is None:
            return Run([Failure(TIMED_OUT, (f"It was stopped after {limit:g} s.",))])
        absent = _ABSENT.search(output[-2000:])
        if status and absent and (status == 127 or "No module" in absent[0] or "r 127" in output):
            self._missing.add(check.command)
            if check.fallback:
                return await self.run(context, check, limit, only, but)
            return Run(skipped=f"it is not installed ({one_line(absent[0])})")
        if (status == 5 and check.runner == "pytest") or "\nRan 0 tests" in output:
            return Run(skipped="" if only or but else "it found no tests")
        return Run(read(output, self._workspace.root) if status else ())

    async def _execute(
        self, context: Context, check: Check, command: str, limit: float
    ) -> tuple[int | None, str]:
        shell, activity = self._workspace.shell, f"Running {check.name}"
        context.emit(Progress(activity))
        _, job = await shell.start(command)
        try:
            finished = await job.wait(limit)
        finally:
            await job.stop()  # and any server that the tests left running
            shell.refresh()
        context.emit(Progress(activity, finished=True))
        if restored := shell.restore():
            text = f"Changed by {check.name}, and put back: {'; '.join(restored)}"
            context.emit(Notice(text, "warning"))
        return job.status if finished else None, job.output(1 << 21)


def checks_of(settings: VerifySettings, root: Path) -> list[Check]:
    named = [Check(one_line(each, 60), each) for each in settings.commands if each.strip()]
    return named if settings.commands else find_checks(root)


def relevant(check: Check, changed: Sequence[str], files: Sequence[str]) -> list[str]:
    """The test files that were changed or are named after one that was; none if that is all."""
    if check.runner == "go":
        tests = [file for file in files if file.endswith("_test.go")]
        folders = {PurePath(path).parent for path in changed}
        near = [test for test in tests if PurePath(test).parent in folders]
    else:
        suffixes = _SUFFIXES.get(check.runner, ())
        tests = [f for f in files if f.endswith(suffixes) and is_test(PurePath(f).name)]
        subjects = set(map(_subject, changed))
        near = [test for test in tests if _subject(test) in subjects]
    return near if len(near) < len(tests) and len(near) <= MOST_FILES else []


def is_same(check: Check, command: str) -> bool:
    """Whether a command of the model's runs all of this check, and ends as the check does."""

    def core(text: str) -> list[str]:
        text = re.sub(r"^(?:\S*/)?(?:python[\d.]* -m )?", "", text.strip())
        return [w for w in text.split() if not re.fullmatch(r"-[qvxs]+|2>&1|--no-fail-fast", w)]

    return core(command) == core(check.command)


def _subject(path: str) -> str:
    file = PurePath(path)
    name = file.parent.name if file.stem in ("__init__", "index") else file.stem
    return re.sub(r"^test[_-]|[._-](?:test|spec)$", "", name)


def command_for(check: Check, only: Sequence[str] = (), but: Sequence[str] = ()) -> str:
    paths = [f"./{path}" for path in only]  # no name is taken for an option
    match check.runner:
        case "pytest":
            chosen = [*paths, *(f"--ignore={path}" for path in but)]
            return f"{check.command} {_PYTEST} {shlex.join(chosen)}"
        case "unittest":
            patterns = [f"-k*{PurePath(path).stem}.*" for path in only]
            return f"{check.command} {shlex.join(patterns)}"
        case "go" if only:
            packages = sorted({path.rpartition("/")[0] for path in paths})
            return f"go test {shlex.join(packages)}"
        case "node" if only:
            return f"node --test {shlex.join(paths)}"
    # Without CI, jest and vitest may watch for ever, or save what they see as the right snapshot.
    return (
        f"CI=1 {check.command}" if re.match(r"(p?npm|yarn|bun) ", check.command) else check.command
    )


def _action(command: str) -> Action:
    summary = f"{one_line(command)} (the project's checks)"
    return Action("execute", summary, _nothing, command=command)


async def _nothing() -> Output:
    return Output("")
