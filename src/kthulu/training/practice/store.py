"""Stores one repository's practice in `KTHULU_HOME/training/practice`."""

import glob
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from kthulu.config.home import home, write_private
from kthulu.evaluation.checkout import title_of
from kthulu.evaluation.history.suite import Suite
from kthulu.evaluation.storage import FORMAT, read_versioned
from kthulu.evaluation.task import Origin, Task
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.training.practice.prompts import prompt_for
from kthulu.training.split import digest

Kind = Literal["break", "blank"]
ORIGINAL = "original"
"""This teacher answers with the repository's own code."""
_TEST_SETTINGS = ("*conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg", "package.json")


def task_of(function: str) -> str:
    """Uses only the function's name, so it stays on its side of the split when it moves."""
    return f"practice:{function}"


class Exercise(Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    function: str
    """This is the function's dotted name."""
    path: str
    sound: str
    faulty: str
    test: str
    test_files: tuple[str, ...]
    test_seconds: float
    snapshot: str


class PracticeAttempt(Struct, frozen=True):
    exercise: str
    teacher: str
    driver: str
    failure: str


class Practice(Struct, kw_only=True):
    version: int = FORMAT
    repository: str
    snapshot: str = ""
    packages: tuple[str, ...] = ()
    sandbox: dict[str, Any] = field(default_factory=dict)
    caught: dict[str, bool] = field(default_factory=dict)
    """This caches whether the tests of the latest snapshot detect each fault."""
    held_out: list[Exercise] = field(default_factory=list)
    exercises: dict[str, Exercise] = field(default_factory=dict)
    """These are the exercises that were attempted."""
    attempts: list[PracticeAttempt] = field(default_factory=list)
    held_out_commits: Suite | None = None
    commits: dict[str, str] = field(default_factory=dict)
    """This gives the id of each commit that was attempted, by the name of its task."""

    @property
    def held_out_lines(self) -> frozenset[str]:
        """Returns the lines that the held-out commits added, which nothing may teach."""
        commits = self.held_out_commits.commits if self.held_out_commits else ()
        return frozenset(line for each in commits for line in each.new_lines)

    def task_of(self, tried: PracticeAttempt) -> str:
        """Returns the name by which an attempt's examples are split."""
        if exercise := self.exercises.get(tried.exercise):
            return task_of(exercise.function)
        return tried.exercise

    @property
    def title(self) -> str:
        return title_of(self.repository)

    @property
    def folder(self) -> Path:
        return _top() / f"{self.title}-{digest(self.repository)[:8]}"

    def records(self, teacher: str, driver: str) -> Path:
        return self.folder / "attempts" / digest(teacher, driver)[:8]

    def log_of(self, tried: PracticeAttempt) -> Path:
        return self.records(tried.teacher, tried.driver) / "tasks" / tried.exercise / "log.jsonl"

    def whole(self) -> Task:
        """Returns a task for the latest snapshot, with nothing broken."""
        repo, origin = self.folder / "snapshots" / self.snapshot, self._origin()
        return Task(name=self.title, prompt="", repo=str(repo), origin=origin)

    def as_task(self, exercise: Exercise, *, teacher: str | None = None) -> Task:
        """Without a teacher the task is for measuring, and allows one attempt."""
        limit = 20 + 10 * exercise.test_seconds
        # Trials pick among candidates by running them, which would hide how good one answer is.
        trials = teacher not in (None, ORIGINAL)
        verify = {"enabled": True, "commands": [exercise.test], "seconds": limit, "trials": trials}
        solve = {"attempts": 1} if teacher is None else {}
        # The original teacher does not search, so it would teach the model to guess a path.
        needs_path = teacher == ORIGINAL
        name = exercise.function.rpartition(".")[2]
        return Task(
            name=exercise.name,
            prompt=prompt_for(
                exercise.kind, name, exercise.path, exercise.name, needs_path=needs_path
            ),
            kind=exercise.kind,
            repo=str(self.folder / "snapshots" / exercise.snapshot),
            setup=((glob.escape(exercise.path), exercise.sound, exercise.faulty),),
            sources=(exercise.path,),
            test=exercise.test,
            keep=(*map(glob.escape, exercise.test_files), *_TEST_SETTINGS),
            seconds=300 + limit,
            check_seconds=limit,
            origin=self._origin(verify=verify, solve=solve),
        )

    def save(self) -> None:
        write_private(self.folder / "practice.json", encoded(self))

    def _origin(self, **settings: dict[str, Any]) -> Origin:
        return Origin(self.repository, self.packages, {"sandbox": self.sandbox, **settings})


def load(repository: Path) -> Practice:
    fresh = Practice(repository=str(repository))
    path = fresh.folder / "practice.json"
    return _read(path) if path.exists() else fresh


def stored(on_damage: Callable[[KthuluError], object] = lambda error: None) -> Iterator[Practice]:
    for path in sorted(_top().glob("*/practice.json")):
        try:
            yield _read(path)
        except KthuluError as error:
            on_damage(error)


def held_out_tasks() -> list[Task]:
    """Returns the tasks that adapters are measured on, each limited to one attempt."""
    practices = list(stored())
    suites = (each.held_out_commits for each in practices if each.held_out_commits)
    return [task for suite in suites for task in suite.tasks()] + [
        practice.as_task(exercise)
        for practice in practices
        for exercise in practice.held_out
        if (practice.folder / "snapshots" / exercise.snapshot).is_dir()
    ]


def _top() -> Path:
    return home() / "training" / "practice"


def _read(path: Path) -> Practice:
    cure = "Remove it to start afresh."
    practice = read_versioned(path, Practice, cure)
    known = {*practice.exercises, *practice.commits}
    if any(each.exercise not in known for each in practice.attempts):
        raise KthuluError(f"Cannot read {path}: an attempt has no task. {cure}")
    return practice
