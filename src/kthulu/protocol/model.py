"""A model: request in, stream out."""

from collections.abc import AsyncGenerator
from typing import Literal, Protocol

from msgspec import Struct, field

from kthulu.protocol.base_event import Event
from kthulu.protocol.messages import Json, Message, ToolCall, ToolDefinition, Usage

Driver = Literal["native", "guided"]
Reasoning = Literal["auto", "off", "on", "low", "medium", "high"]
Form = Literal["free", "step", "brief", "call"]
"""What a reply may be: any text; a call or a final answer; a call or one line; or only a call."""
Capability = Literal["conversation", "tool_calls"]
"""With "conversation" a model is sent the logged history; with "tool_calls", tools too."""
ServerKind = Literal["openai", "llama.cpp", "ollama", "vllm", "sglang", "lmstudio", "mlx"]
UNWRITTEN = "kthulu-unwritten"
"""In a request that is only read ahead, this stands for the text that is not known yet."""
MCP_CLIENT = "mcp-client"
"""The model's name in a log of `kthulu mcp serve`, whose calls are another program's."""


class Profile(Struct, frozen=True, kw_only=True):
    """All that decides how a request is put to one model. It is logged, so it holds no secret."""

    name: str
    window: int
    window_known: bool = True
    server: ServerKind = "openai"
    base_url: str = ""
    """Empty on the embedded engine, whose port changes."""
    driver: Driver = "native"
    sampling: dict[str, int | float] = field(default_factory=dict)
    max_output_tokens: int = 16384
    limit_is_set: bool = False
    """The user chose `max_output_tokens`, so it is sent even if the window is unknown."""
    reasoning: Reasoning = "auto"
    one_call_per_message: bool = False
    vision: bool = False
    slots: int = 0
    """How many requests the server runs at once; 0 when it does not say."""
    thinks: bool = False
    """It is known to reason before it answers."""
    least_reasoning: Reasoning = "auto"
    """What to ask for when it is to reason as little as it can."""
    text_calls: bool = False
    """Its template drops calls, so Kthulu writes tools, calls and results into the text."""
    patches: bool = False
    """It was trained to edit with `apply_patch`, and so is offered that."""

    def supports(self, capability: Capability) -> bool:
        """A guided model supports neither, since its driver asks it narrow questions instead."""
        return self.driver == "native" and (capability == "conversation" or not self.text_calls)

    @property
    def is_small(self) -> bool:
        """Returns whether the model has to be shown the code and what fails, by either driver."""
        return not self.supports("tool_calls")


class Request(Struct, frozen=True, omit_defaults=True):
    messages: tuple[Message, ...]
    """A trailing assistant message is a prefill, which the model continues."""
    tools: tuple[ToolDefinition, ...] = ()
    tool_choice: Literal["auto", "none"] = "auto"
    max_tokens: int | None = None
    temperature: float | None = None
    schema: Json | None = None
    """A JSON schema that the reply's text must satisfy."""
    stop: tuple[str, ...] = ()
    form: Form = "free"
    allowed: tuple[ToolDefinition, ...] = ()
    """The only calls that its form allows, where that is not any call to `tools`."""
    reasoning_tokens: int | None = None
    """The most that it may reason before this reply; None for no limit."""


class Reply(Struct, frozen=True):
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    """The output limit or the window ended it."""
    usage: Usage = Usage()
    stray_call: bool = False
    """`text` holds what looks like a call, in a place where it is not taken for one."""


Chunk = Event | Reply


class Model(Protocol):
    @property
    def profile(self) -> Profile: ...

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Events as they happen (`token`, `thinking`, …), then one Reply. Raises ModelError."""
