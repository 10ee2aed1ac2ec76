"""Stores evaluation runs in `KTHULU_HOME/evals/NAME`."""

from typing import Any

from msgspec import Struct, field

from kthulu.evaluation.storage import Run
from kthulu.protocol.version import VERSION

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


class EvalRun(Run, kw_only=True):
    PARENT = "evals"
    LISTED_BY = "kthulu eval list"
    MAX_NAME_LENGTH = 100

    kthulu_version: str = VERSION
    setup: RunConfig
    tasks: list[str]
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def counted(self) -> list[Result]:
        return [each for each in self.results.values() if each.counts]

    @property
    def remaining(self) -> set[str]:
        return set(self.tasks) - {each.task for each in self.counted}
