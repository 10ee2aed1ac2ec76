"""Checks for optional dependencies, and gives the command that installs a missing one."""

import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from kthulu.protocol.errors import ToolError

MODULES = {
    "acp": "acp",
    "browser": "playwright",
    "daemon": "pynput",
    "lsp": "ty",
    "mcp": "mcp",
    "search": "onnxruntime",
    "server": "fastapi",
    "train": "trl",
    "tts": "piper",
    "voice": "faster_whisper",
}


def has(extra: str) -> bool:
    return find_spec(MODULES[extra]) is not None


def require(extra: str) -> None:
    if not has(extra):
        raise ToolError(f"This needs Kthulu's {extra} extra. Install it with: {command(extra)}")


def command(extra: str) -> str:
    """Return an install command that names the packages, as Kthulu's source may be gone."""
    from importlib.metadata import requires

    wanted = (each.partition(";") for each in requires("kthulu") or ())
    packages = [name.strip() for name, _, marker in wanted if f"'{extra}'" in marker]
    return f"{installer()} {shlex.join(packages)}"


def installer() -> str:
    """Return the start of a command that installs into Kthulu's own environment."""
    python = shlex.quote(sys.executable)
    has_uv = shutil.which("uv")
    if not has_uv and Path(sys.prefix, "pipx_metadata.json").exists():
        return "pipx runpip kthulu install"
    # uv makes environments without pip, and an editor's PATH may lack uv.
    if has_uv or not find_spec("pip"):
        return f"uv pip install --python {python}"
    return f"{python} -m pip install"
