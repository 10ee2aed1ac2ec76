"""Stores evaluation runs in `KTHULU_HOME/evals/NAME`."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from kthulu.config.home import home, write_private
from kthulu.evaluation.storage import read_versioned
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.version import VERSION

FORMAT = 1
SERVER_ERROR = "server error"
SKIPPED = "skipped"


class RunConfig(Struct, frozen=True, kw_only=True):
    """Holds all that is needed to resume a run."""

    suites: tuple[str, ...]
    only: tuple[str, ...] = ()
    limit: int | None = None
    seconds: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    agent: str = ""
    """This is another agent's command, or empty for Kthulu."""
    plain: bool = False


class Result(Struct, frozen=True, kw_only=True):
    task: str
    kind: str
    failure: str = ""
    outcome: str = ""
    """This is how the agent itself said that it ended."""
    model: str = ""
    seconds: float = 0.0
    tokens_read: int | None = None
    tokens_cached: int | None = None
    tokens_written: int | None = None

    @property
    def solved(self) -> bool:
        return not self.failure

    @property
    def counts(self) -> bool:
        """Says whether the agent really ran; other tasks are retried when a run is resumed."""
        return self.failure not in (SERVER_ERROR, SKIPPED)


class EvalRun(Struct, kw_only=True):
    version: int = FORMAT
    name: str
    kthulu_version: str = VERSION
    started: float = field(default_factory=time.time)
    setup: RunConfig
    tasks: list[str]
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return folder_of(self.name)

    @property
    def counted(self) -> list[Result]:
        return [each for each in self.results.values() if each.counts]

    @property
    def remaining(self) -> set[str]:
        return set(self.tasks) - {each.task for each in self.counted}

    def save(self) -> None:
        write_private(self.folder / "run.json", msgspec.json.format(msgspec.json.encode(self)))


def folder_of(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.+=-]{0,99}", name):
        raise UsageError(f"{name!r} cannot name a run. Use up to 100 letters, digits, . and -.")
    return home() / "evals" / name


def exists(name: str) -> bool:
    return (folder_of(name) / "run.json").exists()


def load(name: str) -> EvalRun:
    if not exists(name):
        raise UsageError(f"There is no run {name!r}. `kthulu eval list` names them.")
    try:
        run = read_versioned(folder_of(name) / "run.json", EvalRun, FORMAT, "Fix or remove it.")
    except KthuluError as error:
        raise UsageError(str(error)) from None
    return msgspec.structs.replace(run, name=name)


def stored() -> Iterator[EvalRun]:
    """Yields the stored runs, the latest first."""
    paths = (home() / "evals").glob("*/run.json")
    for path in sorted(paths, key=lambda each: each.stat().st_mtime, reverse=True):
        with suppress(UsageError):
            yield load(path.parent.name)
