"""A conversation as every model sees it, whatever its server and template."""

from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]
Mode = Literal["plan", "act"]
OutputStatus = Literal["", "created", "no_output", "still_running"]
"""What features need to know of a tool's result, so that none of them reads its wording."""


class ToolCall(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: Json
    id: str = ""
    fault: str = ""
    """Why the call cannot run (cut off, unreadable); the model gets this as the result."""
    repaired: bool = False
    """It arrived as text, malformed or under another name, and this is its correct form."""


class Image(Struct, frozen=True):
    media_type: str
    base64: str


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    failed: bool = False
    """For a tool message: the call did not succeed."""
    prompt: str = ""
    """For a user message: the user's own words in `content`, without the notes around them."""
    images: tuple[Image, ...] = ()


class ToolDefinition(Struct, frozen=True, rename="camel"):
    """A tool as MCP lists it."""

    name: str
    description: str
    input_schema: Json = field(default_factory=dict)


class Usage(Struct, frozen=True):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that the server did not have to read again."""
    wait_seconds: float = 0.0
    """From sending the request to its first token."""
    write_seconds: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, f) + getattr(other, f) for f in self.__struct_fields__))
