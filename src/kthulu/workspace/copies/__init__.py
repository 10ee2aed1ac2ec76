"""A throwaway copy of a project, in which code runs without touching the user's folder.

It lives in KTHULU_HOME, which no other sandbox can read. Each original path is recreated in full
under its `files` folder, so `../lib` means in the copy what it means in the original.
"""

import asyncio
import hashlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from types import MappingProxyType

from kthulu.config import secret
from kthulu.config.home import home, private_folder
from kthulu.config.project import repo_root
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import size
from kthulu.runtime import locks, processes
from kthulu.runtime.children import Watchdog
from kthulu.runtime.folders import remove_tree
from kthulu.workspace.copies.builder import Builder
from kthulu.workspace.copies.files import open_inside, write_inside
from kthulu.workspace.copies.guard import CopyGuard
from kthulu.workspace.copies.plan import CopyError, Plan
from kthulu.workspace.copies.relocation import Relocation
from kthulu.workspace.guard import repository_of
from kthulu.workspace.listing import files_under
from kthulu.workspace.secrets.variables import harmless_variables
from kthulu.workspace.text import is_binary
from kthulu.workspace.workspace import Workspace

__all__ = ["Copy", "CopyError", "open_copy"]

MAX_HASHED_BYTES = 16 << 20
STALE_SECONDS = 600


@asynccontextmanager
async def open_copy(
    workspace: Workspace, files: Mapping[Path, bytes | None] = MappingProxyType({})
) -> AsyncIterator["Copy"]:
    """Copy the project, with `files` in place of its own, and remove the copy afterwards.

    `files` has absolute paths of the original, and None for a file that is to be absent.
    Raises CopyError where no copy can be made.
    """
    mark = os.urandom(4).hex()
    folder = home().resolve() / "copies" / mark
    async with AsyncExitStack() as stack:
        try:
            stack.callback(Watchdog(mark, processes.GRACE_SECONDS, folder).close)
            stack.callback(os.close, locks.wait_for(private_folder(folder) / "lock"))
            stack.push_async_callback(asyncio.to_thread, remove_tree, folder)
            copy = Copy(workspace, folder)
            await copy.build(files)
        except CopyError:
            raise
        except (OSError, KthuluError) as error:
            raise CopyError(f"copying the project failed ({error})") from None
        stack.push_async_callback(copy.workspace.close)
        yield copy


