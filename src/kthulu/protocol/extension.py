"""How a feature attaches to a session. It emits events and returns decisions; it edits nothing."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, cast

from msgspec import Struct

from kthulu.protocol.context import Connect as Connect
from kthulu.protocol.context import Context as Context
from kthulu.protocol.context import Halt as Halt
from kthulu.protocol.context import State as State
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import AssistantMessage, Event, Note
from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.model import Capability, Request
from kthulu.protocol.tool import Action, Output, Tool

Refuser = Literal["feature", "rule", "hook", "user", "nobody"]


class Continue(Struct, frozen=True):
    """Do not end the turn: tell the model this, and let it reply again."""

    note: str
    topic: str = ""
    as_prompt: str = ""
    """A new prompt in the note's place, for a model that is not sent the conversation."""


class Deny(Struct, frozen=True):
    """Do not run the call; the model gets the reason."""

    reason: str
    by: Refuser = "feature"
    """`nobody`: it needed approval, and no one was there to give it."""
    cause: str = ""
    """What the user is shown, if `reason` also holds advice that is meant for the model."""

    @classmethod
    def because(cls, cause: str, advice: str = "", by: Refuser = "feature") -> "Deny":
        return cls(f"Not run: {cause}. {advice}".strip(), by, f"{cause}.")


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
    immediate: bool = False
    """It may run during a turn, so the terminal does not hold it back until that ends."""


class Extension:
    """Override what the feature needs. Hooks run in the order that extensions were given."""

    requires: Capability | None = None
    """While the model lacks this, only `on_event` and `close` are called."""

    def tools(self) -> Sequence[Tool]:
        """By default, an extension that also inherits from `Tool` offers itself."""
        return (cast(Tool, self),) if Tool in type(self).__mro__ else ()

    def commands(self) -> Sequence[Command]:
        return ()

    async def opening(self, context: Context) -> str | Note:
        """Returns a section for the top of the first user message. What varies belongs here."""
        return ""

    async def read_ahead(self, context: Context, request: Request) -> bool:
        """Has the model's server cache the start of a request, or returns False if it cannot."""
        return False

    async def on_prompt(self, context: Context, prompt: str) -> str | Halt:
        """Returns the prompt to go on with."""
        return prompt

    async def before_model(self, context: Context) -> Halt | None:
        return None

    def on_stream(self, context: Context, chunk: Event) -> Continue | Halt | None:
        """Sees each event of a reply as it streams. A decision breaks the reply off."""
        return None

    async def on_model_error(self, context: Context, error: ModelError) -> bool:
        """Returns True if the cause was dealt with, and the request should be sent anew."""
        return False

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | Revise | Action | None:
        """Judges a call. An action that is returned replaces the given one from here on."""
        return None

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        return output

    async def on_stop(self, context: Context, reply: AssistantMessage) -> Continue | Halt | None:
        """Runs when the model has replied without a call."""
        return None

    async def before_end(
        self, context: Context, reply: AssistantMessage, halt: Halt | None
    ) -> Continue | Halt | None:
        """Runs when no `on_stop` wants another reply. If one gave a `halt`, that stands."""
        return None

    async def before_check(self, context: Context, call: ToolCall, action: Action) -> Deny | Action:
        """Runs before a command that Kthulu starts by itself, which cannot be revised."""
        return action

    async def before_compaction(self, context: Context, manual: bool, focus: str) -> str:
        """Returns what the summary should keep. Raising KthuluError refuses the compaction."""
        return focus

    def skip(self) -> bool:
        """Give up slow work that the turn can do without. True if there was any."""
        return False

    def on_turn_end(self, context: Context) -> None:
        """The last chance to emit events that belong to the turn, however it ended."""

    def on_event(self, event: Event) -> None:
        """Sees every new event. Those of a resumed log are in `context.state.events`."""

    async def close(self) -> None:
        pass
