"""Which checks fail after one turn's changes, and whose failures those are."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kthulu.features.verification.runner import TIMED_OUT, Run, Runner
from kthulu.features.verification.words import Task
from kthulu.features.verification.work import Work
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Failure
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.workspace.checks.failures import told
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import MOST_FILES, folder_of, relevant
from kthulu.workspace.listing import files_under
from kthulu.workspace.workspace import Workspace

QUICK_SECONDS = 3
"""A check that is done in this time is not worth running in two parts."""
WIDER_SHARE = 0.2
"""Of a check's time, for the other tests once the nearest have passed: the user is waiting."""
_SLOW = "it takes too long, over {:g} s (raise verify.seconds)"
_DEAD = "it fails without the change too ({}); mend that, or set verify.commands"


class _Part(NamedTuple):
    check: Check
    limit: float
    only: Sequence[str] = ()
    but: Sequence[str] = ()


@dataclass
class Result:
    check: Check
    broken: list[Failure] = field(default_factory=list)
    """It passed before the turn, or was not there."""
    unfixed: list[Failure] = field(default_factory=list)
    """It failed before too, and the task is about it."""
    excused: list[Failure] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    skipped: str = ""
    rest_skipped: str = ""
    """Why only the nearest tests were run."""
    partial: bool = False
    compared: bool = True
    """False when there was no way to run it as the project was before."""

    @property
    def failures(self) -> list[Failure]:
        return self.broken + self.unfixed

    def shown(self) -> ev.Check:
        lines = [told(self.failures)]
        if self.excused:
            names = ", ".join(failure.id for failure in self.excused[:3])
            count = len(self.excused)
            lines.append(f"{count:,} failing, and not held against this change: {names}")
        if self.rest_skipped:
            lines.append("Only the tests nearest to the change.")
        return ev.Check(self.check.name, not self.failures, "\n".join(filter(None, lines)))


