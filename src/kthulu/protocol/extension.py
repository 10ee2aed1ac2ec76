"""How a feature attaches to a session. It emits events and returns decisions; it edits nothing."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Approval, ApprovalRequest, AssistantMessage, Event
from kthulu.protocol.messages import Json, Mode, ToolCall, Usage
from kthulu.protocol.model import Model, Profile, Reply, Request
from kthulu.protocol.tool import Action, Output, Tool


class State(Protocol):
    """What the log says so far."""

    @property
    def events(self) -> Sequence[Event]: ...
    @property
    def mode(self) -> Mode: ...
    @property
    def profile(self) -> Profile: ...
    @property
    def seen(self) -> Mapping[str, str]:
        """The digest of each file as the model last saw it."""

    @property
    def usage(self) -> Usage: ...
    @property
    def turn_usage(self) -> Usage: ...
    @property
    def turn_steps(self) -> int:
        """How many times the model has replied in this turn."""

    @property
    def output_limit(self) -> int:
        """The most characters that one tool result may put in the window."""

    @property
    def reasoning_tokens(self) -> int | None:
        """The budget for reasoning that the next request has."""

    def request(self) -> Request:
        """What the model would be sent now."""

    def standing(self) -> Sequence[Event]:
        """The events that no rewind has taken back."""


class Context(Protocol):
    """A session, as its tools and extensions see it."""

    @property
    def id(self) -> str: ...
    @property
    def state(self) -> State: ...
    @property
    def model(self) -> Model: ...

    def emit(self, event: Event) -> Event:
        """Record an event and pass it to every subscriber. Returns it as it was recorded."""

    async def ask(self, request: ApprovalRequest) -> Approval: ...

    async def aside(self, request: Request) -> Reply:
        """Ask the model something that is logged and stays out of the conversation."""

    async def connect(self, connect: "Connect | None" = None) -> Model:
        """The model, found or loaded if need be. An argument switches to another."""

    def halt(self, halt: "Halt") -> None:
        """End the running turn from outside a hook, stopping its request or command."""


Connect = Callable[[Context], Awaitable[Model]]


class Halt(Struct, frozen=True):
    """End the turn now."""

    reason: str
    outcome: Literal["stopped", "failed"] = "stopped"


class Continue(Struct, frozen=True):
    """Do not end the turn: tell the model this, and let it reply again."""

    note: str
    topic: str = ""


class Deny(Struct, frozen=True):
    """Do not run the call; the model gets the reason."""

    reason: str
    by: Literal["feature", "rule", "hook", "user", "nobody"] = "feature"
    """`nobody`: it needed approval, and no one was there to give it."""


class Revise(Struct, frozen=True):
    """Run the call with these arguments instead. It is validated, and judged from the start."""

    arguments: Json


class Grant(Struct, frozen=True):
    """The user need not be asked. A deny or ask rule, plan mode and the sandbox still hold."""


class Command(Struct, frozen=True):
    """`/name arguments`. `run` returns text for the user and may raise KthuluError."""

    name: str
    help: str
    run: Callable[[Context, str], Awaitable[str]]
    choices: tuple[str, ...] = ()
    """Completions for its argument."""


class Extension:
    """Override what the feature needs. Hooks run in the order that extensions were given."""

    def tools(self) -> Sequence[Tool]:
        return ()

    def commands(self) -> Sequence[Command]:
        return ()

    async def opening(self, context: Context) -> str:
        """A section for the top of the first user message. What varies belongs here."""
        return ""

    async def on_prompt(self, context: Context, prompt: str) -> str | Halt:
        """The prompt to go on with."""
        return prompt

    async def before_model(self, context: Context) -> Halt | None:
        return None

    def on_stream(self, context: Context, chunk: Event) -> Continue | Halt | None:
        """Each event of a reply as it streams. A decision breaks the reply off."""
        return None

    async def on_model_error(self, context: Context, error: ModelError) -> bool:
        """True when the cause was dealt with and the request should be built and sent again."""
        return False

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | Revise | Action | None:
        """An action takes the place of the one given, for the extensions that follow."""
        return None

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        return output

    async def on_stop(self, context: Context, reply: AssistantMessage) -> Continue | Halt | None:
        """The model replied without a call."""
        return None

    async def before_end(
        self, context: Context, reply: AssistantMessage, halt: Halt | None
    ) -> Continue | Halt | None:
        """No `on_stop` wants another reply. If one gave a `halt`, that stands."""
        return None

    async def before_check(self, context: Context, call: ToolCall, action: Action) -> Deny | Action:
        """Runs before a command that Kthulu starts by itself, which cannot be revised."""
        return action

    async def before_compaction(self, context: Context, manual: bool, focus: str) -> str:
        """Returns what the summary should keep. Raising KthuluError refuses the compaction."""
        return focus

    def on_event(self, event: Event) -> None:
        """Every new event. Those of a resumed log are in `context.state.events`."""

    async def close(self) -> None:
        pass
