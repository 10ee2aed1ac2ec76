"""Decides whether a task is solved, from the files and the answer that an agent left."""

import ast
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from kthulu.evaluation.task import ExpectedResults, as_bytes, as_text
from kthulu.evaluation.task_copy import RunCommand, TaskCopy, Tree, changed
from kthulu.protocol.events import Failure
from kthulu.workspace.checks import failures
from kthulu.workspace.checks.testfiles import holds_tests, is_only_for_tests, with_original_tests

_DEFINITION = re.compile(r"^[ \t]*(?:export |async )*(?:def|class|function) (\w+)", re.MULTILINE)
_ASSIGNED = re.compile(r"\b(\w+) = (?:async |lambda\b|function\b|\(|\w+ =>)")
_IMPORT = re.compile(r"^(?:import |from \S+ import |const .* = require\().*", re.MULTILINE)
_LISTING = re.compile(r"^```.*\n(?:(?!```).*\n){6,}(?:```)?", re.MULTILINE)
_RUNNERS = {
    "sh": ("sh -e", ".sh", ""),
    "python": ("python", ".py", "print('{}')"),
    "node": ("node", ".mjs", "console.log('{}')"),
}
"""A script prints a last line, since code under test can exit with 0 before any assert."""


class Judgement(Struct, frozen=True):
    failure: str = ""
    """This names the kind of failure, and is empty when the task is solved."""
    detail: str = ""


class TestResults(Struct, frozen=True):
    status: int | None
    output: str
    passed: frozenset[str]
    failures: list[Failure]

    def unmet(self, expected: ExpectedResults) -> str:
        """Says how the results fall short. Code can end a test run early, with any status."""
        if self.status is None:
            return "The tests did not end in time."
        if new := [each for each in self.failures if each.id not in expected.may_fail]:
            return failures.describe(new)
        absent = [name for name in expected.must_pass if name not in self.passed]
        return "These did not pass:\n" + "\n".join(absent) if absent else ""


async def judge(copy: TaskCopy, answer: str, settings: Mapping[str, Any]) -> Judgement:
    """Judges an agent's work, changing the copy as it does so."""
    task, after = copy.task, copy.read()
    touched = changed(copy.before, after)
    if task.answer_matches:
        said = _LISTING.sub("", answer)  # a file shown whole holds every answer
        if not all(re.search(each, said, re.IGNORECASE) for each in task.answer_matches):
            return Judgement("wrong answer", answer)
        if copy.solved == copy.before:
            edited = ", ".join(name for name in touched if name in copy.before)
            return Judgement("collateral damage", f"Changed: {edited}") if edited else Judgement()
    if not (verdict := next(_collateral_damage(copy, after), None)):
        async with copy.sandbox(settings) as run:
            verdict = await _run_checks(copy, touched, run)
    return Judgement("no change", verdict.detail) if verdict.failure and not touched else verdict


async def run_hidden_tests(copy: TaskCopy, run: RunCommand) -> TestResults:
    """Runs a task's `check` on the reference's tests, with their settings as they were."""
    tree = copy.read()
    for name in changed(copy.solved, tree):
        if is_only_for_tests(name):
            tree.pop(name, None)
            tree |= {name: copy.solved[name]} if name in copy.solved else {}
        elif holds_tests(name) and not name.endswith(".rs"):
            original, now = (as_bytes(each.get(name, "")) for each in (copy.solved, tree))
            tree[name] = as_text(with_original_tests(name, original, now) or b"")
    copy.become(tree)
    status, output = await run(copy.task.check, copy.task.check_seconds)
    failed = failures.read(output, copy.root) if status else failures.ended_early(output, copy.root)
    return TestResults(status, output, failures.passed_tests(output), failed)


async def _run_checks(copy: TaskCopy, touched: list[str], run: RunCommand) -> Judgement:
    task = copy.task
    if task.expected:
        results = await run_hidden_tests(copy, run)
        kind = "tests hang" if results.status is None else "hidden check fails"
        return Judgement(kind, unmet) if (unmet := results.unmet(task.expected)) else Judgement()
    # As they were, since an added line can switch a test off.
    kept = _protected_files(copy)
    copy.write({n: kept[n] for n in touched if n in kept and copy.solved.get(n) == kept[n]})
    copy.write(task.hidden)
    if task.test:
        status, output = await run(task.test, task.check_seconds)
        if status != 0:
            return Judgement("tests hang" if status is None else "tests fail", output)
    if not task.check:
        return Judgement()
    program, suffix, last_line = _RUNNERS[task.check_with]
    script, mark = task.check, os.urandom(8).hex() if last_line else ""
    for name, *texts in task.solution:
        if name == "*" and len(texts) == 2:  # a rename reaches the check that tasks share
            script = script.replace(texts[0], texts[1])
    copy.write({f".check{suffix}": f"{script}\n{last_line.format(mark)}\n"})
    status, output = await run(f"{program} .check{suffix}", task.check_seconds)
    passed = status == 0 and mark in output
    return Judgement() if passed else Judgement("hidden check fails", output)


def _protected_files(copy: TaskCopy) -> Tree:
    patterns = copy.task.keep
    return {n: t for n, t in copy.before.items() if any(fnmatchcase(n, p) for p in patterns)}


def _collateral_damage(copy: TaskCopy, after: Tree) -> Iterator[Judgement]:
    """Yields what the agent removed that both the start and the reference solution have."""
    kept, has_reference = _protected_files(copy), copy.solved != copy.before
    for name in changed(copy.before, after):
        old, solved, new = (tree.get(name, "") for tree in (copy.before, copy.solved, after))
        if name.endswith(".py") and _parses(solved) and not _parses(new):
            yield Judgement("does not parse", name)
        if name in kept and (lost := (_lines(old) & _lines(solved)) - _lines(new)):
            kind = "test weakened" if "test" in name.lower() else "collateral damage"
            yield Judgement(kind, f"{name} lost:\n" + "\n".join(lost))
        if has_reference and name in copy.before and name in copy.solved:
            before, reference, left = ({*_DEFINITION.findall(t)} for t in (old, solved, new))
            left |= {*_ASSIGNED.findall(new)}  # a function may become an arrow or a lambda
            if name not in after:
                yield Judgement("collateral damage", f"{name} was deleted.")
            elif gone := sorted((before & reference) - left):
                yield Judgement("collateral damage", f"{name} lost {', '.join(gone)}.")


def _lines(text: str) -> Counter[str]:
    """Counts lines, ignoring imports and whatever a formatter would change."""
    text = _IMPORT.sub("", text)
    lines = (re.sub(r"[\s\"']", "", line).rstrip(",;") for line in text.splitlines())
    return Counter(filter(None, lines))


def _parses(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(as_bytes(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
