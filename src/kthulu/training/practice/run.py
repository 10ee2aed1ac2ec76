"""Runs one round of practice: makes exercises, has them attempted, and records the results."""

import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kthulu.app.session import project_folder
from kthulu.config.home import private_folder
from kthulu.config.load import SettingsSources
from kthulu.config.settings import Settings, Tier
from kthulu.core.toolbox import LARGE_WINDOW
from kthulu.evaluation import agents, runner
from kthulu.evaluation.loading import Agree, load_model, refuse
from kthulu.evaluation.results import Result, RunConfig
from kthulu.evaluation.sandbox import require_sandbox, sandboxed
from kthulu.evaluation.task_copy import copy_of
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Event
from kthulu.protocol.model import Profile
from kthulu.runtime import locks
from kthulu.services.models import for_tier
from kthulu.training.practice import original, snapshot, store
from kthulu.training.practice.covering import CoveringTests
from kthulu.training.practice.generator import ExerciseGenerator
from kthulu.training.practice.store import Exercise, Kind, Practice, PracticeAttempt
from kthulu.workspace.checks.testfiles import holds_tests

MAX_SERVER_ERRORS = 3
MIN_ATTEMPTS = {"native": 2, "guided": 4}
"""Practice retries, unlike a session: a failure and then a success give a preference pair."""
Say = Callable[[str], object]


class PracticeOptions(Struct, frozen=True, kw_only=True):
    count: int = 50
    """The round attempts this many exercises."""
    minutes: float | None = None
    teacher: str | None = None
    teacher_base_url: str | None = None
    kinds: tuple[Kind, ...] = ("break", "blank")
    seed: int = 0
    held_out: int = 60
    """Held-out exercises are added until there are this many in all."""
    test: str = ""
    """This command replaces the tests that are found."""
    agree: Agree = refuse
    """This is asked before a model is downloaded."""


@dataclass
class RoundResult:
    attempted: int = 0
    solved: int = 0
    held_out: int = 0
    ended: str = ""
    """This says why fewer exercises were attempted than were asked for."""


class _Teacher(Struct, frozen=True):
    profile: Profile
    settings: dict[str, Any]


async def practise(
    folder: Path,
    settings: Mapping[str, Any],
    options: PracticeOptions,
    say: Say,
    on_event: Callable[[Event], object] = lambda event: None,
    clock: Callable[[], float] = time.monotonic,
) -> RoundResult:
    """Runs a round for the student that `settings` name; `on_event` follows its loading."""
    deadline = clock() + 60 * (options.minutes or float("inf"))

    def has_time() -> bool:
        return clock() < deadline

    folder = project_folder(folder)
    own = SettingsSources(folder, settings).loaded().settings
    verify = replace(own.verify, commands=(options.test,)) if options.test.strip() else own.verify
    await require_sandbox()
    async with AsyncExitStack() as stack:
        place = private_folder(Practice(repository=str(folder)).folder)
        if (lock := locks.take(place / "practice.lock")) is None:
            raise UsageError(f"Practice on {folder} is going on elsewhere. Wait for it to end.")
        stack.callback(os.close, lock)
        practice = store.load(folder)
        snapshot.refresh(practice, own)
        stack.callback(practice.save)
        with copy_of(practice.whole()) as copy:
            practice.sandbox["hidden"] += await snapshot.installed_modules(copy, folder)
        copy = stack.enter_context(copy_of(practice.whole()))
        run = await stack.enter_async_context(sandboxed(copy, copy.task.over({})))
        covering = CoveringTests(copy, run, verify, say)
        generator = ExerciseGenerator(
            practice, copy.before, covering, options.kinds, options.seed, has_time
        )
        teacher = partial(_teacher, dict(settings), own, options, on_event)
        totals = await _Round(practice, options, say, has_time).go(generator, teacher)
    if covering.problems and not covering.any_pass:
        raise KthuluError(
            f"In a sandboxed copy, {covering.problems[0]}. "
            "Make the tests pass, or name another command with --test."
        )
    if (
        has_time()
        and (options.count or options.held_out)
        and not (practice.attempts or practice.held_out)
    ):
        raise KthuluError(
            "No function was found whose tests fail when it is broken. "
            "Check that the tests run this folder's code, or name their command with --test."
        )
    return totals


