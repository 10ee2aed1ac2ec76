"""Runs the checks on a set of changes, and tells new failures from old ones.

The code without the changes runs in a copy, and only once something has failed.
"""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kthulu.features.verification.runner import TIMED_OUT, Run, Runner, Selection
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Failure
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.workspace.changes.turn import FileChanges
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import MAX_FILES, folder_of, nearest_tests
from kthulu.workspace.copies import CopyError, open_copy
from kthulu.workspace.listing import files_under
from kthulu.workspace.workspace import Workspace

QUICK_SECONDS = 3
"""A check that is done in this time is not worth running in two parts."""
REST_SHARE = 0.2
"""The share of a check's time that the other tests get once the nearest have passed."""
_TOO_SLOW = "it takes too long, over {:g} s (raise verify.seconds)"
_NONE_RAN = "it found no tests, or skipped them all"
_BROKEN = "it fails without the change too ({}); fix that, or set verify.commands"


@dataclass
class CheckResult:
    check: Check
    new: list[Failure] = field(default_factory=list)
    """The failures that are not known to have been there before."""
    old: list[Failure] = field(default_factory=list)
    passed: set[str] = field(default_factory=set)
    flaky: list[str] = field(default_factory=list)
    skipped: str = ""
    """Why the check, or a part of it, says nothing."""
    partial: bool = False
    """Whether only the tests nearest to the change were run."""
    not_compared: str = ""
    """Why it is not known whether the failures are new."""
    blocked: str = ""


