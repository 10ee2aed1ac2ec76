"""The MCP servers of a project outside any session: finding, adding and removing them."""

import json
import os
from pathlib import Path

from kthulu.config import project
from kthulu.config.home import home, write_private
from kthulu.config.load import SettingsSources
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json
from kthulu.tools.mcp.server_config import parse_servers, servers_key
from kthulu.tools.mcp.servers import McpServers
from kthulu.workspace.files import write_bytes
from kthulu.workspace.workspace import Workspace


def configured(folder: Path, *, trust: bool = False) -> McpServers:
    """Return the servers as a session would find them. Close their workspace after use."""
    sources = SettingsSources(folder, trust=trust)
    settings = sources.loaded().settings
    workspace = Workspace(folder, home() / "output")
    workspace.guard.configure(settings)
    workspace.trust = sources.trust
    servers = McpServers(settings.mcp, workspace)
    servers.problems += [each for each in sources.warnings if project.MCP in each]
    return servers


def user_file() -> Path:
    return home() / project.USER_MCP


def project_file(folder: Path) -> Path:
    return project.nearest(folder, project.MCP) or project.repo_root(folder) / project.MCP


def add(path: Path, name: str, entry: Json) -> None:
    problems: list[str] = []
    if not parse_servers({"mcpServers": {name: entry}}, str(path), problems, own=True):
        raise UsageError(problems[0].replace("is skipped", "cannot be added"))
    values, servers = _read(path)
    if name.lower() in map(str.lower, servers):
        raise UsageError(f"{path} already has {name}. `kthulu mcp remove {name}` removes it.")
    servers[name] = entry
    _write(path, values)


def remove(path: Path, name: str) -> bool:
    values, servers = _read(path)
    found = next((key for key in servers if key.lower() == name.lower()), None)
    if found is not None:
        del servers[found]
        _write(path, values)
    return found is not None


def _read(path: Path) -> tuple[Json, Json]:
    values = project.read_json(path) if os.path.exists(path) else {}
    servers = values.setdefault(servers_key(values), {})
    if not isinstance(servers, dict):
        raise UsageError(f"In {path}, mcpServers must be an object. Correct it.")
    return values, servers


def _write(path: Path, values: Json) -> None:
    own = path == user_file()
    values = {"version": 1} | values if own else values
    data = (json.dumps(values, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")
    (write_private if own else write_bytes)(path.resolve(), data)
