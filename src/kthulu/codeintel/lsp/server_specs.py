"""Decides which language server reads which files, and finds its program."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.config import extras
from kthulu.config.settings import LspSettings
from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import Json
from kthulu.runtime import programs

LANGUAGES = {
    **dict.fromkeys((".py", ".pyi"), "python"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx"), "cpp"),
    **dict.fromkeys((".ex", ".exs"), "elixir"),
    **dict.fromkeys((".erl", ".hrl"), "erlang"),
    **dict.fromkeys((".pl", ".pm"), "perl"),
    **dict.fromkeys((".sh", ".bash"), "shellscript"),
    ".tsx": "typescriptreact",
    ".jsx": "javascriptreact",
    ".h": "c",
    ".rs": "rust",
    ".rb": "ruby",
    ".cs": "csharp",
    ".kt": "kotlin",
    ".clj": "clojure",
    ".fs": "fsharp",
    ".m": "objective-c",
    ".mm": "objective-cpp",
    ".md": "markdown",
    ".ps1": "powershell",
    ".yml": "yaml",
}
"""These are the protocol's language ids; any other extension is its own id."""
# Servers fetch types, modules and toolchains by themselves where the network is open.
OFFLINE = {
    **dict.fromkeys(("npm_config_offline", "CARGO_NET_OFFLINE", "UV_OFFLINE"), "true"),
    "GOPROXY": "off",
    "RUSTUP_AUTO_INSTALL": "0",
}


class ServerSpec(Struct, frozen=True):
    name: str
    extensions: tuple[str, ...]
    command: tuple[str, ...] = ()
    """If the settings give no command, the built-in programs are looked for."""


_BUILT_IN = (
    ServerSpec("python", (".py", ".pyi")),
    ServerSpec("typescript", (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")),
    ServerSpec("c", (".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx")),
)


def server_specs(settings: LspSettings) -> list[ServerSpec]:
    """List the enabled servers, the user's first so that they win an extension."""
    built_in = {spec.name: spec for spec in _BUILT_IN}
    found = []
    for name, own in settings.servers.items():
        spec = built_in.pop(name.lower(), ServerSpec(name, ()))
        extensions = tuple("." + each.lower().lstrip("*.") for each in own.extensions)
        if own.enabled:
            found.append(ServerSpec(spec.name, extensions or spec.extensions, own.command))
    return [*found, *built_in.values()] if settings.enabled else []


def command(spec: ServerSpec, root: Path, *, from_project: bool) -> list[str]:
    """Find a server's command; `from_project` allows programs and plugins from the repository."""

    def places(name: str) -> Iterator[str]:
        own = [root / "node_modules/.bin", root / ".venv/bin"] if from_project else []
        near = (shutil.which(name, path=folder) for folder in own)
        yield from filter(None, (*near, programs.program(name)))

    if spec.command:
        first, *rest = spec.command
        with suppress(ValueError):  # written as one string
            first, *rest = spec.command if rest or os.path.exists(first) else shlex.split(first)
        named = shutil.which(root / os.path.expanduser(first)) if "/" in first else None
        if found := str(named) if named else next(places(first), None):
            return [found, *rest]
        raise ToolError(f"{first} is not installed. Correct lsp.servers.{spec.name}.command.")
    advice = f"Set lsp.servers.{spec.name}.command."
    if spec.name == "python":
        beside = shutil.which("ty", path=Path(sys.executable).parent)
        if found := beside or next(places("ty"), None):
            return [found, "server"]
        advice = f"Install ty with: {extras.command('lsp')}"
    elif spec.name == "typescript":
        if found := next(filter(_is_a_server, places("tsc")), None):
            return [found, "--lsp", "--stdio"]
        # This one loads the project's own copy of TypeScript.
        if from_project and (found := next(places("typescript-language-server"), None)):
            return [found, "--stdio"]
        advice = "Install TypeScript 7 with: npm install -g typescript"
    elif spec.name == "c":
        if found := programs.program("clangd"):  # its index would be written into the project
            return [found, "--background-index=false", "--pch-storage=memory", "--log=error"]
        advice = "Install clangd."
    raise ToolError(f"There is no {spec.name} language server. {advice}")


def options(program: str, sources: Sequence[Path]) -> Json:
    match program:
        case "ty":
            return {"untrustedWorkspace": True}
        case "typescript-language-server":
            # While the project loads, its syntax server would answer from the one file.
            tsserver = {"useSyntaxServer": "never"}
            return {"tsserver": tsserver, "disableAutomaticTypingAcquisition": True}
        case "clangd" if {path.suffix for path in sources} in ({".c"}, {".c", ".h"}):
            return {"fallbackFlags": ["-xc"]}  # or it takes a header for C++
    return {}


def _is_a_server(tsc: str) -> bool:
    """Tell whether `tsc` is version 7 or later, also under pnpm, where it is not a link."""
    for package in (Path(tsc).resolve().parents[1], Path(tsc).parents[1] / "typescript"):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            version = json.loads((package / "package.json").read_bytes())["version"]
            return int(version.partition(".")[0]) >= 7
    return False
