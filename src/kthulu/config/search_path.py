"""Finds the folders that hold skills, commands, agents and rules."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.config.home import claude_home, home
from kthulu.config.project import folders_to_repo_root

MAX_FILES, MAX_FOLDERS = 1000, 1000
EDITOR_FOLDERS = (".cursor", ".github")
CONFIG_FOLDERS = (".kthulu", ".claude", ".agents", *EDITOR_FOLDERS)


class SearchFolder(Struct, frozen=True):
    path: Path
    repository: Path | None = None
    """This is the root of the repository that supplies the folder, or None for the user's."""
    plugin: str = ""
    """This is the name of the plugin that supplies it, in which case it may be a single file."""

    @property
    def source(self) -> str:
        return "project" if self.repository else "plugin" if self.plugin else "user"

    @property
    def group(self) -> str:
        """Return the name under which it gets a share of a listing. All plugins have one share."""
        return "plugins" if self.plugin else str(self.path)

    def qualified(self, name: str) -> str:
        return f"{self.plugin}:{name}" if self.plugin else name

    def holds(self, path: Path) -> bool:
        """Tell whether a path stays inside the repository; the user's own links may go anywhere."""
        top = self.repository
        return top is None or Path(os.path.realpath(path)).is_relative_to(top)


def search_folders(
    folder: Path, kind: str, plugins: Sequence[ClaudePlugin] = ()
) -> list[SearchFolder]:
    """List the folders for a `kind`: the project's nearest first, the user's, then plugins'."""
    chain = folders_to_repo_root(folder)
    own = [SearchFolder(each / kind) for each in (home(), claude_home(), Path.home() / ".agents")]
    shared = [SearchFolder(f / name / kind, chain[-1]) for f in chain for name in CONFIG_FOLDERS]
    found: dict[str, SearchFolder] = {}
    for place in (*own, *shared):  # the project may be the home folder
        if os.path.isdir(place.path):
            found.setdefault(os.path.realpath(place.path), place)
    added = (SearchFolder(path, None, each.name) for each in plugins for path in each.paths(kind))
    return [*sorted(found.values(), key=lambda place: place.repository is None), *added]


def markdown_files(place: SearchFolder, suffixes: tuple[str, ...] = (".md",)) -> list[Path]:
    """List Markdown files at any depth; check `place.holds` before reading one."""
    found = [place.path] if os.path.isfile(place.path) else []
    visited: set[str] = set()
    for parent, folders, names in islice(os.walk(place.path, followlinks=True), MAX_FOLDERS):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(each for each in folders if each[0] != "." and each != "node_modules")
        wanted = (name for name in names if name[0] != "." and name.lower().endswith(suffixes))
        found += (Path(parent, name) for name in sorted(wanted))
    return found[:MAX_FILES]
