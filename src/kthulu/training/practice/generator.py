"""Generates exercises, each a fault in a function that the function's tests detect."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing

from kthulu.codeintel.languages import language_of
from kthulu.protocol.text import well_formed
from kthulu.solver.code import essence
from kthulu.training.practice.covering import CoveringTests, TestCommand
from kthulu.training.practice.mutations import Function, functions, mutants
from kthulu.training.practice.store import Exercise, Kind, Practice, task_of
from kthulu.training.split import digest, is_held_out
from kthulu.workspace.checks.testfiles import is_test

MAX_MUTANTS = 6
"""At most this many broken versions of one function are tried."""


class ExerciseGenerator:
    def __init__(
        self,
        practice: Practice,
        covering: CoveringTests,
        kinds: Collection[str],
        seed: int,
        has_time: Callable[[], bool],
    ) -> None:
        self._practice, self._tree, self._covering = practice, covering.copy.before, covering
        self._kinds, self._seed, self._has_time = kinds, seed, has_time
        packages = tuple(f"{name}/" for name in practice.packages)
        self._functions = [
            function
            for path, text in self._tree.items()
            if language_of(path) and not is_test(path) and not path.startswith(packages)
            if well_formed(path + text) == path + text
            for function in functions(path, text)
        ]
        self._functions.sort(key=lambda each: digest(seed, each.path, each.definition.qualified))
        self._untried = filter(_is_held_out, self._functions)

    async def next_held_out(self) -> Exercise | None:
        """Returns one exercise for each held-out function, so that results are independent."""
        have = {each.function for each in self._practice.held_out}
        for function in self._untried:
            if function.definition.qualified not in have and self._has_time():
                async with aclosing(self._of(function)) as own:
                    if exercise := await anext(own, None):
                        return exercise
        return None

    async def training(self, done: Collection[str]) -> AsyncGenerator[Exercise, None]:
        """Yields one exercise for every function, then a second, and so on, skipping `done`."""
        apart = {_body(each) for each in self._functions if _is_held_out(each)}
        mine = (f for f in self._functions if not _is_held_out(f) and _body(f) not in apart)
        # Today's code holds the fixes of the held-out commits.
        fixes = self._practice.held_out_lines
        mine = (f for f in mine if fixes.isdisjoint(map(str.strip, f.text.split("\n"))))
        waiting = deque(self._of(function, done) for function in mine)
        while waiting and self._has_time():
            own = waiting.popleft()
            if exercise := await anext(own, None):
                waiting.append(own)
                if exercise.name not in done:
                    yield exercise

    async def _of(
        self, function: Function, done: Collection[str] = ()
    ) -> AsyncGenerator[Exercise, None]:
        if sum(text.count(function.text) for text in self._tree.values()) > 1:
            return  # the answer could be looked up
        found = mutants(function, self._tree[function.path])
        mutations = sorted(found.broken, key=lambda text: digest(self._seed, text))[:MAX_MUTANTS]
        planned: list[tuple[Kind, str]] = []
        if "break" in self._kinds:
            planned += [("break", text) for text in mutations]
        if found.blank and "blank" in self._kinds:
            planned.insert(int(digest(self._seed, function.text), 16) % 2, ("blank", found.blank))
        tests = await self._covering.of(function) if planned else None
        if tests is None:
            return
        for kind, faulty in planned:
            name = self._name(function, faulty)
            usable = name in done or await self._caught(tests, function, faulty)
            if usable and kind == "blank" and name not in done:
                # Any call fails on a blank. Only tests that look at results can judge a new body.
                usable = False
                for probe in (*mutations[:3], found.no_op):
                    usable = usable or await self._caught(tests, function, probe)
            if usable:
                yield Exercise(
                    name=name,
                    kind=kind,
                    function=function.definition.qualified,
                    path=function.path,
                    sound=function.text,
                    faulty=faulty,
                    test=tests.command,
                    test_files=tests.files,
                    test_seconds=tests.seconds,
                    snapshot=self._practice.snapshot,
                )
            elif found.blank and not await self._caught(tests, function, found.blank):
                return  # they never call it

    async def _caught(self, tests: TestCommand, function: Function, faulty: str) -> bool:
        known, key = self._practice.caught, digest(function.path, faulty, tests.command)
        if key not in known:
            known[key] = await self._covering.detect(tests, function, faulty)
        return known[key]

    def _name(self, function: Function, faulty: str) -> str:
        plain = re.sub(r"[^A-Za-z0-9_.]", "_", function.definition.qualified)[-60:]
        return f"{self._practice.title}/{plain}-{digest(function.path, function.text, faulty)[:6]}"


def _is_held_out(function: Function) -> bool:
    return is_held_out(task_of(function.definition.qualified))


def _body(function: Function) -> str:
    """Returns a key that is the same for a copy of the function under another name."""
    return essence(function.path, function.text.replace(function.definition.name, ""))
