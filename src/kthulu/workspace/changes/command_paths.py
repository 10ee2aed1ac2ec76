"""The paths that a command seems to name. A wrong guess costs one look at the disk."""

import glob
import os
import re
from itertools import islice
from pathlib import Path

from kthulu.workspace import looking
from kthulu.workspace.changes.ignored import CACHES
from kthulu.workspace.changes.objects import VCS_FOLDERS
from kthulu.workspace.commands import parse
from kthulu.workspace.guard import Guard

MAX_WORDS = 100
MAX_MATCHES = 200
_PIECE = r"""'([^']*)'|"([^"]*)"|\\(.)|([^\s'"\\;&|<>()=`,]+)"""
_CHANGING = {"rm", "rmdir", "unlink", "mv", "mkdir", "touch", "tee", "truncate", "chmod"}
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
            matches = looking.matches(word, Path(folder))[:MAX_MATCHES]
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


def written_paths(command: str, guard: Guard) -> set[str]:
    """The paths that its text says it changes. Here a wrong guess could revert the user's edit."""
    line = parse(command)
    words = list(line.writes)
    for part in filter(lambda part: part.words, line.parts):
        name, *rest = part.texts
        operands = [word for word in part.words[1:] if not word.text.startswith("-")]
        if name in _CHANGING or (name == "sed" and any(each[:2] == "-i" for each in rest)):
            words += operands
        elif name in ("cp", "ln"):
            words += operands[-1:]
    folder = looking.working_folders(line, guard.root)[-1:]
    return {str(path) for word in words for path in looking.named(word, folder)}


def only_unlinks(command: str) -> bool:
    """Whether it does nothing but remove or rename files, which leaves their content whole."""
    line = parse(command)
    programs = {part.texts[0] for part in line.parts if part.words}
    return bool(programs) and not line.writes and programs <= {"rm", "unlink", "mv", "cd"}


def _unfollowed(path: str) -> str:
    parent, name = os.path.split(path)
    return os.path.join(os.path.realpath(parent), name)
