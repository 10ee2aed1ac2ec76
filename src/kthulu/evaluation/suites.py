"""Resolves the suites that the user names to tasks."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from kthulu.evaluation import benchmarks, bugs, releases
from kthulu.evaluation.history import suite as history
from kthulu.evaluation.task import SEE_FORMAT, Task, read_tasks
from kthulu.protocol.errors import UsageError
from kthulu.protocol.events import Ask, Emit

SHIPPED = Path(__file__).with_name("suite")
_PARTS = {
    "tune": ("tune", 0),
    "report": ("report", 0),
    "quick": ("tune", 12),
    "sample": ("report", 20),
}
_BUGS = {name: SHIPPED / f"{name}.toml" for name in ("bugs", "bugs-report")}
NAMES = (*_PARTS, *_BUGS, "humaneval", history.NAME)
ONLY_FOR_REPORTS = ("report", "sample", "bugs-report")


def canonical(written: str) -> str:
    """Makes a suite's path absolute, so that a run can be resumed from another folder."""
    name = written.strip().lower()
    return (
        name
        if name in NAMES or history.STORED_NAME.fullmatch(name)
        else str(Path(written).expanduser().resolve())
    )


async def download(suites: Sequence[str], emit: Emit, ask: Ask) -> None:
    """Obtains what `select` needs for these suites, if the user agrees."""
    listed = (package for name in suites if name in _BUGS for package in bugs.packages(_BUGS[name]))
    await releases.obtain([package.release for package in listed], emit, ask)


def select(suites: Sequence[str], only: Sequence[str] = (), limit: int | None = None) -> list[Task]:
    tasks: dict[str, Task] = {}
    for task in (task for suite in suites for task in _tasks(suite)):
        if tasks.setdefault(task.name, task) != task:
            raise UsageError(f"Two tasks are named {task.name}. Rename the folder of one.")
    chosen = [task for task in tasks.values() if not only or any(_matches(task, o) for o in only)]
    if not chosen:
        raise UsageError(f"No task matches {', '.join(only)}. `kthulu eval tasks` names them.")
    return stratified_sample(chosen, limit) if limit else chosen


def stratified_sample(tasks: Sequence[Task], count: int) -> list[Task]:
    """Samples each kind in turn, ordered by the digests of the names so that it is fixed."""
    seen: Counter[str] = Counter()
    turns: dict[str, int] = {}
    for task in sorted(tasks, key=lambda task: hashlib.sha256(os.fsencode(task.name)).digest()):
        seen[task.kind] += 1
        turns[task.name] = seen[task.kind]
    names = sorted(turns, key=turns.__getitem__)[:count]
    return [task for task in tasks if task.name in names]


def _matches(task: Task, pattern: str) -> bool:
    pattern = pattern.lower()
    return pattern == task.kind.lower() or fnmatchcase(task.name.lower(), f"*{pattern}*")


def _tasks(suite: str) -> list[Task]:
    if suite in _PARTS:
        part, count = _PARTS[suite]
        files = sorted((SHIPPED / part).glob("*.toml"))
        found = (task for file in files for task in read_tasks(file))
        tasks = [replace(task, secrets=(str(SHIPPED),), bare_python=True) for task in found]
        return stratified_sample(tasks, count) if count else tasks
    if suite in _BUGS:
        return list(bugs.tasks(_BUGS[suite]))
    if suite == history.NAME:
        raise UsageError("`kthulu eval tasks history` makes that suite, and prints a name to give.")
    if history.STORED_NAME.fullmatch(suite):
        stored = history.load(suite)
        if tasks := stored.tasks():
            return tasks
        raise UsageError(
            f"{stored.repository} no longer has the commits of {suite}. Start a new run."
        )
    path = Path(suite)
    if suite == "humaneval" or path.name.endswith((".jsonl", ".jsonl.gz")):
        return benchmarks.humaneval(None if suite == "humaneval" else path)
    if path.is_file():
        return read_tasks(path)
    if not path.is_dir():
        raise UsageError(f"There is no {suite}. Name a folder of tasks, or {', '.join(NAMES)}.")
    tasks = benchmarks.polyglot(path) or [t for file in _files(path) for t in read_tasks(file)]
    if not tasks:
        raise UsageError(f"There is no task.toml under {path}. {SEE_FORMAT}")
    return tasks


def _files(top: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(top):
        found = [Path(parent, name) for name in names if name.lower() == "task.toml"]
        folders[:] = [] if found else sorted(each for each in folders if each[0] != ".")
        yield from found
