"""Finding the programs that Kthulu itself runs, outside any sandbox."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

_SYSTEM = ("/usr/bin", "/bin")
"""These are always trusted, or a project at / would rule them out."""
_writable: set[Path] = set()


def distrust(folders: Iterable[Path]) -> None:
    """Record folders where a model can write, and so could plant a `git` that is on PATH."""
    _writable.update(folders)


def program(name: str) -> str | None:
    """Return the first program of that name on PATH that no model could have written."""
    for entry in os.get_exec_path():
        found = os.path.isabs(entry) and shutil.which(name, path=entry)
        if found and (entry in _SYSTEM or not (_is_writable(entry) or _is_writable(found))):
            return found
    return None


def search_path() -> str:
    """Return PATH without the folders that a model can write to."""
    entries = filter(os.path.isabs, os.get_exec_path())
    return os.pathsep.join(each for each in entries if each in _SYSTEM or not _is_writable(each))


def _is_writable(path: str) -> bool:
    return any(Path(path).resolve().is_relative_to(each) for each in _writable)


def script(path: Path) -> list[str]:
    """Return the command that runs one of our files with the standard library alone."""
    return [os.path.realpath(sys.executable), "-I", "-S", str(path)]
