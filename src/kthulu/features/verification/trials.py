"""The project's tests, run on a copy for a driver that tries changes before making one."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from kthulu.config.settings import VerifySettings
from kthulu.features.verification.runner import Runner
from kthulu.protocol.extension import Context
from kthulu.workspace.checks.failures import read
from kthulu.workspace.checks.finding import Check, interpreter
from kthulu.workspace.checks.selection import checks_of
from kthulu.workspace.copies.trial_runner import TrialRunner, open_trial_runner
from kthulu.workspace.workspace import Workspace


class CopyTrials:
    def __init__(
        self,
        workspace: Workspace,
        context: Context,
        runner: Runner,
        copy: TrialRunner,
        tests: Sequence[Check],
    ) -> None:
        self.python = interpreter(workspace.root)
        self._root, self._context, self._runner = workspace.root, context, runner
        self._copy, self._tests = copy, tests

    async def failures(self, files: Mapping[str, str], seconds: float) -> Mapping[str, str] | None:
        found: dict[str, str] = {}
        for command in filter(None, map(self._runner.allowed_command, self._tests)):
            status, output = await self._copy.run(files, command, seconds)
            if status is None:
                return None
            if status:
                found |= {each.id: "\n".join(each.lines) for each in read(output, self._root)}
        return found

    async def output(self, files: Mapping[str, str], command: str, seconds: float) -> str | None:
        await self._runner.ask(self._context, [Check(command, command)])
        if self._runner.refusals[command]:
            return None
        status, output = await self._copy.run(files, command, seconds)
        return None if status == 127 else output  # its program is not installed


@asynccontextmanager
async def trials(
    settings: VerifySettings, workspace: Workspace, context: Context, runner: Runner
) -> AsyncIterator[CopyTrials | None]:
    checks = await asyncio.to_thread(checks_of, settings, workspace.root)
    tests = [check for check in checks if check.kind == "tests"]
    async with open_trial_runner(workspace) as copy:
        yield CopyTrials(workspace, context, runner, copy, tests) if copy else None
