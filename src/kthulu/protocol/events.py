"""Everything that happens in a session. An event knows nothing of rendering.

A new field needs a default, so that old logs still open. Any other change to a stored event
raises its `v` and needs a migration in the log reader.
"""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct, field

from kthulu.protocol.base_event import Event as Event
from kthulu.protocol.messages import (
    Image,
    Json,
    Mode,
    OutputStatus,
    ToolCall,
    ToolDefinition,
    Usage,
)
from kthulu.protocol.model import Form, Profile, Request

Outcome = Literal["done", "failed", "stopped", "interrupted"]
EXIT_STATUS: dict[Outcome, int] = {"done": 0, "failed": 1, "stopped": 3, "interrupted": 130}


# The conversation: the request is a fold over these.


class SessionStart(Event, frozen=True, tag="session_start"):
    session_id: str
    cwd: str
    kthulu_version: str
    format: int = 1
    parent: str = ""
    """For a sub-agent: the session that started it, and the call that did."""
    call_id: str = ""
    forked_from: str = ""
    inherited: int = 0
    """In a fork, the events up to this `seq` are copies. They count for `forked_from` alone."""
    project: str = ""
    """The root of the repository that holds `cwd`, or else `cwd`."""


class InWorktree(Event, frozen=True, tag="in_worktree"):
    """The session works in this worktree's folder, and no longer in its own."""

    name: str
    path: str


class Setup(Event, frozen=True, tag="setup"):
    """The model and the fixed prefix, from here on."""

    profile: Profile
    system: str
    tools: tuple[ToolDefinition, ...]


class UserMessage(Event, frozen=True, tag="user_message"):
    text: str
    steering: int = 0
    """If it steered a turn, this is the `seq` of the event that queued it."""


class Queued(Event, frozen=True, tag="queued"):
    """The user's words have arrived. The model gets them later, as a `user_message`."""

    text: str
    steers: bool = False
    """They go into the running turn, and do not start one."""


class ListEntry(Struct, frozen=True, omit_defaults=True):
    """One item of a list that the model is kept up to date on, such as a skill."""

    listing: str
    name: str
    text: str | None
    """What the model was shown of the item, or None if it was told that the item is gone."""
    digest: str = ""
    """Identifies the whole original, of which `text` may be a cut or masked form."""


class Note(Event, frozen=True, tag="note"):
    """Words from Kthulu to the model. They travel with the next message that it is sent."""

    text: str
    topic: str = ""
    images: tuple[Image, ...] = ()
    entries: tuple[ListEntry, ...] = ()
    """The list items that `text` shows, as data."""
    images_kept: int | None = None
    """If set, only this many of the conversation's images, the newest, are sent from here on."""


class AssistantMessage(Event, frozen=True, tag="assistant_message"):
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    usage: Usage = Usage()
    relayed: bool = False
    """No request was sent for it: it is agents' report, or a change drafted by short requests."""
    stray_call: bool = False
    """`text` holds what looks like a call, which was not run."""


class ReplyForm(Event, frozen=True, tag="reply_form"):
    """The model's next reply is held to this form."""

    form: Form
    allowed: tuple[ToolDefinition, ...] = ()
    temperature: float | None = None
    max_tokens: int | None = None
    """The limit for the reply without its reasoning, so that a call that runs on is cut off."""


class ReasoningBudget(Event, frozen=True, tag="reasoning_budget"):
    """From here on, the most tokens of reasoning in one reply; None for no limit."""

    tokens: int | None


class ToolStarted(Event, frozen=True, tag="tool_call"):
    call_id: str
    name: str
    arguments: Json
    summary: str = ""


class ToolResult(Event, frozen=True, tag="tool_result"):
    call_id: str
    name: str
    content: str
    """What the model sees. The other fields are for people and for features."""
    is_error: bool = False
    diff: str = ""
    seen: dict[str, str] = field(default_factory=dict)
    """The digest of each file whose content the model now knows, by absolute path."""
    seconds: float = 0.0
    images: tuple[Image, ...] = ()
    refused: str = ""
    """Who kept the call from running: `feature`, `rule`, `hook`, `user` or `nobody`."""
    status: OutputStatus = ""
    cause: str = ""
    """Why the call was refused, in words for the user, where `content` says more."""


