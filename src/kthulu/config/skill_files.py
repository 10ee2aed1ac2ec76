"""Finds skill and command files, and what a repository's own ones need trust for."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import glob
from itertools import islice
from pathlib import Path

from msgspec import Struct

from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.config.front_matter import Document
from kthulu.config.rules import parse_rule
from kthulu.config.search_path import (
    MAX_FILES,
    MAX_FOLDERS,
    SearchFolder,
    markdown_files,
    search_folders,
)
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

CLAIMS = "skills"
"""Skills are listed under this name among a repository's claims."""
MAX_DEPTH = 3
_READING = ("read", "grep", "glob", "ls")
COMMAND = r"^[ \t]*```![ \t]*\n(?P<script>.*?)\n[ \t]*```|(?<![^\s(\[:=*])!`(?P<line>[^`\n]+)`"
"""This pattern matches a shell command in a skill's body, and needs the flags `(?ms)`."""


class SkillFile(Struct, frozen=True):
    place: SearchFolder
    path: Path
    name: str
    """The name comes from the file's path."""
    is_command: bool = False

    @property
    def has_folder(self) -> bool:
        return self.path.name.lower() == "skill.md"


def find_all(folder: Path, plugins: Sequence[ClaudePlugin] = ()) -> list[SkillFile]:
    """List the files by precedence: the nearest first, and a skill before a command."""
    kinds = ("skills", "commands")
    both = [(place, kind) for kind in kinds for place in search_folders(folder, kind, plugins)]
    both.sort(key=lambda pair: _precedence(pair[0]))
    files: dict[str, SkillFile] = {}
    for place, kind in both:
        if is_command := kind == "commands":
            paths = markdown_files(place)
        elif place.plugin and os.path.isfile(own := place.path / "SKILL.md"):
            paths = [own]
        else:
            paths = list(islice(_skills(place.path, MAX_DEPTH), MAX_FILES))
        for path in paths or ([place.path] if os.path.isfile(place.path) else []):
            parts = (*path.relative_to(place.path).parts[:-1], path.stem)
            name = path.parent.name if path.name.lower() == "skill.md" else ":".join(parts)
            if path.name.lower() != "readme.md":
                files.setdefault(os.path.realpath(path), SkillFile(place, path, name, is_command))
    return list(files.values())


def _precedence(place: SearchFolder) -> int:
    return -len(place.path.parts) if place.repository else bool(place.plugin)


def claims(folder: Path) -> dict[str, Json]:
    """Collect what the repository's skills need trust for, by kind and then by file."""
    kinds: dict[str, Json] = {}
    for file in find_all(folder):
        if file.place.repository:
            with suppress(UsageError):  # it is skipped, and reported then
                for kind, value in claim(file, Document(file.path)).items():
                    kinds.setdefault(kind, {})[key(file)] = value
    return {CLAIMS: kinds} if kinds else {}


def claim(file: SkillFile, document: Document) -> Json:
    """Return what one skill needs trust for, which excludes read-only tools and model tiers."""
    allowed, model = approved_rules(document), document.text("model")
    rules = [each for each in allowed if parse_rule(each).tool not in _READING]
    commands = re.finditer(f"(?ms){COMMAND}", document.body if rules else "")
    claimed = {
        "allowed-tools": rules,
        "approval of commands": [each["script"] or each["line"] for each in commands],
        "model": "" if tier(model) else model,
        "links": "" if file.place.holds(file.path) else _text(os.path.realpath(file.path)),
    }
    return {kind: value for kind, value in claimed.items() if value}


def approved_rules(document: Document) -> tuple[str, ...]:
    """Read `allowed-tools`. Another agent's `group/tool` is no rule here, and approves nothing."""

    def as_rule(written: str) -> tuple[str, ...]:
        return () if re.match(r"[^(]*/", written) else (written,)

    return document.rules("allowed-tools", translate=as_rule) or ()


def key(file: SkillFile) -> str:
    top = file.place.repository
    return _text(str(file.path.relative_to(top) if top else file.path))


def tier(model: str) -> str:
    """Return the tier that a Claude model name stands for, `inherit`, or an empty string."""
    found = re.fullmatch(r"(?:claude-[\d.-]*)?(haiku|sonnet|opus|inherit)(?:\W.*)?", model.lower())
    return found[1] if found else ""


def _text(name: str) -> str:
    return name.encode(errors="replace").decode()


def _skills(folder: Path, depth: int) -> Iterator[Path]:
    """Find skills in nested folders, and single-file skills at the top level."""
    names = sorted(glob("*", root_dir=folder))
    if depth < MAX_DEPTH and (own := [name for name in names if name.lower() == "skill.md"]):
        yield folder / own[0]
        return
    for path in (folder / name for name in names[:MAX_FOLDERS]):
        if depth == MAX_DEPTH and path.suffix.lower() == ".md":
            yield path
        elif depth and (depth == MAX_DEPTH or not os.path.islink(path)):
            yield from _skills(path, depth - 1)
