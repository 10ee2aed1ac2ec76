"""What a store is asked and what it answers. Dataclasses, so that any JSON library knows them."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from kthulu.protocol.errors import UsageError

DIMENSIONS = ("correctness", "completeness", "code_quality", "efficiency")
MAX_COMMENT_CHARS = 4000
MAX_TOOLS, MAX_FAILURES = 100, 20
"""A report lists at most this many tools and kinds of failure."""
Status = Literal["done", "failed", "stopped", "interrupted", "unfinished"]
"""How the last turn ended. `unfinished`: it is running, or its process was killed."""


@dataclass(frozen=True)
class Score:
    """Each from 1 to 5."""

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
    """A person's. Of two, the one with the later `time` stands."""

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
    """What people did to a session, which its log does not say."""

    rating: Rating | None = None
    undone: list[int] = field(default_factory=list)
    """The `seq` of each prompt whose changes were taken back."""


@dataclass(frozen=True)
class Evidence:
    """What the automatic score rests on."""

    turns: int
    done: int
    """Turns that ended well and were not undone."""
    undone: int
    checks: Literal["passed", "failed", "none"]
    """Of the work that stands. `none`: its last change was not checked."""
    failed_checks: int
    """Rounds of checks that failed along the way."""
    steps: int
    calls: int
    failed_calls: int


@dataclass(frozen=True)
class Summary:
    """A session in a list. Its tokens include its sub-agents'."""

    id: str
    project: str
    model: str
    """The latest."""
    prompt: str
    """The start of the first."""
    started: float
    updated: float
    status: Status
    events: int
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    seconds: float
    """Spent in turns."""
    host: str
    """The name of the machine that ran it."""
    local: bool
    """Its log is on this machine."""
    evidence: Evidence
    score: Score | None
    """Automatic. None until a turn has ended."""
    rating: Rating | None


@dataclass(frozen=True)
class Agent:
    """A sub-agent's log."""

    id: str
    parent: str
    """The session, or another sub-agent."""
    call_id: str
    model: str
    prompt: str
    status: Status
    events: int


@dataclass(frozen=True)
class Detail(Summary):
    agents: list[Agent]
    undone: list[int]
    """The `seq` of each prompt whose changes were taken back."""


@dataclass(frozen=True)
class Page:
    sessions: list[Summary]
    total: int


@dataclass(frozen=True)
class Line:
    """One line of a log, exactly, without its line feed. It need not be JSON, or UTF-8."""

    seq: int
    data: bytes


@dataclass(frozen=True)
class Filter:
    """Days are UTC, and both ends count. What is empty selects everything."""

    since: date | None = None
    until: date | None = None
    model: str = ""
    project: str = ""


@dataclass(frozen=True)
class Query(Filter):
    """Sessions that were active on those days, with that model."""

    words: str = ""
    """Each is found, in any letter case, in the id, a prompt or an answer."""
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
    """Without those that were refused."""
    refused: int
    repaired: int
    """The model's call was malformed, and Kthulu put it right."""
    seconds: float
    failure_rate: float
    repair_rate: float


@dataclass(frozen=True)
class Failure:
    source: str
    """A tool's name, `turn`, `check` or `model`."""
    message: str
    """With paths, numbers and quoted text masked, so that failures of a kind fall together."""
    count: int
    sessions: int
    example: str
    """The id of a session that has it."""
