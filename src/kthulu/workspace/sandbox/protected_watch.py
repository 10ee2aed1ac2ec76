"""Puts back the protected files that a sandbox could not keep commands from changing."""

import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import private_folder
from kthulu.workspace.protected import IN_GIT, git_folders, protected_in

# What `git init`, `clone`, `remote add` and `config user.…` write. None of it names a program.
_PLAIN_CONFIG = (
    r"\s*([#;].*|\[(core|user|init|extensions|remote|branch|submodule)\b[^]]*\]"
    r"|(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    r"|symlinks|autocrlf|name|email|defaultbranch|objectformat|refstorage|fetch|remote|merge"
    r"|active|tagopt|promisor|partialclonefilter|url(?!.*::))\s*=.*)?"
)
Snapshot = dict[str, tuple[int, bytes]]


class RestoredFile(Struct, frozen=True):
    path: Path
    aside: Path | None
    """The command's version is kept here. It is None if the command deleted the file."""

    def __str__(self) -> str:
        where = f" (the changed one is in {self.aside.parent})" if self.aside else ""
        return f"{self.path}{where}"


class ProtectedWatch:
    """A mount cannot cover a file that is not there yet, and Landlock cannot take back part of a
    folder that it grants. What is displaced is kept, since it may have been the user's own edit."""

    def __init__(self, roots: Iterable[Path], aside: Path, mounted: Collection[Path]) -> None:
        self.roots, self._aside = tuple(roots), aside
        self.created: set[Path] = set()
        """These paths belong to the repositories and worktrees that commands have made."""
        self._before = {path: _snapshot(path) for path in self._paths()}
        # A change to a mounted file is the user's, unless its folder was swapped for another.
        self._mounted = {path: _identity(path.parent) for path in mounted}

    def restore(self) -> list[RestoredFile]:
        """Restore the protected files that have changed, and return them."""
        for path in self._paths():
            if path not in self._before:
                self.created.add(path)
                self._before[path] = {} if self._leads_out(path) else _as_git_makes_it(path)
        done = []
        for path, before in sorted(self._before.items()):
            with suppress(OSError):
                # This process is not confined, so it must not follow a link that a command made.
                if link := next((p for p in reversed(path.parents) if p.is_symlink()), None):
                    if self._before.get(link):  # the user's own, which has just been put back
                        del self._before[path]
                        continue
                    done.append(self._set_aside(link))
                if self._changed(path, before):
                    done.append(self._set_aside(path))
                    _put(path, before)
        return done

    def accept(self, path: Path) -> None:
        self._before[path] = _snapshot(path)

    def _leads_out(self, path: Path) -> bool:
        """Return whether it is a `.git` that would open a folder elsewhere to the next session."""
        gits = git_folders(path.parent) if path.name == ".git" else []
        return not all(any(map(git.is_relative_to, self.roots)) for git in gits)

    def _changed(self, path: Path, before: Snapshot) -> bool:
        if path in self._mounted and self._mounted[path] == _identity(path.parent):
            return False
        if ".git" in path.parts and not path.parent.exists():  # the whole repository is gone
            return False
        now = _snapshot(path)
        return now != before and (bool(before) or not _is_empty_folder(path))

    def _set_aside(self, path: Path) -> RestoredFile:
        if not os.path.lexists(path):
            return RestoredFile(path, None)
        kept = self._aside / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        shutil.move(path, private_folder(kept) / path.name)
        return RestoredFile(path, kept / path.name)

    def _paths(self) -> list[Path]:
        found = [path for root in self.roots for path in protected_in(root)]
        parents = {each: os.path.realpath(each) for each in {path.parent for path in found}}
        real = (Path(parents[path.parent], path.name) for path in found)
        links = (path for path in found if os.path.islink(path) and path.name != ".git")
        targets = (Path(os.path.realpath(path)) for path in links)
        inside = tuple(os.path.join(root, "") for root in self.roots)
        return [path for path in (*real, *targets) if f"{path}/".startswith(inside)]


def reinstate(put_back: RestoredFile) -> None:
    """Bring back the command's version of a file, once the user has approved it."""
    path = put_back.path
    if any(parent.is_symlink() for parent in path.parents):
        raise OSError(f"a folder above {path} has become a link")
    wanted = _snapshot(put_back.aside) if put_back.aside else {}
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    _put(path, wanted)


def _identity(folder: Path) -> int:
    return folder.stat().st_ino if os.path.exists(folder) else 0


def _as_git_makes_it(path: Path) -> Snapshot:
    """Return what git itself would have put there, in a repository that a command created."""
    now = _snapshot(path)
    in_git = ".git" in path.parts or os.path.exists(path.parent / "HEAD")
    if not in_git or path.name not in IN_GIT:
        return now
    if path.name == "hooks":
        return {name: each for name, each in now.items() if not name or name.endswith(".sample")}
    if path.name == "commondir":
        return now if path.parents[1].name == "worktrees" else {}
    if "" not in now or "modules" in path.parts:
        return now
    mode, data = now[""]
    lines = data.decode("latin-1").splitlines(keepends=True)
    kept = (n for n in lines if re.fullmatch(_PLAIN_CONFIG, n.rstrip(), re.IGNORECASE))
    return {"": (mode, "".join(kept).encode("latin-1"))}


def _snapshot(path: Path) -> Snapshot:
    found: Snapshot = {}
    waiting = [""]
    while waiting and len(found) < 10_000:
        name = waiting.pop()
        each = f"{path}/{name}" if name else str(path)
        with suppress(OSError):
            mode, data = os.lstat(each).st_mode, b""
            if stat.S_ISLNK(mode):
                data = os.fsencode(os.readlink(each))
            elif stat.S_ISDIR(mode):
                waiting += (os.path.join(name, child) for child in os.listdir(each))
            elif stat.S_ISREG(mode):
                with open(each, "rb", 0) as file:
                    data = file.readall()
            found[name] = (mode, data)
    return found


def _is_empty_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir() and not os.listdir(path)


def _put(path: Path, snapshot: Snapshot) -> None:
    for name, (mode, data) in sorted(snapshot.items()):
        each = path / name
        each.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(mode):
            each.symlink_to(os.fsdecode(data))
            continue
        each.mkdir() if stat.S_ISDIR(mode) else each.write_bytes(data)
        each.chmod(stat.S_IMODE(mode))
