"""What one command may see and change, whichever sandbox enforces it."""

import glob
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from kthulu.config.rules import PathRules
from kthulu.protocol.errors import ToolError
from kthulu.runtime.folders import entries
from kthulu.workspace import git
from kthulu.workspace.generated import SKIPPED_FOLDERS, holds_packages

MAX_COVERED_PATHS = 1000
LARGE_FOLDER = 200
_BUILD_FOLDERS = """
    build _build dist out target bin obj vendor deps Pods generated gen coverage htmlcov tmp .cache
    .next .nuxt .svelte-kit .turbo .gradle .terraform
""".split()  # noqa: SIM905


class Layout(Struct, frozen=True):
    """Whatever is not listed is read-only. Where paths nest, the deepest decides."""

    folder: Path
    temporary: Path
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    network: bool = False
    ports: tuple[int, ...] = ()
    """The ports that may be reached, where the sandbox has no network of its own."""
    tls: bool = False
    """The user has allowed some host, so the system's certificate services are needed."""
    text: str = ""
    """The command itself, which tells Landlock what else has to be checked."""

    def holding_hidden(self) -> list[Path]:
        """Return the writable folders that have a hidden path inside."""
        return [
            folder
            for folder in self.writable
            if any(path.is_relative_to(folder) and os.path.exists(path) for path in self.hidden)
        ]


def covered(rules: PathRules, roots: tuple[Path, ...], *, whole: bool) -> list[Path]:
    """Return the paths that the rules cover now. Without `whole`, folders are given by file.

    That is because git would take the files of an emptied folder for deleted. A large folder is
    given whole, unless it is plainly not private.
    """
    if not rules:
        return []
    found = [Path(p).resolve() for each in rules.globs() for p in glob.iglob(each)]
    found = [p for p in found if not any(p.is_relative_to(r) or r.is_relative_to(p) for r in roots)]
    waiting = list(tops := set(map(str, roots)))
    while waiting:
        for entry in entries(waiting.pop()):
            folder = entry.is_dir(follow_symlinks=False)
            if entry.path in tops:  # it has a walk of its own
                continue
            if not rules.covering(entry.path, folder=folder):
                waiting += [entry.path] if folder and entry.name not in SKIPPED_FOLDERS else []
            elif folder and not whole:
                files = list(islice(_files(entry.path), LARGE_FOLDER + 1))
                if len(files) <= LARGE_FOLDER:
                    found += files
                elif _may_be_private(Path(entry.path)):
                    found.append(Path(entry.path))
            elif os.path.exists(entry.path):
                found.append(Path(entry.path).resolve())
    if len(found) > MAX_COVERED_PATHS:
        raise ToolError(
            f"Deny rules cover over {MAX_COVERED_PATHS:,} files, more than the sandbox can hold. "
            "The user can name their folders instead."
        )
    return [path for path in found if not any(root.is_relative_to(path) for root in roots)]


def _may_be_private(folder: Path) -> bool:
    """Rules name `build/` or `vendor/` to save tokens, and the build still has to run.

    What git tracks is in its history, where a script could read it anyway.
    """
    is_cache = os.path.exists(folder / "CACHEDIR.TAG") or holds_packages(folder)
    if is_cache or folder.name in SKIPPED_FOLDERS or folder.name in _BUILD_FOLDERS:
        return False
    tracked = git.rows_if_any(folder, "ls-files", "-z")
    return all(name.startswith((".", "README")) for name in tracked)


def _files(folder: str) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (path for name in names if not (path := Path(parent, name)).is_symlink())
