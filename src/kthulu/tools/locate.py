"""Locate runs failing tests in a copy, and says which functions are the likely cause."""

import os

from msgspec import Struct

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.services import Services

NO_COPY = (
    "Locate needs act mode, checks that are turned on, and a sandbox without network access. "
    "Run the test with Bash instead."
)


def create(services: Services) -> list[Tool]:
    return [Locate(services)]


class Arguments(Struct):
    test_file: str


class Locate(Tool):
    definition = define(
        "Locate",
        "Trace a file's failing tests: the likeliest faulty functions, with their values.",
        Arguments,
    )
    arguments = Arguments

    def __init__(self, services: Services) -> None:
        self._services = services

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        guard = self._services.workspace.guard
        path = guard.readable(arguments.test_file.partition("::")[0])
        name = os.path.relpath(path, guard.root)
        if not path.is_file():
            raise ToolError(f"{name} is not a file. Give the path of a file of tests.")

        async def run() -> Output:
            from kthulu.solver.locate import SECONDS, locate
            from kthulu.workspace.checks.failures import describe

            async with self._services.open_trials(context) as trials:
                if trials is None:
                    raise ToolError(NO_COPY)
                failures = await trials.test({}, SECONDS, [name])
                if failures is None:
                    raise ToolError(
                        f"No tests were found, they may not run, or they take over {SECONDS} s."
                    )
                if not failures:
                    return Output("No test fails. Write one that shows the bug, and try again.")
                return Output(f"{describe(failures)}\n\n{await locate(failures, guard, trials)}")

        return Action("read", name, run, (path,))
