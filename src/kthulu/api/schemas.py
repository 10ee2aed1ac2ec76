"""Defines the request and response bodies of the session routes."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from kthulu.api.responses import AnyEvent
from kthulu.protocol.events import ApprovalRequest
from kthulu.protocol.messages import Mode
from kthulu.store.records import MAX_COMMENT_CHARS, Detail, Summary

State = Literal["idle", "running", "waiting", "unknown"]
"""`waiting` means for an answer, and `unknown` that a turn on another machine has not ended."""


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("say what you want done")
    return text


Prompt = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
Grade = Annotated[int, Field(ge=1, le=5)]


class Body(BaseModel):
    """Rejects unknown fields, so that a client does not assume that they had an effect."""

    model_config = ConfigDict(extra="forbid", strict=True)


class NewSession(Body):
    prompt: Prompt
    folder: Annotated[str, Field(max_length=4096)] | None = None
    mode: Mode | None = None


class NewMessage(Body):
    text: Prompt
    mode: Mode | None = None


class NewApproval(Body):
    allowed: bool
    always: bool = False
    reason: Annotated[str, Field(max_length=MAX_COMMENT_CHARS)] = ""


class NewRating(Body):
    correctness: Grade
    completeness: Grade
    code_quality: Grade
    efficiency: Grade
    comment: Annotated[str, Field(max_length=MAX_COMMENT_CHARS)] = ""


@dataclass(frozen=True)
class Accepted:
    id: str
    steered: bool
    """The text went into the turn that was running."""


@dataclass(frozen=True)
class Live:
    """Describes what a session is doing now."""

    state: State
    question: ApprovalRequest | None
    blocked: str
    """This says why the session cannot be driven from here, and is empty when it can."""


@dataclass(frozen=True)
class SessionRow(Summary):
    state: State


@dataclass(frozen=True)
class SessionPage:
    sessions: list[SessionRow]
    total: int


@dataclass(frozen=True)
class EventPage:
    events: list[AnyEvent]
    last: int
    """Pass this as `after` to get the next page."""
    more: bool


@dataclass(frozen=True)
class SessionDetail(Detail):
    live: Live
    timeline: EventPage


@dataclass(frozen=True)
class Permissions:
    allow: tuple[str, ...]
    """Every session in the project runs what these rules match without asking."""


@dataclass(frozen=True)
class Problem:
    message: str
    type: str
    code: str | None
    param: None
    status: int


@dataclass(frozen=True)
class Refusal:
    error: Problem
