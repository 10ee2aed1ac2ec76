"""Puts the project's virtual environment and `node_modules/.bin` first on a command's PATH.

A model or a stranger may have written what is in them, so they never stand in for a program that
ran without a question, or with all the user's access, because of its name.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from kthulu.runtime import programs
from kthulu.workspace import read_only
from kthulu.workspace.guard import Guard
from kthulu.workspace.shell_syntax import parse

_VIRTUAL_ENVIRONMENTS = (".venv", "venv", "env", ".env")
_JUDGED_BY_NAME = {*read_only.PROGRAMS, "rm", "rmdir", "mv", "cp", "ln", "mkdir", "touch", "tee"}
_PYTHON_TOOLS = r"(python|pip)[\d.]*|pytest"


def project_variables(
    command: str, guard: Guard, inherited: Mapping[str, str], *, outside: bool
) -> dict[str, str]:
    """Return the variables to change. `outside` says that the command leaves the sandbox."""
    line = parse(command)
    names = {part.texts[0] for part in line.parts if part.words and "/" not in part.texts[0]}
    last = Path(os.path.realpath(read_only.working_folders(line, guard.root)[-1]))
    starts = (each for start in (last, guard.root) for each in (start, *start.parents))
    folders = [each for each in dict.fromkeys(starts) if _in_project(each, guard)]
    active = Path(inherited.get("VIRTUAL_ENV") or "/")
    wanted = [active] if _in_project(active, guard) else []
    wanted += (folder / name for folder in folders for name in _VIRTUAL_ENVIRONMENTS)
    venv = next(filter(_is_usable, wanted), None)
    bins = [*([venv / "bin"] if venv else ()), *(f / "node_modules/.bin" for f in folders)]
    bins = [each for each in bins if os.path.isdir(each) and os.pathsep not in str(each)]
    bins = [each for each in bins if not _holds(each, names & _JUDGED_BY_NAME)]
    if outside:  # only where the line runs the project's code in any case
        own = {n for n in names if re.fullmatch(_PYTHON_TOOLS, n) or not programs.program(n)}
        bins = [each for each in bins if _holds(each, own) or own & {"pip", "pip3"}]
    found = {"PATH": os.pathsep.join([*map(str, bins), inherited.get("PATH", os.defpath)])}
    if venv and venv / "bin" in bins:
        found["VIRTUAL_ENV"] = str(venv)
        if names & {"pip", "pip3"} and not _holds(venv / "bin", {"pip"}):  # as uv makes them
            found["PIP_PYTHON"] = str(venv / "bin/python")
    return found if bins else {}


def _in_project(path: Path, guard: Guard) -> bool:
    return any(map(path.is_relative_to, guard.readable_roots))


def _is_usable(venv: Path) -> bool:
    return os.path.isfile(venv / "pyvenv.cfg") and os.path.exists(venv / "bin/python")


def _holds(folder: Path, names: set[str]) -> bool:
    return any(os.path.lexists(folder / name) for name in names)
