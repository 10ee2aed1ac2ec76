"""Defines the store's queries and results, as dataclasses that any JSON library can encode."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from kthulu.protocol.errors import UsageError

DIMENSIONS = ("correctness", "completeness", "code_quality", "efficiency")
MAX_COMMENT_CHARS = 4000
MAX_TOOLS, MAX_FAILURES = 100, 20
"""A report lists at most this many tools, and this many kinds of failure and of refusal."""
Status = Literal["done", "failed", "stopped", "interrupted", "unfinished"]
"""A status says how the last turn ended; `unfinished` means that it runs or was killed."""


@dataclass(frozen=True)
class Score:
    """Each dimension runs from 1 to 5."""

    correctness: int
    completeness: int
    code_quality: int
    efficiency: int

    def __post_init__(self) -> None:
        for name in DIMENSIONS:
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= 5:
                raise UsageError(f"Give {name.replace('_', ' ')} as a whole number from 1 to 5.")


@dataclass(frozen=True)
class Rating(Score):
    """A rating is a person's score. Of two ratings, the one with the later `time` applies."""

    comment: str = ""
    time: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.comment) > MAX_COMMENT_CHARS:
            raise UsageError(
                f"A comment holds at most {MAX_COMMENT_CHARS:,} characters. Shorten it."
            )


@dataclass(frozen=True)
class Marks:
    """Holds a session's rating and undos, which its log does not record."""

    rating: Rating | None = None
    undone: list[int] = field(default_factory=list)
    """This lists the `seq` of each prompt whose changes were undone."""


@dataclass(frozen=True)
class Evidence:
    """Holds the facts that the automatic score is computed from."""

    turns: int
    done: int
    """This counts the turns that ended well and were not undone."""
    undone: int
    checks: Literal["passed", "failed", "none"]
    """This covers work that was not undone; `none` means that its last change is unchecked."""
    failed_checks: int
    """This counts the rounds of checks that failed along the way."""
    steps: int
    calls: int
    failed_calls: int


@dataclass(frozen=True)
class Summary:
    """Describes a session in a list. Its tokens include those of its sub-agents."""

    id: str
    project: str
    """This is the repository that holds `folder`, or else `folder` itself."""
    folder: str
    model: str
    """This is the latest model that the session used."""
    prompt: str
    """This is the start of the first prompt."""
    started: float
    updated: float
    status: Status
    events: int
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    seconds: float
    """Only the time spent in turns is counted."""
    host: str
    local: bool
    """The session's log is on this machine."""
    evidence: Evidence
    score: Score | None
    """The automatic score is None until a turn has ended."""
    rating: Rating | None


@dataclass(frozen=True)
class Agent:
    """Describes a sub-agent's log."""

    id: str
    parent: str
    """The parent is the session or another sub-agent."""
    call_id: str
    model: str
    prompt: str
    status: Status
    events: int


@dataclass(frozen=True)
class Detail(Summary):
    agents: list[Agent]
    undone: list[int]


@dataclass(frozen=True)
class Page:
    sessions: list[Summary]
    total: int


@dataclass(frozen=True)
class LogLine:
    """Holds one line of a log without its line feed. It need not be JSON, or UTF-8."""

    seq: int
    data: bytes


@dataclass(frozen=True)
class Filter:
    """Days are in UTC, and both ends are included. An empty field selects everything."""

    since: date | None = None
    until: date | None = None
    model: str = ""
    project: str = ""


@dataclass(frozen=True)
class Query(Filter):
    """Selects the sessions that were active on the given days with the given model."""

    words: str = ""
    """Each word must be in the id, a prompt or an answer, in any letter case."""
    status: Status | None = None
    rated: bool | None = None
    limit: int = 50
    offset: int = 0


EVERYTHING = Query()


@dataclass(frozen=True)
class ToolUse:
    name: str
    calls: int
    failures: int
    """Refused and interrupted calls do not count as failures."""
    refused: int
    repaired: int
    """This counts the malformed calls that Kthulu repaired."""
    interrupted: int
    seconds: float
    failure_rate: float
    repair_rate: float


@dataclass(frozen=True)
class FailureKind:
    refused: str
    """This says who refused the call, as a `tool_result` does, and is empty for a failure."""
    source: str
    """The source is a tool's name, `turn`, `check` or `model`."""
    message: str
    """In a failure, paths, numbers and quoted text are masked, so that like ones are grouped."""


@dataclass(frozen=True, order=True)
class Occurrence:
    """Points to the last failure of one kind in a log, on one day and with one model."""

    time: float
    session: str
    agent: str
    """This names the sub-agent whose log it is, and is empty for the session's own."""
    seq: int
    count: int
    text: str
    """This is the message with nothing masked."""
    prompt: str
    """This is the start of the session's first prompt."""


@dataclass(frozen=True)
class Failure(FailureKind):
    count: int
    sessions: int
    example: str
    """This is the id of the latest session that has the failure."""
    latest: Occurrence