class Exchange(Event, frozen=True, tag="exchange"):
    """A request that is not the plain fold of the log, such as a guided step, and its answer."""

    request: Request
    text: str
    shared: int = 0
    """How many messages it has in common with the exchange before; `request` holds the rest."""
    usage: Usage = Usage()
    """Spend that no `assistant_message` counts."""


class ModeChange(Event, frozen=True, tag="mode_change"):
    mode: Mode


class Summary(Event, frozen=True, tag="summary"):
    """The context was compressed: `text` now stands for all but the last `kept` messages."""

    text: str
    kept: int = 0
    tokens_before: int = 0
    tokens_after: int = 0
    prompt: str = ""
    """The latest of the user's words in `text`, which ends with them."""
    account: str = ""
    """The part of `text` that a model wrote."""


class WindowLearned(Event, frozen=True, tag="window_learned"):
    """An overflow showed that this model's window is smaller than it was taken to be."""

    model: str
    base_url: str
    claimed: int
    """By the server or a setting; 0 when neither gave one."""
    window: int


class Rewind(Event, frozen=True, tag="rewind"):
    """The conversation is again what it was after the event whose `seq` is `to`."""

    to: int


# Between a front end and features.


class FollowUp(Event, frozen=True, tag="follow_up"):
    """The front end submits `prompt` once the slash command that emitted this has returned."""

    stored = False
    prompt: str
    verbatim: bool = False
    """It is the user's own words, and no task that says how to go about it."""


class McpOffer(Event, frozen=True, tag="mcp_offer"):
    """A front end adds servers before the first prompt. Not stored, as one may hold a key."""

    stored = False
    servers: dict[str, Json]
    """As under `mcpServers` in a `.mcp.json`."""


# Questions to the user.


class ApprovalRequest(Event, frozen=True, tag="approval_request"):
    question: str
    kind: str = "tool"
    detail: str = ""
    diff: str = ""
    always: str = ""
    """What an answer of "always" would allow; empty when that is not on offer."""
    needs_person: bool = False
    """`--yes` does not answer it."""
    id: str = ""
    agent: str = ""
    """The sub-agent that asks. Its question may outlast the turn, and an `approval` ends it."""
    call_id: str = ""
    summary: str = ""
    """With `call_id`, what that call would do. A hook may have revised it since it started."""
    choices: tuple[str, ...] = ()
    """For the model's own `question`. The answer is the `reason`: choices or any other words."""
    wait_seconds: float = 0.0
    """It follows another closely. An answer given sooner than this is that one's, doubled."""

    def is_about(self, call: ToolStarted) -> bool:
        return (self.call_id, self.summary) == (call.call_id, call.summary)


class Approval(Event, frozen=True, tag="approval"):
    id: str
    allowed: bool
    always: bool = False
    reason: str = ""
    by: Literal["user", "flag", "nobody"] = "user"


Emit = Callable[[Event], object]
Ask = Callable[[ApprovalRequest], Awaitable[Approval]]


# While the user waits.


class Token(Event, frozen=True, tag="token"):
    stored = False
    text: str


class Thinking(Event, frozen=True, tag="thinking"):
    stored = False
    text: str


class Printed(Event, frozen=True, tag="printed"):
    """The end of what a running command has printed so far. Each replaces the one before."""

    stored = False
    text: str


class RunningJobs(Event, frozen=True, tag="running_jobs"):
    """The numbers of the commands that now run in the background."""

    stored = False
    jobs: tuple[int, ...]


class Progress(Event, frozen=True, tag="progress"):
    """Slow work. It is over when `finished` is set, or when any other event arrives."""

    stored = False
    activity: str
    done: int = 0
    total: int = 0
    """0 when unknown."""
    unit: Literal["", "bytes", "tokens"] = ""
    finished: bool = False
    skippable: bool = False
    """Whether `Session.skip` gives it up."""


class Notice(Event, frozen=True, tag="notice"):
    """Words for the user that the model does not see."""

    text: str
    level: Literal["info", "warning"] = "info"


class Retry(Event, frozen=True, tag="retry"):
    """The request is sent again; what has streamed of its reply is void."""

    reason: str
    attempt: int
    wait_seconds: float


# What features report.


class PlanStep(Struct, frozen=True):
    text: str
    status: Literal["pending", "in_progress", "done", "failed"] = "pending"


class Plan(Event, frozen=True, tag="plan"):
    steps: tuple[PlanStep, ...]
    todo: bool = False
    """It is the model's own to-do list, which nobody approves."""


