"""Reads from a command's text which paths it names, and which it writes."""

import glob
import os
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kthulu.workspace import git, read_only
from kthulu.workspace.changes.ignored import CACHES
from kthulu.workspace.changes.objects import VCS_FOLDERS
from kthulu.workspace.guard import Guard
from kthulu.workspace.shell_syntax import parse

MAX_WORDS = 100
MAX_MATCHES = 200
_PIECE = r"""'([^']*)'|"([^"]*)"|\\(.)|([^\s'"\\;&|<>()=`,]+)"""
_CHANGING = {"rm", "rmdir", "unlink", "mv", "mkdir", "touch", "tee", "truncate", "chmod"}
_WAITING = {"sleep", "test", ":"}
_PLAIN_OPTIONS = r"--|-[aefipqrvER]+"
"""These options do not make `cp`, `mv`, `sed` and their kin write anywhere else."""
_OUTPUT = r"(?i)\.(?:log|out|tmp)$|(?:out|output|log|results?)\.txt$"
_NEVER = {os.fsdecode(name) for name in VCS_FOLDERS | CACHES}


def named_paths(command: str, guard: Guard) -> list[Path]:
    found: dict[str, None] = {}
    folder, previous = str(guard.root), ""
    for match in islice(re.finditer(f"(?:{_PIECE})+", command), MAX_WORDS):
        word = "".join(map("".join, re.findall(_PIECE, match[0])))
        if not word or word.startswith("-") or len(word) > 1024 or "\n" in word:
            continue
        word = os.path.expanduser(word)
        path = os.path.join(folder, word)
        if previous == "cd":
            folder = path
        elif glob.has_magic(word) and not os.path.lexists(path) and not os.path.isabs(word):
            matches = read_only.expand_glob(word, Path(folder))[:MAX_MATCHES]
            found |= dict.fromkeys(os.path.join(folder, each) for each in matches)
        else:
            found[path] = None
        previous = word
    # `rm link` changes the link, and `echo > link` what it leads to.
    real = (
        Path(os.path.normpath(each))
        for path in found
        for each in {_unfollowed(path), os.path.realpath(path)}
    )
    return [p for p in dict.fromkeys(real) if guard.may_read(p) and _NEVER.isdisjoint(p.parts)]


class Writes(NamedTuple):
    """Describes what a command changes, as far as its text says."""

    paths: frozenset[str] = frozenset()
    exact: bool = False
    """It runs only programs whose effect is known, so it changes nothing outside `paths`."""
    instant: bool = False
    """It is exact and does not wait, so the user has no time to save one of `paths` meanwhile."""


def written_paths(command: str, guard: Guard) -> Writes:
    """Reads what a command plainly writes. Here a wrong guess could revert the user's edit."""
    line = parse(command)
    folders = read_only.working_folders(line, guard.root)
    words, exact = list(line.writes), line.sure and bool(line.parts)
    for at, part in enumerate(line.parts):
        name, *rest = part.texts or [""]
        operands = [word for word in part.words[1:] if not word.text.startswith("-")]
        options = [each for each in rest if each.startswith("-")]
        is_known = all(word.known for word in part.words) and read_only.has_safe_variables(part)
        if name in _CHANGING or (name == "sed" and any(each[:2] == "-i" for each in rest)):
            words += operands
        elif name in ("cp", "ln"):
            words += operands[-1:]
        else:
            is_known &= name in _WAITING or read_only.command_only_reads(part, folders, guard)
            options = []
        is_known &= name != "ln" and (name != "cd" or at == 0)  # either changes what a path means
        exact &= is_known and all(re.fullmatch(_PLAIN_OPTIONS, each) for each in options)
    exact &= all(word.known for word in line.writes)
    paths = frozenset(
        str(path) for word in words for path in read_only.named_paths(word, folders[-1:])
    )
    waits = any(part.texts[:1] == ["sleep"] for part in line.parts)
    return Writes(paths, exact, exact and not waits)


def edited_paths(command: str, guard: Guard) -> set[Path]:
    """Returns the project's files that a command plainly changes for their own sake.

    Beside another program, such as the tests, a new log or an ignored path is only a by-product.
    """
    writes, roots = written_paths(command, guard), tuple(f"{root}/" for root in guard.roots)
    paths = {Path(path) for path in writes.paths if path.startswith(roots)}
    if any(part.texts[:1] == ["sed"] for part in parse(command).parts):  # its script is no file
        paths = {path for path in paths if path.parent.is_dir()} or paths
    if writes.exact or not paths:
        return paths
    paths = {p for p in paths if p.exists() or not re.search(_OUTPUT, p.name)}
    paths = {p for p in paths if _NEVER.isdisjoint(guard.show(p).split("/"))}
    return {path for path in paths if not _is_ignored(path, guard.root)}


def _is_ignored(path: Path, root: Path) -> bool:
    """A path that does not exist yet may become a folder, which is all that `build/` matches."""
    names = [str(path), *[f"{path}/"] * (not path.exists())]
    return bool(git.answer(root, "check-ignore", "--", *names))


def only_unlinks(command: str) -> bool:
    """Returns whether a command only removes or renames files, and writes to none."""
    line = parse(command)
    programs = {part.texts[0] for part in line.parts if part.words}
    return bool(programs) and not line.writes and programs <= {"rm", "unlink", "mv", "cd"}


def _unfollowed(path: str) -> str:
    parent, name = os.path.split(path)
    return os.path.join(os.path.realpath(parent), name)
