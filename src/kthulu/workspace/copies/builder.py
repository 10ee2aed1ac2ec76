"""Creates the files of a copy, as its plan lists them."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kthulu.runtime.folders import entries
from kthulu.workspace.copies.files import copy_file
from kthulu.workspace.copies.packages import link_packages
from kthulu.workspace.copies.plan import CopyError, Plan
from kthulu.workspace.copies.relocation import Relocation
from kthulu.workspace.protected import git_folders

MAX_NEIGHBOURS = 500
_NOT_COPIED_FROM_GIT = {"objects", "modules", "worktrees", "lfs", "annex", "commondir", "gitdir"}


class Builder:
    def __init__(self, mirror: Path, tops: Sequence[Path], relocation: Relocation) -> None:
        """Each path of the original is recreated under `mirror`, as if that were `/`."""
        self.cancelled = threading.Event()
        self.git_objects: list[Path] = []
        """The original's object stores, which git reads from the copy."""
        self.digests: dict[str, bytes] = {}
        """The SHA-256 of each small source file, taken on the way so that it is read only once."""
        self._mirror, self._tops, self._relocation = mirror, tops, relocation

    def build(self, plan: Plan, withheld: Callable[[str], bool]) -> None:
        relocation = self._relocation

        def packages(source: str, target: str) -> None:
            link_packages(Path(source), Path(target), relocation, withheld)

        self._each(plan.folders, lambda _, target: os.makedirs(target, exist_ok=True))
        self._each(plan.sources, self._copy_source)
        # A database's address in `.env`, or a build folder's paths, must lead into the copy.
        self._each(plan.ignored, lambda source, target: copy_file(source, target, relocation.data))
        self._each(plan.symlinks, self._copy_symlink)
        self._each(plan.linked, os.symlink)
        self._each(plan.packages, packages)
        self._each(plan.repositories, self._copy_repository)
        self._each(self._neighbours(), os.symlink)

    def _each(self, sources: Iterable[str], create: Callable[[str, str], object]) -> None:
        for source in sources:
            if self.cancelled.is_set():
                raise CopyError("copying was cancelled")
            # The user may delete a file meanwhile, and a container may have left one to root.
            with suppress(FileNotFoundError, PermissionError):
                create(source, f"{self._mirror}{source}")

    def _copy_source(self, source: str, target: str) -> None:
        def record(data: bytes) -> bytes:
            self.digests[source] = hashlib.sha256(data).digest()
            return data

        copy_file(source, target, record)

    def _copy_symlink(self, source: str, target: str) -> None:
        written, real = os.readlink(source), Path(os.path.realpath(source))
        lexical = Path(os.path.normpath(os.path.join(os.path.dirname(source), written)))
        # It may leave the project and come back through another link.
        returns = self._in_project(real) and not self._in_project(lexical)
        os.symlink(self._relocation.text(str(real) if returns else written), target)

    def _in_project(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._tops))

    def _copy_repository(self, source: str, target: str) -> None:
        """Give the copy refs and an index of its own, and let it read the original's objects."""
        if not (folders := git_folders(Path(source))):
            return
        git, objects = Path(target, ".git"), folders[-1] / "objects"
        for folder in folders:  # a linked worktree's own files come before the shared ones
            self._copy_git_files(folder, git)
        (git / "objects/info").mkdir(parents=True)
        (git / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        with (git / "config").open("a") as config:  # a submodule's names its original folder
            config.write("\n[core]\n\tbare = false\n\tworktree = ..\n\tfsmonitor = false\n")
        self.git_objects.append(objects)

    def _copy_git_files(self, source: Path, target: Path) -> None:
        for parent, folders, files in os.walk(source):
            skipped = _NOT_COPIED_FROM_GIT if parent == str(source) else ()
            folders[:] = [name for name in folders if name not in skipped]
            (copy := target / os.path.relpath(parent, source)).mkdir(exist_ok=True)
            for name in files:
                if name not in skipped and not name.endswith(".lock"):
                    with suppress(FileNotFoundError, FileExistsError):
                        copy_file(os.path.join(parent, name), copy / name)

    def _neighbours(self) -> Iterable[str]:
        """List what lies beside and above the project, so that `../shared` is still found."""
        for parent in {parent for top in self._tops for parent in top.parents}:
            for entry in islice(entries(parent), MAX_NEIGHBOURS):
                if entry.name != ".git" and not os.path.lexists(f"{self._mirror}{entry.path}"):
                    yield entry.path
