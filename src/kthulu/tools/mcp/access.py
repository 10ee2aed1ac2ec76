"""Decides what a server's process may reach, from `mcp.access`.

Any repository can call its server by any name, so a bare name never opens the sandbox of a server
in `.mcp.json`. That takes `NAME@FOLDER`, or the repository's own trusted settings.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from kthulu.config.project import MCP, OWN, folders_to_repo_root, repo_root
from kthulu.config.settings import Access
from kthulu.tools.mcp.server_config import ServerConfig
from kthulu.workspace.workspace import Workspace

_WITH_FOLDER = re.compile(r"(.+?)@([/~][^\0]*)")


def setting(name: str, access: str, folder: Path | None = None) -> str:
    """Return the line of config.toml that gives this access, in one repository or in all."""
    key = f"{name}@{repo_root(folder)}" if folder else name
    return f'mcp.access.{json.dumps(key, ensure_ascii=False)} = "{access}"'


def access_of(
    entry: ServerConfig, table: Mapping[str, Access], workspace: Workspace, problems: list[str]
) -> Access:
    name, here = entry.name.lower(), folders_to_repo_root(workspace.origin)
    for key, access in table.items():
        found = _WITH_FOLDER.fullmatch(key)
        if found and found[1].lower() == name and _resolved(found[2]) in here:
            return access
        if not found and key.lower().startswith(f"{name}@"):
            problems.append(
                f"{key} in mcp.access is ignored, since its folder does not start with / or ~. "
                f"Set {setting(entry.name, access, workspace.origin)}."
            )
    access = {key.lower(): value for key, value in table.items()}.get(name, entry.access)
    if entry.origin != MCP or access in ("sandbox", "off"):
        return access
    asked = workspace.trust.honoured(OWN).get("mcp", {}).get("access", {})
    if any((key.lower(), value) == (name, access) for key, value in asked.items()):
        return access
    if entry.type == "stdio" and not entry.disabled:
        problems.append(
            f"{entry.name} in {MCP} stays in the sandbox, since a bare name in mcp.access does not "
            f"cover a repository's server. Set {setting(entry.name, access, workspace.origin)}, "
            'or "sandbox".'
        )
    return "sandbox"


def _resolved(written: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(written)))
