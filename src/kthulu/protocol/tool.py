"""A tool works in two steps, so that a call can be shown, judged and refused before it acts."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import msgspec
from msgspec import Struct, field

from kthulu.protocol.context import Context
from kthulu.protocol.messages import Image, Json, OutputStatus, ToolCall, ToolDefinition
from kthulu.protocol.model import Profile

Effect = Literal["read", "write", "execute", "network"]


class Output(Struct, frozen=True):
    content: str
    is_error: bool = False
    diff: str = ""
    seen: dict[str, str] = field(default_factory=dict)
    images: tuple[Image, ...] = ()
    status: OutputStatus = ""


class Action(Struct, frozen=True):
    """One call, checked and ready to run, with what it would do."""

    effect: Effect
    summary: str
    run: Callable[[], Awaitable[Output]]
    paths: tuple[Path, ...] = ()
    command: str = ""
    diff: str = ""
    detail: str = ""
    """The user's question shows this, where the summary leaves something out."""
    host: str = ""
    """What it would connect to, with the port unless that is the web's usual one."""
    granted: bool = False
    """It stays within what the user has allowed, so only a deny or ask rule stops it."""
    caution: str = ""
    """Why the user is to be asked, whatever they have allowed."""
    changes_other_files: bool = False
    """Although it is an edit, files beside `paths` may change with it."""
    outside_project: bool = False
    """What it writes is Kthulu's own and no part of the project, so it needs no checkpoint."""
    claims_to_read: bool = False
    """Its server says that it changes nothing. That grants nothing, but a refusal fails no run."""


async def no_work(text: str = "") -> Output:
    """Serves as the `run` of an action that is only judged, or whose output is known."""
    return Output(text)


class Tool(Protocol):
    """Inherit from this for the defaults."""

    definition: ToolDefinition
    arguments: type
    """The Struct that `prepare` receives, or `dict`. It may have fields that are not listed."""
    core: ClassVar[bool] = False
    """A core tool is listed in full even in a small window."""
    concurrent: ClassVar[bool] = False
    """No call changes anything, so several may run at once."""
    aliases: ClassVar[tuple[str, ...]] = ()
    argument_aliases: ClassVar[Mapping[str, str]] = {}

    def shorthands(self, profile: Profile | None = None) -> Sequence[ToolDefinition]:
        """Returns the other forms that a model is offered, or all. Rules see only this tool."""
        return ()

    def translated(self, call: ToolCall) -> ToolCall:
        """Returns the call in this tool's terms, where another agent's differ beyond names."""
        return call

    async def prepare(self, arguments: Any, context: Context, /) -> Action:
        """Check the call and change nothing. This and the action's `run` may raise ToolError."""


class Family(Tool):
    """Stands for tools that are known only once something has started.

    Neither it nor they are listed, so the prefix stays fixed: its feature names them in the
    opening. A call to the family itself, with a member's `name`, describes that member.
    """

    def member(self, name: str) -> Tool | None:
        """Returns the named tool without starting anything. That tool checks its own arguments."""
        raise NotImplementedError


def define(name: str, description: str, arguments: type[Struct]) -> ToolDefinition:
    """Builds a definition with the plainest schema, as local servers turn it into a grammar."""
    schema = msgspec.json.schema(arguments)["$defs"][arguments.__name__]
    properties: Json = {}
    for key, entry in schema["properties"].items():
        entry.pop("default", None)
        if options := entry.pop("anyOf", None):
            entry = next(option for option in options if option.get("type") != "null") | entry
        properties[key] = {"type": entry.pop("type", "string")} | entry
    plain = {"type": "object", "properties": properties, "required": schema.get("required", [])}
    return ToolDefinition(name, description, plain)
