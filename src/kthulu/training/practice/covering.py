"""Finds and runs the few tests that are likely to cover a function."""

import re
import shlex
import time
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from kthulu.config.settings import VerifySettings
from kthulu.evaluation.checkout import FILES, is_test_helper, on_own_code
from kthulu.evaluation.task_copy import RunCommand, TaskCopy
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Notice
from kthulu.protocol.text import one_line
from kthulu.training.practice.mutations import Function
from kthulu.workspace.checks.failures import read
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import checks_of, command_for, nearest_tests
from kthulu.workspace.checks.testfiles import is_test

MAX_FILES, MAX_SECONDS = 2, 120
_SUFFIXES = {"pytest": ".py", "unittest": ".py", "node": "js", "go": ".go", "cargo": ".rs"}
_NOT_BUILT = re.compile(
    r"\[build failed\]|could not compile|error (?:TS|CS)\d+|COMPILATION ERROR|Compilation failed"
    r"|^\S+\.(?:c|cc|cpp|h|hpp|java):\d+(?::\d+)?: error|^(?:E +)?(?:Syntax|Indentation)Error",
    re.MULTILINE,
)


class TestCommand(NamedTuple):
    command: str
    files: tuple[str, ...]
    seconds: float


class CoveringTests:
    def __init__(self, copy: TaskCopy, run: RunCommand, verify: VerifySettings, emit: Emit) -> None:
        self.copy, self._run, self._emit = copy, run, emit
        self._checks = [each for each in checks_of(verify, copy.root) if each.kind == "tests"]
        if not self._checks:
            raise KthuluError(
                "No tests were found here, and practice needs them to judge the work. "
                "Run it in a project with tests, or name their command with --test."
            )
        named = (name for name in copy.before if is_test(name) and not is_test_helper(name))
        self._words = {name: set(re.findall(r"\w+", copy.before[name])) for name in named}
        self._passing: dict[str, float | None] = {}
        self.problems: list[str] = []
        """These describe the tests that fail with nothing broken."""

    @property
    def any_pass(self) -> bool:
        return any(seconds is not None for seconds in self._passing.values())

    async def of(self, function: Function) -> TestCommand | None:
        """Returns the function's tests, or None unless they pass on the unchanged project."""
        fitting = (c for c in self._checks if function.path.endswith(_SUFFIXES.get(c.runner, "")))
        check: Check | None = min(fitting, key=lambda each: each.runner == "other", default=None)
        while check:
            files = self._relevant_files(function, check)
            if not files and (FILES in check.command or check.runner not in ("other", "cargo")):
                return None
            command = self._command(check, files)
            if command not in self._passing:
                self._passing[command] = await self._baseline(command, check)
            if (seconds := self._passing[command]) is not None:
                return TestCommand(command, files, seconds)
            check = check.fallback
        return None

    async def detect(self, tests: TestCommand, function: Function, faulty: str) -> bool:
        """Says whether the tests fail on `faulty`; a hang or a failed build does not count."""
        sound = self.copy.before[function.path]
        self.copy.write({function.path: sound.replace(function.text, faulty)})
        try:
            status, output = await self._run(tests.command, 5 + 5 * tests.seconds)
        finally:
            self.copy.write({function.path: sound})
        return bool(status) and not _NOT_BUILT.search(output)

    async def _baseline(self, command: str, check: Check) -> float | None:
        started = time.monotonic()
        status, output = await self._run(command, MAX_SECONDS)
        if status == 0:
            return round(time.monotonic() - started, 2)
        if not check.fallback:
            why = f"takes over {MAX_SECONDS} s"
            if status is not None:
                failure = read(output, self.copy.root)[0]
                named = () if failure.id == "It failed." else (failure.id,)
                said = ": ".join(dict.fromkeys((*named, *failure.lines[-1:])))
                why = f"fails with nothing broken ({one_line(said or f'status {status}', 200)})"
            self.problems.append(f"`{command}` {why}")
            self._emit(Notice(f"Leaving out what these tests cover: {self.problems[-1]}."))
        return None

    def _relevant_files(self, function: Function, check: Check) -> tuple[str, ...]:
        path = PurePath(function.path)
        suffix = _SUFFIXES.get(check.runner, "")
        candidates = [name for name in self._words if name.endswith(suffix)]
        if check.runner == "go":
            return tuple(name for name in candidates if PurePath(name).parent == path.parent)
        naming = check if check.runner != "other" else replace(check, runner="node")
        named_after = nearest_tests(naming, [function.path], candidates)
        module = path.parent.name if path.stem in ("__init__", "index") else path.stem

        def relevance(name: str) -> int:
            names_it = function.definition.name in self._words[name]
            return 2 * (name in named_after) + 2 * names_it + (module in self._words[name])

        best = max(map(relevance, candidates), default=0)
        near = [name for name in candidates if relevance(name) == best]
        return tuple(sorted(near)[:MAX_FILES]) if best or len(candidates) <= MAX_FILES else ()

    def _command(self, check: Check, files: tuple[str, ...]) -> str:
        command = command_for(check, files).strip().replace(FILES, shlex.join(files))
        return on_own_code(command, self.copy.before)
