"""Tools from MCP servers. Until one is asked for, a server is a name in the opening message."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from kthulu.config import extras
from kthulu.config.home import home
from kthulu.config.project import MCP, USER_MCP
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.events import Event, FollowUp, McpOffer, Note, Notice
from kthulu.protocol.extension import Command, Context, Extension
from kthulu.protocol.messages import Json, ToolDefinition
from kthulu.protocol.text import one_line, split_word
from kthulu.protocol.tool import Action, Family, Tool
from kthulu.services import Finding, Services
from kthulu.services.sharing import Borrowed

if TYPE_CHECKING:
    from kthulu.tools.mcp.servers import McpServers

DOCTOR_TOPIC = "MCP"


def create(services: Services) -> list[Extension]:
    """Sub-agents use the servers of the user's session."""
    if services.parent:
        return [Borrowed(services.top.find(Mcp))]
    return [Mcp(services)]


def findings(services: Services) -> Iterator[Finding]:
    servers = services.find(Mcp).servers()
    yield from ((False, problem) for problem in servers.problems)
    if names := ", ".join(entry.name for entry in servers.entries.values()):
        missing = "" if extras.has("mcp") else f". They need: {extras.command('mcp')}"
        yield not missing, f"MCP servers: {names}{missing}"


class Lookup(Struct):
    name: str = ""


class Mcp(Extension, Family):
    definition = ToolDefinition(
        "Mcp",
        "List an MCP server's tools, or show one's schema.",
        {"type": "object", "properties": {"name": {"type": "string"}}},
    )
    arguments = Lookup
    argument_aliases: ClassVar = {"tool": "name", "server": "name"}

    def __init__(self, services: Services) -> None:
        self._settings, self._workspace = services.settings.mcp, services.workspace
        self._plugins = services.claude_plugins
        self._warn_once = services.warn_once
        self._loaded: McpServers | None = None
        self._offered: Json = {}
        self._chosen: tuple[str, Note] | None = None
        """A command's line, which comes back as the next prompt, and the text that it fetched."""

    def commands(self) -> Sequence[Command]:
        text = "Show the MCP servers or one of them; send its prompt; log in or out"
        return (Command("mcp", text, self._run, ("login", "logout")),)

    def on_event(self, event: Event) -> None:
        if isinstance(event, McpOffer):
            self._offered = event.servers

    async def opening(self, context: Context) -> str:
        if not self._is_configured():
            return ""
        self._warn_once(self.servers().problems)
        entries = self.servers().entries.values()
        lines = [f"- {e.prefix}: {one_line(e.description)}".removesuffix(": ") for e in entries]
        head = 'MCP servers. Use(tool="mcp__NAME") lists the tools of one:'
        return "\n".join([head, *lines]) if lines else ""

    async def on_prompt(self, context: Context, prompt: str) -> str:
        chosen, self._chosen = self._chosen, None
        if chosen and chosen[0] in prompt:
            context.emit(chosen[1])
        if self._is_configured() and "@" in prompt:
            from kthulu.tools.mcp.user_input import attach_resources

            await attach_resources(self.servers(), prompt, context)
        return prompt

    def member(self, name: str) -> Tool | None:
        return self.servers().member(name) if name[:5].lower() == "mcp__" else None

    async def prepare(self, arguments: Lookup, context: Context) -> Action:
        name = arguments.name.strip()
        member = self.servers().member(name) or self.servers().member(f"mcp__{name}")
        if member is None:
            known = ", ".join(entry.prefix for entry in self.servers().entries.values())
            raise ToolError(f"No such MCP server. There are: {known or 'none'}.")
        return member.description(context, member.definition.name)

    async def close(self) -> None:
        if self._loaded:
            await self._loaded.close()

    def servers(self) -> "McpServers":
        from kthulu.tools.mcp.servers import McpServers

        self._loaded = self._loaded or McpServers(
            self._settings, self._workspace, self._offered, self._plugins
        )
        self._loaded.refresh()
        return self._loaded

    def _is_configured(self) -> bool:
        named = self._offered or self._workspace.trust.honoured(MCP) or self._plugins()
        return bool(named) or os.path.exists(home() / USER_MCP)

    async def _run(self, context: Context, arguments: str) -> str:
        from kthulu.tools.mcp.user_input import overview, prompt_note

        servers, (name, rest) = self.servers(), split_word(arguments)
        if not name:
            return "\n".join(line for _, line in await servers.check())
        if name in ("login", "logout") and rest:
            out = name == "logout"
            return await servers.sign(rest, lambda text: context.emit(Notice(text)), out=out)
        if (entry := servers.named(name)) is None:
            raise UsageError(
                "Use /mcp, /mcp SERVER [PROMPT ARGUMENTS] or /mcp login|logout SERVER."
            )
        try:
            connection = await servers.started(entry)
            if not rest:
                return await overview(connection)
            self._chosen = f"/mcp {arguments}", await prompt_note(connection, rest, context)
        finally:
            self._workspace.shell.restore()  # no turn is running whose end would stop the watch
        context.emit(FollowUp(self._chosen[0]))
        return ""