class Failure(Struct, frozen=True):
    """One failing test, or one error of a compiler or type checker."""

    id: str
    """The same from run to run, wherever an edit has moved the lines."""
    lines: tuple[str, ...] = ()
    file: str = ""
    """The test's file, where the runner can be given that alone."""
    guessed: bool = False
    """It was read from output in no known form, which may be that of a crash."""


class Check(Struct, frozen=True):
    name: str
    passed: bool
    detail: str = ""
    failures: tuple[Failure, ...] = ()


class Verification(Event, frozen=True, tag="verification"):
    """The checks that ran. The last one with a `status` is the result of its turn."""

    checks: tuple[Check, ...]
    status: Literal["", "passed", "failing", "not_checked"] = ""
    """Empty for the check of a plan's step, and in logs of the first release."""
    summary: str = ""
    """Says to the user what fails, or why the work was not checked."""
    before: bool = False
    """They ran before any change, to show the model what fails."""
    needs_review: bool = False
    """Whether `summary` says more than that everything passed."""


class Attempt(Event, frozen=True, tag="attempt"):
    """A further attempt at the turn's task has ended. It ran in a copy, as the session `id`."""

    number: int
    id: str
    summary: str
    chosen: bool = False
    """Its changes replace those of this session's own replies."""


class Candidate(Event, frozen=True, tag="candidate"):
    """The solver has tried a fix in a copy. It reports the one that it chooses a second time."""

    number: int
    place: str
    diagnosis: str
    diff: str
    result: str
    chosen: bool = False


class Reflection(Event, frozen=True, tag="reflection"):
    assessment: str
    issues: tuple[str, ...] = ()
    corrections: tuple[str, ...] = ()


class Intent(Event, frozen=True, tag="intent"):
    """The model's own answer to whether the user is waiting for a change to the files."""

    answer: str
    change_owed: bool
    question: str = ""
    """The name of what was asked; empty for what kind of request this is."""
    targets: tuple[str, ...] = ()
    """The names, flags or paths in the prompt that a small model says its action is about."""
    new_name: str = ""
    """The name or path that the action introduces."""
    then_run: bool = False
    """The user also asks to have a new file run."""
    reports_bug: bool = False


class Complexity(Event, frozen=True, tag="complexity"):
    """The model's rating of how much work a prompt is, which chooses the tier."""

    score: int
    """From 1 to 5."""
    level: str


class CheckpointCreated(Event, frozen=True, tag="checkpoint_created"):
    id: str


class BudgetWarning(Event, frozen=True, tag="budget_warning"):
    budget: str
    used: float
    limit: float


class BudgetExceeded(Event, frozen=True, tag="budget_exceeded"):
    budget: str
    used: float
    limit: float


# Sub-agents, as their parent sees them. `id` is the child's session.


class ChildStarted(Event, frozen=True, tag="child_started"):
    """A child begins a turn. A team's member has one for each round."""

    id: str
    name: str
    task: str
    call_id: str = ""
    background: bool = False


UNAPPROVED = "it needs your approval. --yes gives it."


class ChildActivity(Event, frozen=True, tag="child_activity"):
    stored = False
    id: str
    name: str
    activity: str
    refusal: str = ""
    """The cause, if something other than the user kept this call from running."""


class ChildSpend(Event, frozen=True, tag="child_spend"):
    """One request of a child's, or of its own children. It counts as the parent's."""

    id: str
    usage: Usage


class ChildEnded(Event, frozen=True, tag="child_ended"):
    id: str
    name: str
    outcome: Outcome
    result: str
    steps: int
    usage: Usage
    seconds: float
    background: bool = False


class BackgroundAgent(Event, frozen=True, tag="background_agent"):
    """One was launched or, with an `outcome`, has ended."""

    id: str
    name: str
    task: str
    outcome: Outcome | None = None
    report: str = ""


# The end of a turn: all that follows from one prompt.


class Error(Event, frozen=True, tag="error"):
    message: str


class TurnComplete(Event, frozen=True, tag="turn_complete"):
    outcome: Outcome
    steps: int
    usage: Usage
    seconds: float


class Result(Event, frozen=True, tag="result"):
    """What `Session.submit` returns, and the last line of a headless run."""

    stored = False
    is_error: bool
    result: str
    """The answer or, when `is_error`, the reason."""
    session_id: str
    num_turns: int
    """How many times the model replied."""
    usage: Usage
    outcome: Outcome
