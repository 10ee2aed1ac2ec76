"""The built-in hook that runs the project's formatter after an edit.

It runs in the sandbox, since its settings may be code, and as a filter, so it changes one file.
"""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kthulu.config.project import folders_to_repo_root
from kthulu.features.hooks.changed_files import readable_bytes
from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line
from kthulu.workspace.capture import strip_terminal_codes
from kthulu.workspace.files import read_bytes, write_bytes
from kthulu.workspace.workspace import Workspace

TIMEOUT_SECONDS = 30
_SCRIPTS = ".js .jsx .mjs .cjs .ts .tsx .mts .cts .json .jsonc .css"


class Formatter(NamedTuple):
    program: str
    suffixes: str
    arguments: tuple[str, ...]
    """In these, `{}` stands for the file."""
    settings: tuple[str, ...] = ()
    """Any of these files selects it: a glob, or `NAME:WORDS` for a file with those words."""
    anywhere: bool = True
    """Its default style is the language's usual one, so being on PATH is enough."""


FORMATTERS = (
    Formatter(
        "ruff",
        ".py .pyi",
        ("format", "--no-cache", "--force-exclude", "--stdin-filename", "{}"),
        ("ruff.toml", ".ruff.toml", "pyproject.toml:[tool.ruff"),
    ),
    Formatter(
        "black", ".py .pyi", ("-q", "--stdin-filename", "{}", "-"), ("pyproject.toml:[tool.black",)
    ),
    Formatter("biome", _SCRIPTS, ("format", "--stdin-file-path", "{}"), ("biome.json*",), False),
    Formatter(
        "prettier",
        f"{_SCRIPTS} .scss .less .html .vue .md .yaml .yml",
        ("--stdin-filepath", "{}"),
        (".prettierrc*", "prettier.config.*", 'package.json:"prettier"'),
        False,
    ),
    Formatter("gofmt", ".go", ()),
    Formatter("rustfmt", ".rs", ()),
    Formatter(
        "clang-format",
        ".c .h .cc .cpp .hpp .cxx",
        ("--assume-filename={}",),
        (".clang-format",),
        False,
    ),
)


def command_for(path: Path, root: Path) -> list[str]:
    """Returns the formatter that the project configures, else installs, else one on PATH."""
    inside = [folder for folder in path.parents if folder.is_relative_to(root)]
    folders = list(dict.fromkeys([*inside, *folders_to_repo_root(root)]))
    fitting = [each for each in FORMATTERS if path.suffix.lower() in each.suffixes.split()]
    chosen = [each for each in fitting if any(_has(folders, mark) for mark in each.settings)]
    # Ruff's settings beside Black's are for linting.
    chosen.sort(key=lambda each: each.program != "black")
    bins = (".venv/bin", "venv/bin", "node_modules/.bin")
    own = os.pathsep.join(str(folder / name) for folder in folders for name in bins)
    in_project = [(each, own) for each in chosen or fitting]
    on_path = [(each, None) for each in chosen or fitting if chosen or each.anywhere]
    for formatter, search_path in (*in_project, *on_path):
        if program := shutil.which(formatter.program, path=search_path):
            arguments = [each.replace("{}", str(path)) for each in formatter.arguments]
            return [program, *arguments, *(_edition(folders) if path.suffix == ".rs" else ())]
    if chosen:
        raise ToolError(f"{chosen[0].program} is not installed")
    return []


async def format_file(path: Path, workspace: Workspace) -> None:
    """Raises ToolError with the reason why it was left as it is."""
    old, shell = read_bytes(path), workspace.shell
    if not old or not (command := await asyncio.to_thread(command_for, path, workspace.root)):
        return
    name = os.path.basename(command[0])
    process = await shell.spawn(command, read_only=True, stderr=subprocess.PIPE)
    try:
        new, said = await asyncio.wait_for(process.communicate(old), TIMEOUT_SECONDS)
    except TimeoutError:
        raise ToolError(f"{name} was stopped after {TIMEOUT_SECONDS} s") from None
    finally:
        await shell.end(process)
    if process.returncode:
        raise ToolError(f"{name} says: {one_line(strip_terminal_codes(said), 200)}")
    if new.strip() and new != old and read_bytes(path) == old:
        write_bytes(path, new)


def _has(folders: Sequence[Path], mark: str) -> bool:
    pattern, _, words = mark.partition(":")
    return any(words in _text(path) for folder in folders for path in folder.glob(pattern))


def _edition(folders: Sequence[Path]) -> list[str]:
    """Returns the edition flag that Cargo would pass, since rustfmt alone assumes 2015."""
    manifests = "\n".join(_text(folder / "Cargo.toml") for folder in folders)
    found = re.search(r'(?m)^\s*edition\s*=\s*"(\d{4})"', manifests)
    return ["--edition", found[1] if found else "2021"]


def _text(path: Path) -> str:
    return (readable_bytes(path) or b"").decode("utf-8", "replace")