class Copy:
    workspace: Workspace
    """Its commands and file tools work in the copy, under the original's rules."""

    def __init__(self, original: Workspace, folder: Path) -> None:
        self._original, self._folder, self._mirror = original, folder, folder / "files"
        tops = dict.fromkeys(map(repository_of, original.guard.roots))
        self._tops = [top for top in tops if tops.keys().isdisjoint(top.parents)]
        moves = {top: self.path_of(top) for top in self._tops}
        # KTHULU_HOME, and so the copy itself, may lie inside the project.
        self._relocation = Relocation({home().resolve(): home().resolve()} | moves)
        self._borrowed: list[Path] = []
        self._ignored: set[str] = set()
        self._baseline: dict[str, object] = {}

    def path_of(self, original: Path) -> Path:
        """Return the place in the copy of one of the original's absolute paths."""
        return Path(f"{self._mirror}{os.path.normpath(original)}")

    def as_original(self, text: str) -> str:
        """Return a command's output with the copy's paths changed to the original's."""
        return text.replace(f"{self._mirror}/", "/")

    def read(self, original: Path) -> bytes | None:
        """Return a file's content in the copy, or None if there is no regular file."""
        with suppress(OSError), open_inside(self._mirror, self.path_of(original)) as file:
            return file.read()
        return None

    def write(self, files: Mapping[Path, bytes | None]) -> None:
        """Replace files in the copy, given by their original paths. None removes one."""
        for original, data in sorted(files.items(), key=lambda item: item[1] is not None):
            path = self.path_of(original)
            if not any(self.path_of(top) in path.parents for top in self._tops):
                raise CopyError(f"{original} is outside the project")
            try:
                self._expand_links(path)
                write_inside(self._mirror, path, data)
            except OSError as error:
                raise CopyError(f"{original} cannot be written in the copy ({error})") from None
            if data is None:
                self._remove_empty_folders(path)

    def changes(self) -> dict[Path, bytes | None]:
        """Return the files that differ from when the copy was opened, by their original paths.

        Ignored files, installed packages, files that may not be read and links are left out.
        """
        changes: dict[Path, bytes | None] = {}
        guard, prefix = self.workspace.guard, os.fsencode(f"{self._mirror}/")
        listed = (f"{root}/{name}" for root in guard.roots for name in files_under(root, guard))
        for name in sorted({*self._baseline, *map(self.as_original, listed)} - self._ignored):
            if self._fingerprint(name) == self._baseline.get(name):
                continue
            original, path = Path(name), self.path_of(Path(name))
            is_borrowed = any(map(original.is_relative_to, self._borrowed))
            if guard.may_read(path) and not (is_borrowed or os.path.islink(path)):
                data = self.read(original)
                if data and not is_binary(data):
                    data = data.replace(prefix, b"/")
                changes[original] = data
        return changes

    async def build(self, files: Mapping[Path, bytes | None]) -> None:
        """Fill the copy in a thread. Only `open_copy` calls this."""
        builder = Builder(self._mirror, self._tops, self._relocation)
        building = asyncio.ensure_future(asyncio.to_thread(self._build, builder, files))
        try:
            await asyncio.shield(building)
        except asyncio.CancelledError:
            builder.cancelled.set()
            await asyncio.gather(building, return_exceptions=True)  # or it would outrun the removal
            raise

    def _build(self, builder: Builder, files: Mapping[Path, bytes | None]) -> None:
        _remove_stale(self._folder.parent)
        guard, confined = self._original.guard, self._original.shell.confined
        plan = Plan(self._tops, guard.roots, (home().resolve(), *guard.secrets()), link=confined)
        if plan.bytes > shutil.disk_usage(self._folder).free // 2:
            raise CopyError(f"there is too little disk space for a copy of {size(plan.bytes)}")
        builder.build(plan, guard.withholds)
        self._borrowed, self._ignored = sorted(map(Path, plan.borrowed)), set(plan.ignored)
        for top in map(self.path_of, self._tops):
            if repo_root(top) != top:  # a repository around KTHULU_HOME is not the copy's
                (top / ".git").mkdir()
        self.workspace = self._new_workspace(builder.git_objects)
        self.write(files)
        self._baseline = {n: builder.digests.get(n) or self._fingerprint(n) for n in plan.sources}
        self._baseline |= {str(path): self._fingerprint(str(path)) for path in files}

    def _new_workspace(self, git_objects: list[Path]) -> Workspace:
        original, relocation = self._original, self._relocation
        python = private_folder(self._folder / "python")
        shutil.copy(Path(__file__).with_name("sitecustomize.py"), python)
        (python / "folders").write_bytes(b"\0".join(map(bytes, (self._mirror, *self._tops))))
        support = (self._mirror, python, *git_objects)
        guard = CopyGuard(
            original.guard, self._mirror, self._tops, relocation, self._borrowed, support
        )
        guard.state = self._folder / "state"
        workspace = original.derive(guard)
        workspace.parent = original.parent
        shell, inherited = workspace.shell, secret.inherited()
        if shell.confined:
            inherited = harmless_variables(inherited, guard.sandbox.variables)
        for name, value in (inherited | shell.variables).items():
            if name == "PYTHONPATH" or relocation.text(value) != value:
                shell.variables[name] = relocation.text(value)
        search_path = filter(None, (str(python), shell.variables.get("PYTHONPATH")))
        shell.variables["PYTHONPATH"] = os.pathsep.join(search_path)
        shell.variables["GIT_CEILING_DIRECTORIES"] = str(self._mirror)
        shell.variables["UV_NO_SYNC"] = "1"  # or `uv run` would rebuild the project, offline
        shell.mark = self._folder.name + shell.mark  # so that the copy's watchdog ends them first
        shell.rewrite = lambda command: relocation.text(original.shell.rewrite(command))
        return workspace

    def _fingerprint(self, original: str) -> object:
        """Return a value that changes with the file's content, or None for no regular file."""
        try:
            with open_inside(self._mirror, self.path_of(Path(original))) as file:
                status = os.fstat(file.fileno())
                if status.st_size > MAX_HASHED_BYTES:
                    return status.st_size, status.st_mtime_ns
                return hashlib.sha256(file.read()).digest()
        except FileNotFoundError:
            return None
        except OSError:  # unreadable is not deleted
            return self._baseline.get(original)

    def _expand_links(self, path: Path) -> None:
        """Turn each borrowed folder above a file into a folder of links, so that it can change."""
        for folder in reversed(path.parents):
            original = Path(self.as_original(str(folder)))
            is_borrowed = any(map(original.is_relative_to, self._borrowed))
            if is_borrowed and folder.is_symlink() and folder.readlink() == original:
                if folder.parent.resolve() != folder.parent:
                    return
                folder.unlink()
                folder.mkdir()
                for each in original.iterdir():
                    (folder / each.name).symlink_to(each)

    def _remove_empty_folders(self, removed: Path) -> None:
        """Remove them as git does, since Python would import an empty one as a package."""
        for folder in removed.parents:
            is_direct = folder.resolve() == folder and folder.is_dir()
            if not is_direct or folder in self.workspace.guard.roots or any(folder.iterdir()):
                return
            write_inside(self._mirror, folder, None)


def _remove_stale(copies: Path) -> None:
    """Remove the copies that a power cut left behind."""
    for folder in copies.iterdir():
        with suppress(OSError):
            is_old = time.time() - folder.stat().st_mtime > STALE_SECONDS
            if is_old and not locks.is_held(folder / "lock"):
                remove_tree(folder)