class Comparison:
    """For one turn's changes to one workspace, however often they are revised."""

    def __init__(self, runner: Runner, context: Context, workspace: Workspace) -> None:
        self.old_ids = defaultdict[str, set[str]](set)
        """By check, the failures that are known to have been there before."""
        self._new_ids = defaultdict[str, set[str]](set)
        self._fully_known: set[str] = set()
        """The checks for which `old_ids` is complete."""
        self._runner, self._context, self._workspace = runner, context, workspace

    async def baseline(self, part: Selection) -> CheckResult:
        """Run a check where nothing has been changed."""
        check, run = part.check, await self._run(part)
        skipped = _TOO_SLOW.format(part.seconds) if run.too_slow else run.skipped
        if not (skipped or run.tested or run.failures):
            skipped = _NONE_RAN
        self.old_ids[check.name] = _ids(run.failures)
        if not (skipped or part.only):
            self._fully_known.add(check.name)
        return CheckResult(check, old=list(run.failures), skipped=skipped, blocked=run.blocked)

    async def check(
        self, check: Check, changes: FileChanges, seconds: float, *, thorough: bool
    ) -> CheckResult:
        """The nearest tests run first: when they newly fail, the rest need not be waited for."""
        result, tested = CheckResult(check), False
        parts = [Selection(check, seconds)]
        if nearest := await self._nearest(check, changes):
            rest = seconds if thorough else seconds * REST_SHARE
            parts = [Selection(check, seconds, nearest), Selection(check, rest, exclude=nearest)]
        for part in parts:
            run = await self._run_and_compare(part, changes, result, seconds, thorough=thorough)
            for failure in run.failures:
                found = result.old if failure.id in self.old_ids[check.name] else result.new
                found += [failure] * (failure.id not in _ids(found))
            result.passed |= run.passed
            result.blocked = result.blocked or run.blocked
            result.skipped = _TOO_SLOW.format(part.seconds) if run.too_slow else run.skipped
            result.partial = bool(result.new if part.only else part.exclude and result.skipped)
            if result.new or result.skipped:
                return result
            tested |= run.tested
        if not tested:
            cause = next(("".join(old.lines[-1:]) or old.id for old in result.old), "")
            result.skipped = _BROKEN.format(one_line(cause, 160)) if cause else _NONE_RAN
        return result

    async def _run_and_compare(
        self,
        part: Selection,
        changes: FileChanges,
        result: CheckResult,
        max_seconds: float,
        *,
        thorough: bool,
    ) -> Run:
        name, timeouts = part.check.name, self._runner.timeouts
        if not (part.only or thorough) and part.seconds <= timeouts.get(name, 0):
            return Run(too_slow=True)
        run = await self._run(part)
        result.not_compared = await self._compare(part, run.failures, changes, alone=True)
        hangs = TIMED_OUT in _ids(run.failures)
        if run.too_slow or (hangs and TIMED_OUT in self.old_ids[name] and not thorough):
            self.old_ids[name].discard(
                TIMED_OUT
            )  # another part may yet hang, by the change's fault
            failures = [failure for failure in run.failures if failure.id != TIMED_OUT]
            if not part.only and _ids(failures) <= self.old_ids[name]:
                timeouts[name] = max(part.seconds, timeouts.get(name, 0))
            return Run(failures, too_slow=True)
        if hangs and part.seconds < max_seconds:  # a silent build may only have lost its cache
            part = part._replace(seconds=max_seconds)
            return await self._run_and_compare(part, changes, result, max_seconds, thorough=True)
        return await self._without_flaky(part, run, changes, result)

    async def _without_flaky(
        self, part: Selection, run: Run, changes: FileChanges, result: CheckResult
    ) -> Run:
        """A test that passes in its file alone may fail only among the others, or only at times."""
        name = part.check.name
        new = [each for each in run.failures if each.id not in self.old_ids[name]]
        if part.only or part.check.runner != "pytest" or not _files(new):
            return run
        alone = await self._run(part._replace(only=_files(new), exclude=()))
        if alone.skipped or alone.too_slow or _ids(alone.failures) & {TIMED_OUT, *_ids(new)}:
            return run
        again = await self._run(part)
        if again.skipped or again.too_slow or TIMED_OUT in _ids(again.failures):
            return run
        result.flaky = sorted(_ids(new) ^ (_ids(again.failures) - self.old_ids[name]))
        steady = [each for each in run.failures if each.id not in result.flaky]
        self._new_ids[name] -= _ids(steady)
        result.not_compared = await self._compare(part, steady, changes, alone=False)
        return run._replace(failures=steady, tested=run.tested or again.tested)

    async def _nearest(self, check: Check, changes: FileChanges) -> list[str]:
        if self._runner.durations.get(check.name, QUICK_SECONDS) >= QUICK_SECONDS:
            with suppress(ToolError):  # too many files to list
                root, guard = self._workspace.root, self._workspace.guard
                changed = [os.path.relpath(path, root) for path in changes.versions]
                files = await asyncio.to_thread(files_under, root, guard)
                return nearest_tests(check, changed, files)
        return []

    async def _compare(
        self, part: Selection, failures: Sequence[Failure], changes: FileChanges, *, alone: bool
    ) -> str:
        """Learn which of these failed before, or return why that cannot be known.

        With `alone`, only their own files are run, where the runner can do that.
        """
        check, old, new = part.check, self.old_ids[part.check.name], self._new_ids[part.check.name]
        unknown = [failure for failure in failures if failure.id not in old | new]
        if not unknown or check.name in self._fully_known:
            return ""
        if (originals := changes.originals(changes.versions)) is None:
            return "the files could not be had as they were"
        only = (alone and check.runner in ("pytest", "unittest") and _files(unknown)) or part.only
        try:
            async with open_copy(self._workspace, originals) as copy:
                existing = existing_tests(copy.workspace, check, only)
                selection, before = Selection(check, part.seconds, existing), Run(tested=False)
                if existing or not only:
                    before = await self._run(selection, copy.workspace, " without the change")
            if before.skipped and before.tested:
                return f"in a copy without the change, {before.skipped}"
            if await self._is_copys_fault(selection, unknown, before):
                return "they fail for another reason in a copy of the project"
        except CopyError as error:
            return str(error)
        old |= _ids(before.failures)
        if before.too_slow and not _ids(unknown) <= old:
            return "the check takes too long without the change"
        new |= _ids(unknown) - old
        if not (only or before.too_slow or TIMED_OUT in old):
            self._fully_known.add(check.name)
        return ""

    async def _is_copys_fault(
        self, selection: Selection, failures: Sequence[Failure], before: Run
    ) -> bool:
        """Whether a test fails one way in a copy, with or without the change, and another here.

        A failure that only the copy causes would make a new one look old.
        """
        here, was = _reasons(failures), _reasons(before.failures)
        if not (differing := [id for id in here if id in was and here[id] and was[id] != here[id]]):
            return False
        async with open_copy(self._workspace) as copy:
            control = _reasons((await self._run(selection, copy.workspace, " in a copy")).failures)
        return any(control.get(id) == was[id] for id in differing)

    async def _run(
        self, selection: Selection, workspace: Workspace | None = None, label: str = ""
    ) -> Run:
        return await self._runner.run(self._context, workspace or self._workspace, selection, label)


def existing_tests(workspace: Workspace, check: Check, files: Sequence[str]) -> list[str]:
    """Of these test files, those that can be run there. unittest names a module, not its path."""
    root, by_name = workspace.root / folder_of(check), check.runner == "unittest" or check.fallback
    return [path for path in files if (root / path).exists() or (by_name and "/" not in path)]


def _ids(failures: Sequence[Failure]) -> set[str]:
    return {failure.id for failure in failures}


def _reasons(failures: Sequence[Failure]) -> dict[str, set[str]]:
    """The words of each failure's last lines, without the paths and numbers that vary by run."""
    return {
        failure.id: {
            *re.findall(r"(?<![\w/.-])[A-Za-z]{3,}(?![\w/-])", " ".join(failure.lines[-2:]))
        }
        for failure in failures
    }


def _files(failures: Sequence[Failure]) -> list[str]:
    """The failures' test files; none unless all are known, and few."""
    files = sorted({failure.file for failure in failures})
    return files if all(files) and len(files) <= MAX_FILES else []
