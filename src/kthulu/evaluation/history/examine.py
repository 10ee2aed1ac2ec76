"""Decides whether a commit makes a task: its tests have to fail before it and pass after it."""

import re
import shlex
import time
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from kthulu.codeintel.languages import language_of
from kthulu.config.settings import VerifySettings
from kthulu.evaluation.checkout import FILES, is_test_helper, on_own_code
from kthulu.evaluation.history.suite import Commit, as_task
from kthulu.evaluation.judge import TestResults, run_hidden_tests
from kthulu.evaluation.task import ExpectedResults, Origin, Task
from kthulu.evaluation.task_copy import MAX_READ_BYTES, TaskCopy, Tree, copy_of
from kthulu.protocol.text import one_line, well_formed
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import (
    checks_for,
    command_for,
    nearest_tests,
    selectable_tests,
)
from kthulu.workspace.checks.testfiles import is_only_for_tests, is_test

MAX_CODE_FILES, MAX_NEW_LINES, MAX_NEW_NAMES, MAX_SECONDS = 5, 200, 12, 120
MIN_TELLING_LENGTH = 10
"""A shorter line, such as `else:`, says nothing about a fix."""
TOO_LARGE = f"too large (over {MAX_CODE_FILES} code files, {MAX_NEW_LINES} new lines or 1 MiB)"
FAILS_AFTER = "tests fail even with the change"
TOO_SLOW = f"tests take over {MAX_SECONDS} s"
NO_FILES = "git cannot give its files"
NO_COMMAND = "no command was found that runs the tests"
_COMMENT = re.compile(r"(?:^|\s)(?:#|//|/?\*+)\s.*")


class PassedOver(Struct, frozen=True):
    reason: str
    detail: str = ""


def screen(commit: Commit) -> PassedOver | None:
    """Passes over what the names of the changed files rule out."""
    if not commit.parent:
        return PassedOver("no earlier commit to start from")
    if not (code := _code_files(commit)):
        return PassedOver("changes no code")
    if not any(each.new and is_test(each.path) for each in commit.changes):
        return PassedOver("changes no test")
    return PassedOver(TOO_LARGE) if len(code) > MAX_CODE_FILES else None


async def examine(commit: Commit, origin: Origin, verify: VerifySettings) -> Commit | PassedOver:
    """Returns the commit with its test command and the results that a solution has to match."""
    task = as_task(commit, origin)
    if any(len(text) > MAX_READ_BYTES for _, *texts in task.solution for text in texts):
        return PassedOver(TOO_LARGE)
    with copy_of(task) as copy:
        added = _added_lines(copy.before, copy.solved, _code_files(commit))
        if len(added) > MAX_NEW_LINES:
            return PassedOver(TOO_LARGE)
        commit = _with_news(commit, added, copy)
        copy.become(copy.solved)
        commands = list(dict.fromkeys(_commands(copy, verify)))
    problem = None
    for command in commands:
        found = await _try_command(replace(commit, test=command), origin)
        if isinstance(found, Commit) or found.reason != FAILS_AFTER:
            return found
        problem = problem or found
    return problem or PassedOver(NO_COMMAND)


async def _try_command(commit: Commit, origin: Origin) -> Commit | PassedOver:
    task, started = as_task(commit, origin), time.monotonic()
    after = await _results(replace(task, check_seconds=MAX_SECONDS), solved=True)
    if after.status is None:
        return PassedOver(TOO_SLOW, f"`{one_line(commit.test, 80)}`")
    if after.failures and (not after.passed or any(each.guessed for each in after.failures)):
        return _failing(commit, after)
    # Tests that fail with the authors' own change, as with newer packages, do not judge.
    may_fail = tuple(sorted(each.id for each in after.failures))
    commit = replace(commit, test_seconds=round(time.monotonic() - started, 1))
    task = as_task(commit, origin)
    before = await _results(task, solved=False)
    if not before.unmet(ExpectedResults(may_fail=may_fail)):
        return _failing(commit, after) if may_fail else PassedOver("tests pass without the change")
    again = await _results(task, solved=True)
    # Some names hold a random value or a temporary path, and so differ between runs.
    passed = after.passed & again.passed
    # Where names repeat, none is new, and then all of them show that the run was not cut short.
    expected = ExpectedResults(tuple(sorted(passed - before.passed or passed)), may_fail)
    if varying := again.unmet(expected):
        return PassedOver("tests give varying results", one_line(varying, 200))
    return replace(commit, expected=expected)


async def _results(task: Task, *, solved: bool) -> TestResults:
    """Each run has a fresh copy, as the judge has, since tests leave caches and files behind."""
    with copy_of(task) as copy:
        if solved:
            copy.become(copy.solved)
        async with copy.sandbox(task.over({})) as run:
            return await run_hidden_tests(copy, run)


def _failing(commit: Commit, results: TestResults) -> PassedOver:
    first = results.failures[0]
    said = ": ".join(dict.fromkeys((first.id, *first.lines[-1:])))
    return PassedOver(
        FAILS_AFTER, f"`{one_line(commit.test, 80)}`: {one_line(well_formed(said), 200)}"
    )


def _commands(copy: TaskCopy, verify: VerifySettings) -> Iterator[str]:
    """Yields the commands that may run the commit's tests, the narrowest first."""
    tree, sources = copy.solved, list(copy.sources)
    changed = [name for name in copy.task.hidden if is_test(name) and not is_test_helper(name)]
    if not verify.commands and changed and all("node:test" in tree[name] for name in changed):
        yield command_for(Check("node", "node --test", runner="node"), changed)
    for found in checks_for(verify, copy.root, changed):
        for check in (each for each in (found, found.fallback) if each and each.kind == "tests"):
            own = [name for each in changed for name in selectable_tests(check, [each])]
            near = nearest_tests(check, sources, list(tree)) if own else []
            command = command_for(check, sorted({*own, *near}), verbose=True).strip()
            command = on_own_code(command.replace(FILES, shlex.join(changed)), tree)
            if check.name == "npm test" and not verify.commands:
                # `pretest` and `posttest` mostly lint or need the network, but some build.
                yield f"{command} --ignore-scripts"
            yield command


def _with_news(commit: Commit, added: list[str], copy: TaskCopy) -> Commit:
    texts = [text for text in copy.before.values() if "\0" not in text]
    in_tests = _added_lines(copy.before, copy.solved, copy.task.hidden)
    shared = _words(added) & _words(in_tests)
    names = sorted(word for word in shared if not any(word in text for text in texts))
    telling = {line for line in added if len(line) >= MIN_TELLING_LENGTH and line not in in_tests}
    lines = sorted(well_formed(each) for each in telling if not any(each in t for t in texts))
    return replace(commit, new_names=tuple(names[:MAX_NEW_NAMES]), new_lines=tuple(lines))


def _added_lines(before: Tree, after: Tree, names: Iterable[str]) -> list[str]:
    added: list[str] = []
    for name in names:
        old = {"", *map(str.strip, before.get(name, "").split("\n"))}
        added += (
            each for each in map(str.strip, after.get(name, "").split("\n")) if each not in old
        )
    return added


def _words(lines: Iterable[str]) -> set[str]:
    return {w for line in lines for w in re.findall(r"\b[A-Za-z_]\w{2,}", _COMMENT.sub("", line))}


def _code_files(commit: Commit) -> list[str]:
    paths = (each.path for each in commit.changes)
    return [path for path in paths if language_of(path) and not is_only_for_tests(path)]
