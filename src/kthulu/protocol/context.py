"""A session and its state, as tools and extensions see them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, Protocol, TypeVar

from msgspec import Struct

from kthulu.protocol.events import Approval, ApprovalRequest, Event
from kthulu.protocol.messages import Mode, Usage
from kthulu.protocol.model import Model, Profile, Reply, Request

E = TypeVar("E", bound=Event)


class Halt(Struct, frozen=True):
    """End the turn now."""

    reason: str
    outcome: Literal["stopped", "failed", "done"] = "stopped"
    """With "done", the reason is the turn's answer."""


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
        """Returns the request that the model would be sent now."""

    def request_so_far(self) -> Request | None:
        """Returns the next request, up to the result or prompt that it waits for, if any."""

    def standing(self) -> Sequence[Event]:
        """Returns the events that no rewind has taken back."""


class Context(Protocol):
    """A session, as its tools and extensions see it."""

    @property
    def id(self) -> str: ...
    @property
    def state(self) -> State: ...
    @property
    def model(self) -> Model: ...

    def emit(self, event: E) -> E:
        """Record an event and pass it to every subscriber. Returns it as it was recorded."""

    def notify(self, event: Event) -> None:
        """Like `emit`, but never fails: a full disk is reported by the turn's next `emit`."""

    def warn(self, text: str) -> None:
        """Shows the user a warning, by `notify`."""

    async def ask(self, request: ApprovalRequest) -> Approval: ...

    async def aside(self, request: Request) -> Reply:
        """Ask the model something that is logged and stays out of the conversation."""

    async def connect(self, connect: "Connect | None" = None) -> Model:
        """Returns the model, found or loaded if need be. An argument switches to another."""

    def halt(self, halt: Halt) -> None:
        """End the running turn from outside a hook, stopping its request or command."""


Connect = Callable[[Context], Awaitable[Model]]
