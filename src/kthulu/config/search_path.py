"""Finds the folders that hold skills, commands, agents and rules."""

import os
from itertools import islice
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import home
from kthulu.config.project import folders_to_repo_root

MAX_FILES, MAX_FOLDERS = 1000, 1000
CONFIG_FOLDERS = (".kthulu", ".claude", ".agents")


class SearchFolder(Struct, frozen=True):
    path: Path
    repository: Path | None = None
    """This is the root of the repository that supplies the folder, or None for the user's."""

    def holds(self, path: Path) -> bool:
        """Tell whether a path stays inside the repository; the user's own links may go anywhere."""
        top = self.repository
        return top is None or Path(os.path.realpath(path)).is_relative_to(top)


def claude_home() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def search_folders(folder: Path, kind: str) -> list[SearchFolder]:
    """List the existing folders named `kind`, the project's nearest first, then the user's."""
    chain = folders_to_repo_root(folder)
    own = [SearchFolder(each / kind) for each in (home(), claude_home(), Path.home() / ".agents")]
    shared = [SearchFolder(f / name / kind, chain[-1]) for f in chain for name in CONFIG_FOLDERS]
    found: dict[str, SearchFolder] = {}
    for place in (*own, *shared):  # the project may be the home folder
        if os.path.isdir(place.path):
            found.setdefault(os.path.realpath(place.path), place)
    return sorted(found.values(), key=lambda place: place.repository is None)


def markdown_files(place: SearchFolder) -> list[Path]:
    """List Markdown files at any depth; check `place.holds` before reading one."""
    found: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in islice(os.walk(place.path, followlinks=True), MAX_FOLDERS):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(each for each in folders if each[0] != "." and each != "node_modules")
        found += (Path(parent, n) for n in sorted(names) if n[0] != "." and n[-3:].lower() == ".md")
    return found[:MAX_FILES]
