"""The session's tools: which are listed to the model, and which one a call means."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from kthulu.core.arguments import coerced, plain, renamed, unknown
from kthulu.core.prompts import read_prompt
from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import Json, ToolCall, ToolDefinition
from kthulu.protocol.model import Profile
from kthulu.protocol.tool import Family, Tool, define

Listing = Literal["auto", "core", "full"]
LARGE_WINDOW = 64_000
USE = ToolDefinition(
    "Use",
    "Call a tool from the catalogue. Leave out arguments to get its schema.",
    {
        "type": "object",
        "properties": {"tool": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["tool"],
    },
)
_USE_ALIASES = {"name": "tool", "tool_name": "tool", "args": "arguments", "input": "arguments"}


class Toolbox:
    def __init__(self, tools: Iterable[Tool], listing: Listing = "auto") -> None:
        self._tools = {tool.definition.name: tool for tool in tools}
        self._listing = listing
        self._names = {plain(a): name for name, t in self._tools.items() for a in t.aliases}
        self._shorthands = {each.name: t for t in self._tools.values() for each in t.shorthands()}
        self._names |= {plain(name): name for name in (*self._shorthands, *self._tools, USE.name)}
        self._families = [t for t in self._tools.values() if isinstance(t, Family)]
        self._fixed = {n: t for n, t in self._tools.items() if not isinstance(t, Family)}

    def prefix(self, profile: Profile) -> tuple[str, tuple[ToolDefinition, ...]]:
        """Returns the system message and the tools: the same bytes for every project and day."""
        ample = profile.window >= LARGE_WINDOW and not profile.text_calls
        full = self._listing == "full" or (self._listing == "auto" and ample)
        listed = [t.definition for t in self._fixed.values() if t.core or full]
        others = [t.definition for t in self._fixed.values() if not (t.core or full)]
        listed[1:1] = (each for t in self._fixed.values() for each in t.shorthands(profile))
        sections = [read_prompt(__file__, "system_small" if profile.text_calls else "system")]
        if profile.text_calls:  # the template is given no tools, so they are described here
            lines = (f"{_signature(each)}: {each.description}" for each in (*listed, USE))
            sections.append("\n".join(["Tools:", *lines]))
        if others:
            sections.append("\n".join(["Catalogue, for Use:", *map(_catalogue_line, others)]))
        return "\n\n".join(sections), (*listed, USE)

    def knows(self, name: str) -> bool:
        return self._resolve(name) is not None

    def concurrent(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].concurrent

    def canonical(self, call: ToolCall) -> ToolCall:
        """Returns the call as the model should have made it, which is what history keeps."""
        # Nine letters or digits is the one shape of id that every template takes.
        call = replace(call, id=os.urandom(5).hex()[:9])
        name = self._resolve(call.name)
        if name is None:
            return replace(call, name=re.sub(r"[^\w.-]", "_", call.name)[:64] or "unnamed")
        tool = self._tools.get(name)
        if tool is None and name != USE.name:  # a shorthand, or a family's member
            return replace(call, name=name, repaired=call.repaired or name != call.name)
        schema = _accepted(tool) if tool else USE.input_schema
        aliases = tool.argument_aliases if tool else _USE_ALIASES
        meant = replace(call, name=name, arguments=renamed(call.arguments, schema, aliases))
        meant = tool.translated(meant) if tool else meant
        arguments = coerced(meant.arguments, schema)
        repaired = call.repaired or (meant.name, arguments) != (call.name, call.arguments)
        return replace(meant, arguments=arguments, repaired=repaired)

    def unwrapped(self, call: ToolCall) -> ToolCall:
        """Returns the call that `Use` or a shorthand stands for, which rules and hooks judge."""
        if call.name in self._shorthands and call.name not in self._tools:
            meant = replace(call, name=self._shorthands[call.name].definition.name)
            return replace(self.canonical(meant), id=call.id)
        name = call.arguments.get("tool")
        if call.name != USE.name or call.fault or not isinstance(name, str):
            return call
        beside = {key: value for key, value in call.arguments.items() if key != "tool"}
        if not beside and (found := self._member(name)):
            # It may need no arguments, and asking for its schema must not run it.
            family, member = found
            described = {"name": member.definition.name}
            return ToolCall(family.definition.name, described, call.id)
        arguments = beside.pop("arguments", beside)
        if not isinstance(arguments, dict):
            return replace(call, fault="The arguments of Use must be a JSON object.")
        inner = replace(self.canonical(ToolCall(name, arguments)), id=call.id)
        return self.unwrapped(inner) if inner.name in self._shorthands else inner

    def validated(self, call: ToolCall) -> tuple[Tool, Any]:
        if call.fault:
            raise ToolError(call.fault)
        tool = self._tools.get(call.name)
        if tool is None and (found := self._member(call.name)):
            tool = found[1]
        if tool is None:
            problem = "Use needs a tool's name" if call.name == USE.name else "No such tool"
            raise ToolError(f"{problem}: {call.name}. The tools are {', '.join(self._fixed)}.")
        try:
            fields = getattr(tool.arguments, "__struct_encode_fields__", call.arguments)
            if names := unknown(call.arguments, fields):
                raise msgspec.ValidationError(f"it has no {', '.join(names)[:200]}, so nothing ran")
            return tool, msgspec.convert(call.arguments, tool.arguments)
        except msgspec.ValidationError as error:
            definition = tool.definition
            asks_how = not (call.arguments or tool.core)
            problem = "" if asks_how else f"Wrong arguments: {error}.\n"
            schema = json.dumps(definition.input_schema, separators=(",", ":"))
            usage = f"{call.name}: {definition.description}\nArguments: {schema}"
            raise ToolError(problem + usage) from None

    def _resolve(self, name: str) -> str | None:
        if name in self._tools:
            return name
        # Servers leak template tokens into names, and models add namespaces and call numbers.
        bare = re.sub(r"<.*|:\d+$|\(\)$", "", name.strip(), flags=re.DOTALL)
        for each in (bare, bare.rpartition(".")[2]):
            if plain(each) in self._names:
                return self._names[plain(each)]
            if found := self._member(each):
                return found[1].definition.name
        return None

    def _member(self, name: str) -> tuple[Family, Tool] | None:
        members = ((family, family.member(name)) for family in self._families)
        return next(((family, member) for family, member in members if member), None)


def _accepted(tool: Tool) -> Json:
    """Returns the tool's schema, with the arguments that it takes but does not list."""
    schema = tool.definition.input_schema
    if not issubclass(tool.arguments, msgspec.Struct):
        return schema
    every = define("", "", tool.arguments).input_schema["properties"]
    return schema | {"properties": every | schema.get("properties", {})}


def _signature(definition: ToolDefinition) -> str:
    return f"{definition.name}({', '.join(definition.input_schema.get('properties', {}))})"


def _catalogue_line(definition: ToolDefinition) -> str:
    gist = definition.description.partition(". ")[0].removesuffix(".")
    return f"{_signature(definition)}: {gist}"
