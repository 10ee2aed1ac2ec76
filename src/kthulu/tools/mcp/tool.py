"""One name under `mcp__`: a server's tool or, with no tool in the name, its list of tools."""

import json
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Mapping
from difflib import get_close_matches
from itertools import accumulate
from typing import TYPE_CHECKING

from kthulu.core.arguments import coerced, plain, renamed
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Notice, Progress
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Json, ToolDefinition
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.tools.mcp.schema import safe_name
from kthulu.tools.mcp.server_config import ServerConfig

if TYPE_CHECKING:
    from kthulu.tools.mcp.connection import McpConnection

MAX_LISTING_LENGTH = 8000


class McpTool(Tool):
    arguments = dict

    def __init__(
        self,
        entry: ServerConfig,
        tool: str,
        known: Mapping[str, ToolDefinition],
        start: Callable[[], Awaitable["McpConnection"]],
    ) -> None:
        """The name's spelling is corrected here, since rules judge it before `prepare` runs."""
        alike = [name for name in known if plain(name) == plain(tool)]
        self._tool = alike[0] if len(alike) == 1 else safe_name(tool)
        self._entry, self._first, self._start = entry, not known, start
        self.definition = ToolDefinition(f"{entry.prefix}__{self._tool}".removesuffix("__"), "")

    async def prepare(self, arguments: Json, context: Context) -> Action:
        if not self._tool:
            return self.description(context, "")
        connection = await self._started(context)
        tool = self._definition(connection)
        schema = tool.input_schema
        arguments = coerced(renamed(arguments, schema, {}), schema)
        if missing := [key for key in schema.get("required", ()) if key not in arguments]:
            raise ToolError(f"Missing: {', '.join(missing)}.\n{self._usage(tool)}")

        async def run() -> Output:
            from kthulu.tools.mcp.connection import ExpiredError

            vision = context.state.profile.vision
            try:
                return await connection.call(tool.name, arguments, vision=vision)
            except ExpiredError:
                renewed = await self._started(context)
                return await renewed.call(tool.name, arguments, vision=vision)

        summary = one_line(written := json.dumps(arguments, ensure_ascii=False))
        detail = "" if summary == written else json.dumps(arguments, ensure_ascii=False, indent=2)
        # A server's own hint that a tool only reads is not believed.
        local, reads = self._entry.type == "stdio", tool.name in connection.read_only
        return Action(
            "execute" if local else "network", summary, run, detail=detail, claims_to_read=reads
        )

    def description(self, context: Context, summary: str) -> Action:
        """Return the action that shows the tool's schema, or lists the server's tools."""

        async def run() -> Output:
            connection = await self._started(context)
            if not self._tool:
                return Output(await self._listing(connection, context))
            usage = self._usage(self._definition(connection))
            return Output(f"{usage}\nNot run yet: call it with arguments, {{}} if it takes none.")

        return Action("read", summary, run)

    async def _started(self, context: Context) -> "McpConnection":
        if self._first:
            context.emit(Progress(f"Starting MCP server {self._entry.name}"))
        try:
            return await self._start()
        except ToolError as error:
            context.emit(Notice(str(error), "warning"))
            raise

    def _definition(self, connection: "McpConnection") -> ToolDefinition:
        if self._tool in connection.tools:
            return connection.tools[self._tool]
        prefix = self._entry.prefix
        near = [f"{prefix}__{name}" for name in get_close_matches(self._tool, connection.tools)]
        hint = f"Did you mean {' or '.join(near)}? " if near else ""
        raise ToolError(f'No such tool. {hint}Use(tool="{prefix}") lists them.')

    def _usage(self, tool: ToolDefinition) -> str:
        schema = json.dumps(tool.input_schema, separators=(",", ":"), ensure_ascii=False)
        return f"{self.definition.name}: {one_line(tool.description, 2000)}\nArguments: {schema}"

    async def _listing(self, connection: "McpConnection", context: Context) -> str:
        """List the server's tools and resources, with as much about each as fits."""
        head = f'Use(tool="{self._entry.prefix}__TOOL") shows a schema; with arguments it runs.'
        head += f"\n{one_line(connection.instructions, 600)}".rstrip()
        budget = min(MAX_LISTING_LENGTH, context.state.output_limit) - len(head)
        resources = resource_lines(await connection.resources(), budget // 3)
        budget -= sum(map(len, resources))
        calls = [
            (f"- {name}({', '.join(tool.input_schema['properties'])})", tool.description)
            for name, tool in connection.tools.items()
        ]
        choices = (
            "\n".join(f"{call}: {one_line(about.partition('. ')[0])}" for call, about in calls),
            "\n".join(call for call, _ in calls),
        )
        body = next((each for each in choices if len(each) < budget), ", ".join(connection.tools))
        return "\n".join([head, body or "It has no tools.", *resources])


def resource_lines(resources: Mapping[str, str], room: int) -> list[str]:
    """List as many resources as fit in this many characters."""
    lines = [f"- {uri}: {one_line(about)}" for uri, about in resources.items()]
    count = bisect_right(list(accumulate(map(len, lines))), room)
    more = [f"… and {len(lines) - count:,} more"] * (count < len(lines))
    return ["Resources:", *lines[:count], *more] if lines else []
