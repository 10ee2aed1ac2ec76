"""Runs one round of practice: makes exercises, has them attempted, and records the results."""

import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from kthulu.app.session import project_folder
from kthulu.config.load import SettingsSources
from kthulu.config.settings import Settings, Tier
from kthulu.core.toolbox import LARGE_WINDOW
from kthulu.evaluation import agents, runner
from kthulu.evaluation.agents import load_model, refuse
from kthulu.evaluation.checkout import installed_modules
from kthulu.evaluation.history import suite as history
from kthulu.evaluation.history.build import HistoryOptions
from kthulu.evaluation.history.complaints import with_complaint
from kthulu.evaluation.history.suite import Commit, Suite
from kthulu.evaluation.results import Result
from kthulu.evaluation.storage import locked
from kthulu.evaluation.task import Task
from kthulu.evaluation.task_copy import copy_of, require_sandbox
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Ask, Emit, Notice
from kthulu.protocol.messages import Json
from kthulu.protocol.model import Profile
from kthulu.services.models import for_tier
from kthulu.training.practice import original, snapshot, store
from kthulu.training.practice.commits import older_commits
from kthulu.training.practice.covering import CoveringTests
from kthulu.training.practice.generator import ExerciseGenerator
from kthulu.training.practice.store import ORIGINAL, Exercise, Practice, PracticeAttempt
from kthulu.training.split import digest
from kthulu.workspace.checks.testfiles import holds_tests

MAX_SERVER_ERRORS = 3
MIN_ATTEMPTS = {"native": 2, "guided": 4}
"""Practice retries, unlike a session: a failure and then a success give a preference pair."""


class PracticeOptions(Struct, frozen=True, kw_only=True):
    count: int = 50
    minutes: float | None = None
    teacher: str | None = None
    teacher_base_url: str | None = None
    kinds: tuple[str, ...] = ("break", "blank", history.KIND)
    seed: int = 0
    held_out: int = 60
    """Held-out exercises are added until there are this many in all."""
    test: str = ""
    """This command replaces the tests that are found."""
    agree: Ask = refuse
    """This is asked before a model is downloaded."""


async def practise(folder: Path, given: Json, options: PracticeOptions, emit: Emit) -> "Round":
    """Runs a round for the student that the `given` settings name."""
    deadline = monotonic() + 60 * (options.minutes or float("inf"))

    def has_time() -> bool:
        return monotonic() < deadline

    folder = project_folder(folder)
    own = SettingsSources(folder, given).loaded().settings
    verify = replace(own.verify, commands=(options.test,)) if options.test.strip() else own.verify
    await require_sandbox()
    async with AsyncExitStack() as stack:
        busy = UsageError(f"Practice on {folder} is running elsewhere. Wait for it to end.")
        stack.enter_context(locked(Practice(repository=str(folder)).folder / "practice.lock", busy))
        practice = store.load(folder)
        snapshot.refresh(practice, own)
        stack.callback(practice.save)
        with copy_of(practice.whole()) as copy:
            practice.sandbox["hidden"] += installed_modules(copy.before, await copy.site_packages())
        copy = stack.enter_context(copy_of(practice.whole()))
        run = await stack.enter_async_context(copy.sandbox(copy.task.over({})))
        covering = CoveringTests(copy, run, verify, emit)
        generator = ExerciseGenerator(practice, covering, options.kinds, options.seed, has_time)
        teaching = await _teacher(given, own, options, emit) if options.count else None
        older = Suite(repository=practice.repository)
        if history.KIND in options.kinds:
            wanted = HistoryOptions(tasks=options.count, test=options.test)
            older = await older_commits(practice, own, wanted, options.held_out, emit, has_time)
        this_round = Round(practice, generator, older, options, emit, has_time)
        if teaching:
            await this_round.attempt_all(*teaching)
        while has_time() and await this_round.hold_out():
            pass
    if covering.problems and not covering.any_pass:
        raise KthuluError(
            f"In a sandboxed copy, {covering.problems[0]}. "
            "Make the tests pass, or name another command with --test."
        )
    if not has_time():
        this_round.ended = "The time is up."
    elif (options.count or options.held_out) and not (practice.attempts or this_round.held_out):
        raise KthuluError(
            "No function was found whose tests fail when it is broken. "
            "Check that the tests run this folder's code, or name their command with --test."
        )
    return this_round


