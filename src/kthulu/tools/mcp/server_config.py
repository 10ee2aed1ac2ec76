"""The `mcpServers` of a `.mcp.json`, as other agents and editors write them."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from kthulu.config.settings import Access
from kthulu.core.arguments import plain
from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

_KINDS = {"stdio": "stdio", "local": "stdio", "http": "http", "streamablehttp": "http"}
_KINDS |= {"remote": "http", "sse": "sse"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_Scalar = str | bool | int | float


class OAuthConfig(Struct, frozen=True, rename="camel"):
    """What an authorization server needs if it does not register clients by itself."""

    client_id: str = ""
    callback_port: int = 0
    scopes: str | tuple[str, ...] = ()


class ServerConfig(Struct, frozen=True):
    name: str
    origin: str
    type: str = ""
    command: str = ""
    args: tuple[_Scalar, ...] = ()
    env: dict[str, _Scalar] = field(default_factory=dict)
    url: str = ""
    headers: dict[str, _Scalar] = field(default_factory=dict)
    oauth: OAuthConfig = OAuthConfig()
    description: str = ""
    disabled: bool = False
    access: Access = "sandbox"
    literal: bool = False
    """Its values are final, as an editor's are: `${NAME}` in them stands for itself."""

    @property
    def prefix(self) -> str:
        """Return `mcp__NAME`. Two underscores separate server from tool, so the name has none."""
        return "mcp__" + re.sub(r"[^A-Za-z0-9-]+", "_", self.name).strip("_")

    @property
    def target(self) -> str:
        """Return the command or address for display, without any key that an address holds."""
        if self.type == "stdio":
            return shlex.join([self.command, *map(str, self.args)])
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", self.url)

    def expanded(self, value: _Scalar, root: Path) -> str:
        def variable(found: re.Match[str]) -> str:
            known = dict.fromkeys(("CLAUDE_PROJECT_DIR", "workspaceFolder"), str(root)) | os.environ
            name, default = found.groups()
            if default is None and name not in known:
                raise ToolError(f"it needs the variable {name}, which is not set")
            return known.get(name) or default or ""

        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return text if self.literal else _VARIABLE.sub(variable, text)


def servers_key(values: Json) -> str:
    return next((k for k in values if plain(k) in ("mcpservers", "servers")), "mcpServers")


def parse_servers(
    values: Json, origin: str, problems: list[str], *, own: bool
) -> list[ServerConfig]:
    """Parse a file's servers, skipping bad ones. Only the user's `own` file can set `access`."""
    servers = values.get(servers_key(values), None if values.keys() - {"version"} else {})
    if not isinstance(servers, dict):
        problems.append(f'{origin} names no server. Write {{"mcpServers": {{"NAME": {{…}}}}}}.')
        return []
    found = []
    for name, written in servers.items():
        try:
            found.append(_entry(name.strip(), origin, written, own))
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(f"MCP server {one_line(name, 60)} in {origin} is skipped: {error}.")
    return found


def _entry(name: str, origin: str, written: Any, own: bool) -> ServerConfig:
    if not isinstance(written, dict):
        raise ValueError('it must be an object, like {"command": "…"}')
    if not re.search("[A-Za-z0-9]", name) or len(name) > 64:
        raise ValueError("its name needs a Latin letter or digit, and at most 64 characters")
    values = {plain(key): value for key, value in written.items() if value not in (None, "")}
    values |= {k: values[k].strip() for k in ("command", "url") if isinstance(values.get(k), str)}
    kind = plain(str(values.get("type", "stdio" if "command" in values else "http")))
    if kind not in _KINDS:
        raise ValueError("its type must be stdio, http or sse")
    if not values.get("command" if _KINDS[kind] == "stdio" else "url"):
        raise ValueError('it needs a "command", or a "url" with type http')
    if isinstance(values.get("args"), str):
        values["args"] = shlex.split(values["args"])
    if not isinstance(values.get("oauth"), dict):  # some agents write true or false
        values.pop("oauth", None)
    if not own:
        values.pop("access", None)
    values |= {"name": name, "origin": origin, "type": _KINDS[kind], "literal": False}
    return msgspec.convert(values, ServerConfig, strict=False)
