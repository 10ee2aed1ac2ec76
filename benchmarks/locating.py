"""How often the solver ranks the faulty function first, without a model.

    python benchmarks/locating.py bugs-report

A failing test is traced. A complaint is ranked as if it was not reproduced, which takes a model.
"""

import asyncio
import re
import sys
import time
from collections import defaultdict

from kthulu.evaluation import suites
from kthulu.evaluation.task_copy import copy_of
from kthulu.solver import reproduction
from kthulu.solver.project import Project
from kthulu.solver.prompt import Prompt
from kthulu.solver.similarity import functions_for
from kthulu.solver.suspects import suspects, suspects_by_words
from kthulu.solver.tests import failing_tests, group
from kthulu.solver.tracing import trace
from kthulu.workspace.checks.failures import read
from kthulu.workspace.checks.finding import find_checks
from kthulu.workspace.checks.selection import command_for


class Trials:
    def __init__(self, copy, run):
        self.copy, self.run = copy, run

    async def test(self, files, seconds, paths=(), names=()):
        check = next(each for each in find_checks(self.copy.root) if each.kind == "tests")
        self.copy.write(files)
        status, output = await self.run(command_for(check, paths, names=names), seconds)
        return None if status is None else read(output, self.copy.root)

    def take(self, name):
        path = self.copy.root / name
        content = path.read_bytes() if path.exists() else b""
        path.unlink(missing_ok=True)
        return content


async def ranking(copy):
    project, prompt = Project(list(copy.before), copy.before.get), copy.task.prompt
    async with copy.sandbox(copy.task.over({})) as run:
        trials = Trials(copy, run)
        if not (named := re.match(r"(\S+\.py)::(\S+)", prompt)):
            by_words = functions_for(Prompt(prompt), project)
            like = reproduction.examples(Prompt(prompt), next(iter(by_words)), project)
            traced = await trace(group(like, (), project), project, trials, 60, {})
            return [each.piece for each in suspects_by_words(by_words, project, traced)]
        failures = await trials.test({}, 60, [named[1]], [named[2].replace("::", ".")]) or []
        if not any(failure.file for failure in failures):
            sys.exit(f"The test of {copy.task.name} did not run: {failures}")
        chosen = group(failing_tests(failures, project), failures, project)
        traced = await trace(chosen, project, trials, 60, {})
    return [each.piece for each in suspects(failures, project, traced, prompt=Prompt(prompt))]


def main():
    results = defaultdict(list)
    for task in suites.select(sys.argv[1:]):
        with copy_of(task) as copy:
            started = time.monotonic()
            pieces = asyncio.run(ranking(copy))
        right = [f"{piece.path}::{piece.title}" in task.functions for piece in pieces[:3]]
        results[task.kind].append((any(right[:1]), any(right), time.monotonic() - started))
    print("| Given | Bugs | First | Among three | Mean time |\n|---|---|---|---|---|")
    for kind, rows in results.items():
        first, among, seconds = map(sum, zip(*rows, strict=True))
        print(f"| {kind} | {len(rows)} | {first} | {among} | {seconds / len(rows):.1f} s |")


if __name__ == "__main__":
    main()