class _Round:
    def __init__(
        self, practice: Practice, options: PracticeOptions, say: Say, has_time: Callable[[], bool]
    ) -> None:
        self._practice, self._options, self._say, self._has_time = practice, options, say, has_time
        self._totals, self._errors = RoundResult(), 0

    async def go(
        self, generator: ExerciseGenerator, connect: Callable[[], Awaitable[_Teacher]]
    ) -> RoundResult:
        """Alternates held-out and training exercises, so a time limit leaves some of each."""
        totals, options = self._totals, self._options
        async with aclosing(generator.held_out()) as held_out:
            if options.count:
                teacher = await connect()
                async with aclosing(generator.training(self._done(teacher.profile))) as exercises:
                    while totals.attempted < options.count and self._has_time():
                        await self._hold_out(held_out)
                        if (exercise := await anext(exercises, None)) is None:
                            totals.ended = "There are no more tasks for this teacher."
                            break
                        await self._attempt(exercise, teacher)
            while self._has_time() and await self._hold_out(held_out):
                pass
        totals.held_out = len(self._practice.held_out)
        totals.ended = totals.ended if self._has_time() else "The time is up."
        return totals

    def _done(self, teacher: Profile) -> set[str]:
        """Returns what to skip; another teacher's failure is set again, to make a pair."""
        alike = (each for each in self._practice.attempts if each.driver == teacher.driver)
        return {each.exercise for each in alike if each.solved or each.teacher == teacher.name}

    async def _hold_out(self, exercises: AsyncIterator[Exercise]) -> bool:
        held, wanted = self._practice.held_out, self._options.held_out
        if len(held) >= wanted or (exercise := await anext(exercises, None)) is None:
            return False
        held.append(exercise)
        self._practice.save()
        self._say(f"Held out {len(held)}/{wanted}: {exercise.kind} {exercise.function}")
        return True

    async def _attempt(self, exercise: Exercise, teacher: _Teacher) -> None:
        practice, totals, profile = self._practice, self._totals, teacher.profile
        folder = practice.records(profile.name, profile.driver)
        agent: runner.Agent = agents.kthulu
        if profile.name == original.NAME:
            agent = partial(original.attempt, exercise, profile)
        setup = RunConfig(suites=(), settings=teacher.settings)
        result = await runner.attempt(practice.as_task(exercise), setup, folder, agent)
        self._errors = 0 if result.counts else self._errors + 1
        if self._errors == MAX_SERVER_ERRORS:
            raise KthuluError(
                f"The server of {profile.name} keeps failing. Check it, then run this again."
            )
        if not result.counts:
            self._say(f"- {exercise.kind} {exercise.function}: {result.failure}")
            return
        failure = _failure(result, exercise, folder / "tasks" / exercise.name)
        practice.exercises[exercise.name] = exercise
        practice.attempts.append(
            PracticeAttempt(
                exercise=exercise.name, teacher=profile.name, driver=profile.driver, failure=failure
            )
        )
        practice.save()
        totals.attempted, totals.solved = totals.attempted + 1, totals.solved + (not failure)
        mark, place = "✗" if failure else "✓", f"{totals.attempted}/{self._options.count}"
        what = f"{exercise.kind} {exercise.function}, {result.seconds:.0f} s"
        self._say(f"{place} {mark} {what}{f': {failure}' if failure else ''}")


def _failure(result: Result, exercise: Exercise, records: Path) -> str:
    """Says why an attempt failed, counting a new file that could disable the tests."""
    if result.failure or result.outcome != "done":
        return result.failure or result.outcome
    diff = (records / "changes.diff").read_text("utf-8", "replace")
    others = set(re.findall(r"(?m)^\+\+\+ b/(.+)$", diff)) - {exercise.path}
    return "tests changed" if any(map(holds_tests, others)) else ""


async def _teacher(
    given: dict[str, Any],
    own: Settings,
    options: PracticeOptions,
    on_event: Callable[[Event], object],
) -> _Teacher:
    """Connects the teacher with the student's driver, so that its examples fit the student."""
    connected = partial(load_model, emit=on_event, agree=options.agree, warm=False)
    given = {key: getattr(own, key) for key in ("model", "base_url", "api_key")} | given
    student = await connected(given)
    attempts = max(own.solve.attempts or 1, MIN_ATTEMPTS[student.driver])
    solve = given.get("solve", {}) | {"attempts": attempts}
    given |= {"model": student.name, "mode": "act", "solve": solve}
    name = options.teacher or own.training.teacher
    url = options.teacher_base_url
    if url is None and not options.teacher:
        url = own.training.teacher_base_url
    if name == original.NAME:
        return _Teacher(replace(student, name=name), given)
    if not (name or url):
        return _Teacher(student, given)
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
    return _Teacher(profile, given | {"model": profile.name})
