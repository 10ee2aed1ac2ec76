"""Notes on disk: one Markdown file each and no index, so a hand edit leaves nothing to go stale."""

import hashlib
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kthulu.config.home import home, write_private
from kthulu.config.project import read_text, repo_root
from kthulu.features.memory import moves
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.text import well_formed
from kthulu.runtime.locks import holding

Scope = Literal["project", "user"]
SCOPES: tuple[Scope, ...] = ("project", "user")
MAX_CHARACTERS, MAX_NOTES = 20_000, 500


class MemoryNote(Struct, frozen=True):
    scope: Scope
    name: str
    path: Path
    text: str

    @property
    def label(self) -> str:
        return f"{self.scope}/{self.name}"


class MemoryStore:
    def __init__(self, project: Path) -> None:
        self._project, self._top = project, home() / "memory" / "v1"
        self.problems: dict[str, None] = {}

    def folder(self, scope: Scope) -> Path:
        return self._top / "user" if scope == "user" else self._project_folder

    def all(self) -> list[MemoryNote]:
        """Returns every note, the latest first."""
        if not os.path.isdir(self._top):
            return []
        found = [(each, scope) for scope in SCOPES for each in _files(self.folder(scope))]
        notes: dict[str, MemoryNote] = {}
        for (_, path), scope in sorted(found, key=lambda pair: (-pair[0][0], pair[0][1])):
            try:
                text = read_text(path).strip()
            except UsageError as error:
                if os.path.lexists(path):  # else another session has just forgotten it
                    self.problems[f"Skipped: {error}"] = None
                continue
            note = MemoryNote(scope, slug(path.stem), path, text)
            if text and notes.setdefault(note.label, note) is not note:
                other = notes[note.label].path.name
                self.problems[f"Skipped: {path} is named like {other}. Rename one."] = None
        return list(notes.values())

    def find(self, written: str, scope: Scope | None = None) -> MemoryNote | None:
        """Finds a note by `name` or `scope/name`, preferring the project's."""
        scope, name = split_label(written, scope)
        found = (n for n in self.all() if n.name == name and scope in (None, n.scope))
        return min(found, key=lambda note: note.scope, default=None)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Holds the lock between reading notes and a change that depends on them."""
        try:
            async with holding(self._top / ".lock", lambda: None):
                yield
        except OSError as error:
            raise ToolError(f"Cannot change {self._top}: {error.strerror}.") from None

    def add(self, scope: Scope, name: str, text: str) -> MemoryNote:
        """Adds a note, under a numbered name if a file has this one, even an unreadable file."""
        taken = [slug(path.stem) for _, path in _files(self.folder(scope))]
        if len(taken) >= MAX_NOTES:
            raise ToolError(f"There are {MAX_NOTES} {scope} notes, which is the most. Forget some.")
        names = (name, *(f"{name[:55].rstrip('-')}-{n}" for n in range(2, MAX_NOTES + 3)))
        free = next(each for each in names if each not in taken)
        return self.write(MemoryNote(scope, free, self.folder(scope) / f"{free}.md", ""), text)

    def write(self, note: MemoryNote, text: str) -> MemoryNote:
        # Through a link, for those who keep their notes elsewhere.
        write_private(Path(os.path.realpath(note.path)), f"{text}\n".encode())
        moves.record(self._project_folder, self._place)
        return MemoryNote(note.scope, note.name, note.path, text)

    @cached_property
    def _common(self) -> Path:
        """Git's common folder names the project, since all its worktrees share that."""
        from kthulu.workspace.protected import git_folders

        top = repo_root(self._project)
        return (git_folders(top) or [top / ".git"])[-1]

    @property
    def _place(self) -> Path:
        return self._common if os.path.isdir(self._common) else self._common.parent

    @cached_property
    def _project_folder(self) -> Path:
        common = self._common
        name = slug(common.parent.name if common.name == ".git" else common.name)
        key = f"{name[:40]}-{hashlib.sha256(os.fsencode(common)).hexdigest()[:12]}"
        moves.follow(folder := self._top / "projects" / key, self._place)
        return folder


def checked(text: str) -> str:
    text = well_formed(text).replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").strip()
    if not text:
        raise ToolError("The note is empty. Give the text to remember.")
    if len(text) > MAX_CHARACTERS:
        raise ToolError(f"A note holds at most {MAX_CHARACTERS:,} characters. Shorten or split it.")
    return text


def slug(words: str) -> str:
    """Returns a name that is safe as a file name and is never a path."""
    joined = "-".join(re.findall(r"[^\W_]+", words[:200].lower()))
    return joined[:60].rstrip("-") or "note"


def name_for(text: str) -> str:
    return slug(" ".join(text.split(maxsplit=4)[:4]))


def split_label(written: str, scope: Scope | None) -> tuple[Scope | None, str]:
    first, _, rest = written.strip().lower().removesuffix(".md").partition("/")
    for each in SCOPES:
        if first == each and rest:
            return each, slug(rest)
    return scope, slug(f"{first} {rest}")


def _files(folder: Path) -> list[tuple[int, Path]]:
    """Returns each non-empty note file with its modification time."""
    found = []
    for path in folder.glob("[!.]*.[mM][dD]"):
        with suppress(OSError):
            if (status := path.stat()).st_size:
                found.append((status.st_mtime_ns, path))
    return found
