"""The project's tests, run on a copy for a driver that tries changes before making one."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from kthulu.config.settings import VerifySettings
from kthulu.features.verification.runner import Runner
from kthulu.protocol.events import Failure
from kthulu.protocol.extension import Context
from kthulu.workspace.checks.failures import read
from kthulu.workspace.checks.finding import Check, interpreter
from kthulu.workspace.checks.selection import checks_of, command_for, selectable_tests
from kthulu.workspace.copies.trial_runner import TrialRunner, open_trial_runner
from kthulu.workspace.workspace import Workspace


@dataclass
class CopyTrials:
    root: Path
    context: Context
    runner: Runner
    copy: TrialRunner
    checks: Sequence[Check]
    skippable: Callable[[Awaitable[None]], Awaitable[None]]

    @property
    def python(self) -> str:
        return interpreter(self.root)

    async def test(
        self,
        files: Mapping[str, str],
        seconds: float,
        paths: Sequence[str] = (),
        names: Sequence[str] = (),
    ) -> list[Failure] | None:
        checks = [self.runner.installed(check) for check in self.checks]
        await self.runner.ask(self.context, checks)
        checks = [check for check in checks if not self.runner.refusals[check.command]]
        found: list[Failure] = []
        for check in [each for each in checks if selectable_tests(each, paths)] or checks:
            only = selectable_tests(check, paths)
            command = command_for(check, only, names=names if only and all(names) else ())
            status, output = await self.copy.run(files, command, seconds)
            if status is None:
                return None
            if self.runner.missing_program(check, status, output):
                return await self.test(files, seconds, paths, names) if check.fallback else None
            found += read(output, self.root) if status else ()
        return found if checks else None

    async def output(self, files: Mapping[str, str], command: str, seconds: float) -> str | None:
        await self.runner.ask(self.context, [Check(command, command)])
        if self.runner.refusals[command]:
            return None
        status, output = await self.copy.run(files, command, seconds)
        return None if status == 127 else output  # its program is not installed

    def take(self, path: str) -> bytes:
        return self.copy.take(path)


@asynccontextmanager
async def trials(
    settings: VerifySettings,
    workspace: Workspace,
    context: Context,
    runner: Runner,
    skippable: Callable[[Awaitable[None]], Awaitable[None]],
) -> AsyncIterator[CopyTrials | None]:
    checks = await asyncio.to_thread(checks_of, settings, workspace.root)
    tests = [check for check in checks if check.kind == "tests"]
    async with open_trial_runner(workspace) as copy:
        yield CopyTrials(workspace.root, context, runner, copy, tests, skippable) if copy else None
