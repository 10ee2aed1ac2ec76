"""The servers that a session may use: which they are, where they run, and starting them."""

import asyncio
import copy
import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kthulu.config import extras
from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.config.home import home
from kthulu.config.project import MCP, USER_MCP, read_json
from kthulu.config.rules import parse_rule, wildcard
from kthulu.config.settings import Access, McpSettings
from kthulu.core.arguments import plain
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.messages import Json
from kthulu.tools.mcp.access import access_of
from kthulu.tools.mcp.plugin_servers import plugin_servers
from kthulu.tools.mcp.server_config import ServerConfig, parse_servers
from kthulu.tools.mcp.tool import McpTool
from kthulu.workspace.shell import Shell
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.tools.mcp.connection import McpConnection


class McpServers:
    def __init__(
        self,
        settings: McpSettings,
        workspace: Workspace,
        offered: Json | None = None,
        plugins: Callable[[], list[ClaudePlugin]] = list,
    ) -> None:
        self._plugins = plugins
        self._offered = {"mcpServers": offered or {}}
        self.entries: dict[str, ServerConfig] = {}
        """The keys are prefixes in lower case, as rules see them."""
        self.problems: list[str] = []
        self.workspace, self._settings = workspace, settings
        self._trusted: bool | None = None
        self._running: dict[str, McpConnection] = {}
        self._starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._shells: dict[Access, Shell] = {}
        self.refresh()

    def refresh(self) -> None:
        """Read the servers again if trust has changed, as it may in the middle of a session."""
        trust = self.workspace.trust
        if self._trusted == trust.granted:
            return
        self._trusted, self.problems = trust.granted, []
        offered = parse_servers(self._offered, "the editor's settings", self.problems, own=False)
        found = [replace(entry, literal=True) for entry in offered]
        found += plugin_servers(self._plugins(), self.problems)
        if os.path.exists(path := home() / USER_MCP):
            try:
                found += parse_servers(read_json(path), str(path), self.problems, own=True)
            except UsageError as error:
                self.problems.append(str(error))
        found += parse_servers(trust.honoured(MCP), MCP, self.problems, own=False)
        table = self._settings.access
        chosen = {
            e.prefix.lower(): replace(e, access=access_of(e, table, self.workspace, self.problems))
            for e in found
        }
        self.entries = {key: entry for key, entry in chosen.items() if self._wanted(entry)}

    def member(self, name: str) -> McpTool | None:
        server, _, tool = name[5:].partition("__")
        entry = self.entries.get(f"{name[:5]}{server}".lower())
        # Models write `my_server` for `my-server`. Rules see the entry's own spelling.
        alike = [e for e in self.entries.values() if plain(e.prefix) == plain(name[:5] + server)]
        if entry is None and len(alike) == 1 and name[:5].lower() == "mcp__":
            entry = alike[0]
        if entry is None:
            return None
        running = self._running.get(entry.prefix)
        known = running.tools if running else {}
        return McpTool(entry, tool, known, partial(self.started, entry))

    def named(self, name: str) -> ServerConfig | None:
        return next((e for e in self.entries.values() if e.name.lower() == name.lower()), None)

    async def sign(self, name: str, say: Callable[[str], object], *, out: bool = False) -> str:
        """Sign the user in to a server, or out of it, and return what to tell them."""
        if (entry := self.named(name)) is None:
            raise UsageError(f"There is no server {name}. `kthulu mcp list` names them.")
        extras.require("mcp")
        from kthulu.tools.mcp.oauth import log_in, log_out

        root = self.workspace.root
        done = await (log_out(entry, root) if out else log_in(entry, root, say))
        if running := self._running.get(entry.prefix):
            await running.close()  # the next call connects as the new user
        return done

    async def started(self, entry: ServerConfig) -> "McpConnection":
        """Return the connection to a server, starting it if it is not running."""
        async with self._starting[entry.prefix]:
            running = self._running.get(entry.prefix)
            if running is None or not running.alive or running.entry != entry:
                extras.require("mcp")
                # A second of importing, which the screen should not wait for.
                await asyncio.to_thread(import_module, "kthulu.tools.mcp.connection")
                from kthulu.tools.mcp.connection import McpConnection

                if running:
                    await running.close()
                shell = self._shell(entry.access)
                running = McpConnection(entry, self._settings, shell, self.workspace)
                self._running[entry.prefix] = running
            try:
                await running.ready()
            finally:
                if entry.access in self._shells:
                    # Or what the user later does to a protected file would be put back.
                    self._shells[entry.access].restore(last=True)
            return running

    async def check(self) -> list[tuple[bool, str]]:
        """Start each server, and return whether it worked with a line about it."""

        async def one(entry: ServerConfig) -> tuple[bool, str]:
            try:
                running = await self.started(entry)
                counts = {
                    "tool": sum(bool(each.name) for each in running.tools.values()),
                    "resource": len(await running.resources()),
                    "prompt": len(await running.prompts()),
                }
            except ToolError as error:
                return False, str(error)
            offers = ", ".join(f"{n} {kind}{'s' * (n != 1)}" for kind, n in counts.items() if n)
            return True, f"{entry.name}: {offers or '0 tools'}"

        found = dict.fromkeys(await asyncio.gather(*map(one, self.entries.values())))
        self.workspace.shell.restore()  # no turn is running whose end would stop the watch
        none = [(True, "There are no MCP servers. `kthulu mcp add` adds one.")]
        return [*found, *((False, each) for each in self.problems)] or none

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._running.values()))
        await asyncio.gather(*(shell.close() for shell in self._shells.values()))

    def _wanted(self, entry: ServerConfig) -> bool:
        """Return whether a server may start, which it may not if all its tools are denied."""
        names = (entry.prefix.lower(), f"{entry.prefix.lower()}__\0")
        rules = map(parse_rule, self.workspace.guard.permissions.deny)
        denied = any(wildcard(r.tool, name) for r in rules if not r.what for name in names)
        return not (denied or entry.disabled or entry.access == "off")

    def _shell(self, access: Access) -> Shell:
        """Return a shell for this access, in its own sandbox so that commands do not gain it."""
        shared = self.workspace.shell
        if access == "sandbox" or not shared.confined:
            return shared
        if access not in self._shells:
            guard = copy.copy(self.workspace.guard)
            guard.sandbox = replace(guard.sandbox, network=True)
            self._shells[access] = Shell(guard, self.workspace.new_output_file)
            self._shells[access].confined = access != "all"
        return self._shells[access]
