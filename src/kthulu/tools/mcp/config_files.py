"""Adds and removes MCP servers in the user's and the repository's files."""

import json
import os
from pathlib import Path

from kthulu.config import project
from kthulu.config.home import home, write_private
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json
from kthulu.tools.mcp.server_config import parse_servers, servers_key
from kthulu.workspace.files import write_bytes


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