class Judge:
    def __init__(
        self, workspace: Workspace, runner: Runner, context: Context, limit: Callable[[], float]
    ) -> None:
        self._workspace, self._runner = workspace, runner
        self._context, self._limit = context, limit
        self._old = defaultdict(set, {name: set(ids) for name, ids in runner.old.items()})
        self._passed = defaultdict[str, set[str]](set)
        """By check, the failures that are known not to have been there before."""
        self._whole: set[str] = set()
        """The checks of which all that failed before is known."""

    async def baseline(self, checks: Sequence[Check]) -> list[Result]:
        """Before anything is changed."""
        await self._runner.ask(self._context, checks)
        results = []
        for check in checks:
            run = await self._run(_Part(check, self._limit()))
            if not run.skipped:
                self._old[check.name] = _ids(run.failures)
                self._whole.add(check.name)
            results.append(Result(check, unfixed=list(run.failures), skipped=run.skipped))
        return results

    async def result(
        self, check: Check, task: Task, work: Work | None, changed: dict[str, str]
    ) -> Result:
        """The nearest tests first: when they fail, the rest need not be waited for.

        `changed` holds the present text of each changed file.
        """
        result, near = Result(check), await self._nearest(check, list(changed))
        tested = False
        for only, but in [(near, []), ([], near)] if near else [([], [])]:
            share = WIDER_SHARE if but and self._native and not task.about else 1
            part = _Part(check, self._limit() * share, only, but)
            result.partial = bool(only)
            run = await self._judged(part, task, work, result) if changed else await self._run(part)
            if why := _SLOW.format(part.limit) if run.busy else run.skipped:
                result.rest_skipped, result.skipped = (why, "") if tested else ("", why)
                return result
            for failure in run.failures:
                if changed and failure.id not in self._old[check.name]:
                    (result.excused if task.wants_red else result.broken).append(failure)
                elif task.covers(check.kind, failure.id, changed.values()):
                    result.unfixed.append(failure)
                elif all(failure.id != each.id for each in result.excused):
                    result.excused.append(failure)
            if result.failures:
                return result
            self._runner.old[check.name] = {failure.id for failure in result.excused}
            tested |= run.tested or task.wants_red
        if not tested and result.excused:  # which is no reason to call the work checked
            first = result.excused[0]
            result.skipped = _DEAD.format(one_line("".join(first.lines[-1:]) or first.id, 160))
        return result

    async def _judged(self, part: _Part, task: Task, work: Work | None, result: Result) -> Run:
        """Run it, and learn which of its failures are old. It is `busy` if too slow."""
        name, outlasted = part.check.name, self._runner.outlasted
        if not (part.only or task.about) and part.limit <= outlasted.get(name, 0):
            return Run(busy=True)
        run = await self._run(part)
        if not run.busy:
            result.compared = await self._compare(part, run.failures, work, alone=True)
        stuck = TIMED_OUT in _ids(run.failures)
        if run.busy or (stuck and TIMED_OUT in self._old[name] and not task.about):
            self._old[name].discard(TIMED_OUT)  # another part may yet hang, by the change's fault
            if not part.only:
                outlasted[name] = max(part.limit, outlasted.get(name, 0))
            return Run(busy=True)
        if stuck and part.limit < self._limit():  # a silent build may only have lost its cache
            return await self._judged(part._replace(limit=self._limit()), task, work, result)
        return await self._steady(part, run, work, result)

    async def _steady(self, part: _Part, run: Run, work: Work | None, result: Result) -> Run:
        """Before the change, a test was run in its file alone. It may fail only among the others,
        or only at times; to blame the change for that would send the model after nothing.
        """
        name = part.check.name
        new = [each for each in run.failures if each.id not in self._old[name]]
        if part.only or not self._native or part.check.runner != "pytest" or not _files(new):
            return run
        alone = await self._run(part._replace(only=_files(new), but=()))
        if alone.skipped or {each.id for each in alone.failures} & {TIMED_OUT, *_ids(new)}:
            return run
        again = await self._run(part)
        if again.skipped or TIMED_OUT in _ids(again.failures):
            return run
        result.flaky = sorted(_ids(new) ^ (_ids(again.failures) - self._old[name]))
        steady = [each for each in run.failures if each.id not in result.flaky]
        self._passed[name] -= _ids(steady)
        result.compared = await self._compare(part, steady, work, alone=False)
        return run._replace(failures=steady)

    async def _nearest(self, check: Check, changed: list[str]) -> list[str]:
        if self._runner.seconds.get(check.name, QUICK_SECONDS) >= QUICK_SECONDS:
            with suppress(ToolError):  # too many files to list
                root, guard = self._workspace.root, self._workspace.guard
                return relevant(check, changed, await asyncio.to_thread(files_under, root, guard))
        return []

    async def _compare(
        self, part: _Part, failures: Sequence[Failure], work: Work | None, *, alone: bool
    ) -> bool:
        """Learn which of these failed before. Work that passes never pays for this second run.

        With `alone`, only their own files are run, where the runner can do that.
        """
        check, old, passed = part.check, self._old[part.check.name], self._passed[part.check.name]
        unknown = [failure for failure in failures if failure.id not in old | passed]
        if not unknown or check.name in self._whole:
            return True
        if work is None:
            return False
        only = (alone and check.runner in ("pytest", "unittest") and _files(unknown)) or part.only
        with work.set_aside() as possible:
            if not possible:
                return False
            root = self._workspace.root / folder_of(check)
            by_name = check.runner == "unittest" or check.fallback
            there = [
                path for path in only if (root / path).exists() or (by_name and "/" not in path)
            ]
            run = Run()
            if there or not only:
                run = await self._run(_Part(check, part.limit, there), " without the change")
        old |= _ids(run.failures)
        passed |= _ids(unknown)
        if not only and TIMED_OUT not in old:
            self._whole.add(check.name)
        return True

    async def _run(self, part: _Part, when: str = "") -> Run:
        return await self._runner.run(self._context, *part, when=when)

    @property
    def _native(self) -> bool:
        return self._context.state.profile.driver == "native"


def _ids(failures: Sequence[Failure]) -> set[str]:
    return {failure.id for failure in failures}


def _files(failures: Sequence[Failure]) -> list[str]:
    """None unless all are known, and few."""
    files = sorted({failure.file for failure in failures})
    return files if all(files) and len(files) <= MOST_FILES else []
