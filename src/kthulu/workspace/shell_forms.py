"""Puts other agents' shell calls in Bash's terms, so that rules and hooks see what will run."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kthulu.protocol.messages import ToolCall

_CD = re.compile(r"""\s*cd +('[^']*'|"[^"$`\\]*"|[^\s;&|'"$`\\]+) *(?:&&|;|\n)\s*""")
_MARKER = r"""<<-? *['"]?\w+['"]?"""
_HEREDOC = re.compile(
    rf"(?:apply_?patch *{_MARKER}|cat *{_MARKER} *\| *apply_?patch|apply_?patch)\s*\n"
    r"(\s*\*{3} Begin Patch\n.*?\n\*{3} End Patch)\s*\w*",
    re.DOTALL,
)


def translated(call: ToolCall, root: Path) -> ToolCall:
    """A folder becomes a `cd`, a list of words a line, and a patch a call to apply_patch."""
    given = dict(call.arguments)
    for key in given.keys() & {"timeout_ms", "timeoutMs"}:
        with suppress(TypeError, ValueError):
            given["timeout"] = min(float(given[key]) / 1000, 3600)
            del given[key]
    command, folder = _line(given.get("command")), given.get("workdir") or "."
    if not (isinstance(command, str) and isinstance(folder, str)):
        return call
    given.pop("workdir", None)
    folder = os.path.expanduser(folder)
    if Path(folder).is_relative_to(root):
        folder = os.path.relpath(folder, root)
    if patch := _patch_in(command, folder):
        return replace(call, name="apply_patch", arguments=patch)
    if os.path.normpath(folder) != ".":
        # Whatever follows `;`, `&` or `||` would otherwise run elsewhere, even if `cd` failed.
        whole = (
            f"(\n{command}\n)" if re.search(r"[;&\n]|\|\|", command.replace("&&", "")) else command
        )
        command = f"cd {shlex.quote(os.path.join('.', folder))} && {whole}"
    return replace(call, arguments=given | {"command": command})


def _line(command: object) -> object:
    if isinstance(command, str) and command.startswith('["'):
        with suppress(ValueError, RecursionError):
            command = json.loads(command)
    match command:
        case [str(line)] | ["bash" | "sh" | "/bin/bash" | "/bin/sh", "-c" | "-lc", str(line)]:
            return line
        case list(words):
            return shlex.join(map(str, words))
    return command


def _patch_in(command: str, folder: str) -> dict[str, str] | None:
    """Return the arguments of apply_patch, if the command does nothing but apply a patch."""
    if "*** Begin Patch" not in command:
        return None
    if cd := _CD.match(command):
        return _patch_in(command[cd.end() :], os.path.join(folder, cd[1].strip("'\"")))
    where = {} if folder == "." else {"workdir": folder}
    if found := _HEREDOC.fullmatch(command.strip()):
        return {"input": found[1]} | where
    with suppress(ValueError):
        match shlex.split(command):
            case ["apply_patch" | "applypatch", patch]:
                return {"input": patch} | where
            case [_, _, script] as words if _line(words) == script:
                return _patch_in(script, folder)
    return None
