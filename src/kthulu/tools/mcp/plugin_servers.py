"""Reads the MCP servers that Claude Code's plugins define."""

from collections.abc import Iterable
from typing import Any

from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.protocol.errors import UsageError
from kthulu.tools.mcp.server_config import ServerConfig, parse_servers


def plugin_servers(plugins: Iterable[ClaudePlugin], problems: list[str]) -> list[ServerConfig]:
    """Return the servers under Claude Code's names, so that rules and hooks about them hold."""
    found: list[ServerConfig] = []
    for plugin in plugins:
        try:
            for path, table in plugin.tables("mcpServers"):
                if isinstance(table, dict):
                    table = {
                        f"plugin:{plugin.name}:{name}": _expanded(entry, plugin)
                        for name, entry in table.items()
                    }
                found += parse_servers({"mcpServers": table}, str(path), problems, own=False)
        except UsageError as error:
            problems.append(str(error))
    return found


def _expanded(value: Any, plugin: ClaudePlugin, depth: int = 2) -> Any:
    if depth and isinstance(value, dict):
        return {key: _expanded(each, plugin, depth - 1) for key, each in value.items()}
    if depth and isinstance(value, list):
        return [_expanded(each, plugin, depth - 1) for each in value]
    return plugin.expand(value) if isinstance(value, str) else value