@dataclass
class Round:
    practice: Practice
    _generator: ExerciseGenerator
    _older: Suite
    _options: PracticeOptions
    _emit: Emit
    _has_time: Callable[[], bool]
    attempted: int = 0
    solved: int = 0
    ended: str = ""
    """This says why fewer exercises were attempted than were asked for."""
    _errors: int = 0

    @property
    def held_out(self) -> str:
        """Says what is held out, and is empty if nothing is."""
        commits = self.practice.held_out_commits
        counts = {"real commit": len(commits.commits) if commits else 0}
        counts["made fault"] = len(self.practice.held_out)
        return " and ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n)

    async def attempt_all(self, teacher: Profile, settings: Json) -> None:
        """Takes held-out tasks, faults and commits in turn, so a time limit leaves some of each."""
        # Another teacher's failure is set again, to make a pair.
        alike = (each for each in self.practice.attempts if each.driver == teacher.driver)
        done = {each.exercise for each in alike if not each.failure or each.teacher == teacher.name}
        names = (history.name_of(each, self._older.repository) for each in self._older.commits)
        commits = [
            c for c, name in zip(self._older.commits, names, strict=True) if name not in done
        ]
        if teacher.name == ORIGINAL:  # it cannot show how the place of a change is found
            commits = []
        async with aclosing(self._generator.training(done)) as exercises:
            while self.attempted < self._options.count and self._has_time():
                await self.hold_out()
                commit_is_due = commits and len(self.practice.attempts) % 2
                if exercise := None if commit_is_due else await anext(exercises, None):
                    await self._attempt_fault(exercise, teacher, settings)
                elif commits:
                    await self._attempt_commit(commits.pop(0), teacher, settings)
                else:
                    self.ended = "There are no more tasks for this teacher."
                    return

    async def hold_out(self) -> bool:
        """Adds one held-out exercise, and says whether there was one to add."""
        held, wanted = self.practice.held_out, self._options.held_out
        if len(held) >= wanted or (exercise := await self._generator.next_held_out()) is None:
            return False
        held.append(exercise)
        self.practice.save()
        self._emit(Notice(f"Held out {len(held)}/{wanted}: {exercise.kind} {exercise.function}"))
        return True

    async def _attempt_fault(self, exercise: Exercise, teacher: Profile, settings: Json) -> None:
        agent: runner.Agent = agents.kthulu
        if teacher.name == ORIGINAL:
            agent = partial(original.attempt, exercise, teacher)
        task = self.practice.as_task(exercise, teacher=teacher.name)
        if await self._attempt(task, exercise.function, agent, teacher, settings):
            self.practice.exercises[task.name] = exercise
            self.practice.save()

    async def _attempt_commit(self, commit: Commit, teacher: Profile, settings: Json) -> None:
        """Half of the commits are asked for by their message, and half as a user would ask."""
        if int(digest(commit.id), 16) % 2:
            commit = await with_complaint(commit, self._older.repository, settings)
        task = history.as_task(commit, self._older.origin())
        if await self._attempt(task, commit.id[:10], agents.kthulu, teacher, settings):
            self.practice.commits[task.name] = commit.id
            self.practice.save()

    async def _attempt(
        self, task: Task, title: str, agent: runner.Agent, teacher: Profile, settings: Json
    ) -> bool:
        """Says whether the attempt counts, and so was recorded."""
        folder = self.practice.records(teacher.name, teacher.driver)
        result = await runner.attempt(task, agent, settings, folder)
        self._errors = 0 if result.counts else self._errors + 1
        if self._errors == MAX_SERVER_ERRORS:
            raise KthuluError(
                f"The server of {teacher.name} keeps failing. Check it, then run this again."
            )
        if not result.counts:
            self._emit(Notice(f"- {task.kind} {title}: {result.failure}"))
            return False
        failure = _failure(result, task, folder / "tasks" / task.name)
        tried = PracticeAttempt(task.name, teacher.name, teacher.driver, failure)
        self.practice.attempts.append(tried)
        self.attempted, self.solved = self.attempted + 1, self.solved + (not failure)
        mark, place = "✗" if failure else "✓", f"{self.attempted}/{self._options.count}"
        what = f"{task.kind} {title}, {result.seconds:.0f} s"
        self._emit(Notice(f"{place} {mark} {what}{f': {failure}' if failure else ''}"))
        return True


def _failure(result: Result, task: Task, records: Path) -> str:
    """Says why an attempt failed, counting a new file that could disable the tests."""
    if result.failure or result.outcome != "done":
        return result.failure or result.outcome
    if task.expected:  # the judge has put the commit's own tests in place of the model's
        return ""
    diff = (records / "changes.diff").read_text("utf-8", "replace")
    others = set(re.findall(r"(?m)^\+\+\+ b/(.+)$", diff)) - {*task.sources}
    return "tests changed" if any(map(holds_tests, others)) else ""


async def _teacher(
    given: Json, own: Settings, options: PracticeOptions, emit: Emit
) -> tuple[Profile, Json]:
    """Connects the teacher with the student's driver, so that its examples fit the student."""
    connected = partial(load_model, emit=emit, agree=options.agree, warm=False)
    given = {key: getattr(own, key) for key in ("model", "base_url", "api_key")} | given
    student = await connected(given)
    attempts = max(own.solve.attempts or 1, MIN_ATTEMPTS[student.driver])
    solve = given.get("solve", {}) | {"attempts": attempts}
    given |= {"model": student.name, "mode": "act", "solve": solve}
    name = options.teacher or own.training.teacher
    url = options.teacher_base_url
    if url is None and not options.teacher:
        url = own.training.teacher_base_url
    if name == ORIGINAL:
        return replace(student, name=name), given
    if not (name or url):
        return student, given
    # Asked for a file, the student's server may answer with the student.
    if url is None and name and "/" in name and os.path.exists(os.path.expanduser(name)):
        url = ""
    there = for_tier(own, Tier(name, url)) | ({"base_url": ""} if url == "" else {})
    # An empty key beats the student's, which is not for another server.
    key = there["api_key"] or replace(own, api_key=None).for_model(name or "").api_key or ""
    given |= there | {"api_key": key, "models": {"*": {"driver": student.driver}}}
    if own.tool_listing == "auto":
        given["tool_listing"] = "core" if student.window < LARGE_WINDOW else "full"
    try:
        profile = await connected(given)
    except UsageError as error:
        cause = str(error).replace("--model", "--teacher")
        raise UsageError(f"For the teacher: {cause}") from None
    return profile, given | {"model": profile.name}
