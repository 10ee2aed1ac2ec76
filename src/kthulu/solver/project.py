"""The project, cut into pieces that are small enough for a small model to rewrite."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath

from msgspec import Struct

from kthulu.codeintel.symbols import CLASSES, FUNCTIONS, symbols
from kthulu.workspace.checks.testfiles import is_test

MAX_PARAGRAPH_LINES = 25
_SETTINGS = {".toml", ".ini", ".cfg", ".conf", ".yml", ".yaml", ".json", ".properties", ".env"}
_PROSE = {".md", ".rst", ".txt", ".log", ".lock", ".csv"}
_ASSIGNMENT = re.compile(
    r"\s*(?:export )?[\"']?([\w.@/-]+)[\"']?\s*[:=][ \t]*(?![|>][-+]?$)(?=[^\s{\[]|\[.*\])"
)
_SECTION = re.compile(r"\s*(?:\[++([^\]]+)\]|(?:- )?[\"']?([\w.-]+)[\"']?\s*:\s*+[{\[]?\s*$)")
_SHELL_FUNCTION = re.compile(
    r"^(?:function )?(\w+) ?\(\) ?\{\n(?:.*\n)*?\}[ \t]*(?:[#;<>\d].*)?$", re.MULTILINE
)
_COMMENT = re.compile(r"\s*(?:#(?!!|include|define|undef|if|else|endif|pragma)|//|;|/?\*)")


class Piece(Struct, frozen=True):
    path: str
    kind: str
    """function, class, setting or paragraph."""
    name: str
    parent: str
    start: int
    end: int
    """`start` and `end` are a slice of the file's lines."""
    text: str
    about: str = ""
    """The comment above it."""

    @property
    def flat(self) -> str:
        return textwrap.dedent(self.text)

    @property
    def is_import(self) -> bool:
        return self.text.startswith(("import ", "from "))

    @property
    def title(self) -> str:
        return ".".join(filter(None, (self.parent, self.name)))

    @property
    def label(self) -> str:
        first = self.text.strip().partition("\n")[0][:70]
        return " ".join(filter(None, (f"{self.path}:", self.parent and f"[{self.parent}]", first)))


class Project:
    def __init__(
        self,
        files: Sequence[str],
        read: Callable[[str], str | None],
        locked: Callable[[str], bool] = lambda path: False,
    ) -> None:
        """`read` gives None for what is not text, or may not be read."""
        self.files, self._read, self.locked = files, read, locked
        self._mentioning: dict[str, list[str]] = {}
        self._texts: dict[str, str | None] = {}
        self._pieces: dict[str, list[Piece]] = {}
        self.changed: dict[str, str | None] = {}
        """What each file held before `put`."""

    def text(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = self._read(path)
        return self._texts[path] or ""

    def put(self, path: str, text: str) -> None:
        """Changes a file in memory only."""
        self.text(path)
        self.changed.setdefault(path, self._texts[path])
        self._texts[path] = text
        if path not in self.files:
            self.files = [*self.files, path]
        self._pieces.pop(path, None)
        self._mentioning.clear()

    def variant(self, files: Mapping[str, str]) -> "Project":
        """Returns the project with other texts for these files."""
        return Project(self.files, lambda path: files.get(path) or self.text(path), self.locked)

    def is_stale(self, path: str) -> bool:
        return self.text(path) != (self._read(path) or "")

    def reload(self, paths: Iterable[str]) -> None:
        """Reads these files anew, and lists those that are new."""
        paths = [path for path in dict.fromkeys(paths) if path]
        for path in paths:
            self._texts.pop(path, None)
            self._pieces.pop(path, None)
        self._mentioning.clear()
        self.include(paths)

    def include(self, paths: Iterable[str]) -> None:
        """Lists the files that exist though they were left out, as when git ignores them."""
        self.files = [*self.files, *(p for p in paths if p not in self.files and self.text(p))]

    def pieces(self, path: str) -> list[Piece]:
        if path not in self._pieces:
            self._pieces[path] = list(pieces_of(path, self.text(path)))
        return self._pieces[path]

    def current(self, piece: Piece) -> Piece:
        """Returns the same piece, after changes elsewhere in its file."""
        same = (
            p for p in self.pieces(piece.path) if (p.name, p.parent) == (piece.name, piece.parent)
        )
        return min(same, key=lambda each: abs(each.start - piece.start), default=piece)

    def mentioning(self, name: str) -> list[str]:
        if name not in self._mentioning:
            word, paths = whole_word(name), (p for p in self.files if name in self.text(p))
            self._mentioning[name] = [path for path in paths if word.search(self.text(path))]
        return self._mentioning[name]

    def defining(self, name: str) -> list[Piece]:
        paths = [path for path in self.mentioning(name) if not is_prose(path)][:50]
        return [piece for path in paths for piece in self.pieces(path) if piece.name == name]

    @cached_property
    def sources(self) -> KeysView[str]:
        return dict.fromkeys(p for p in self.files if not is_test(p) and not is_prose(p)).keys()


def whole_word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")


def is_prose(path: str) -> bool:
    return PurePath(path).suffix in _PROSE and "requirements" not in path


def is_settings(path: str) -> bool:
    name = PurePath(path).name
    return PurePath(path).suffix in _SETTINGS or bool(re.fullmatch(r"\.env.*|\.\w+rc", name))


def pieces_of(path: str, text: str) -> Iterator[Piece]:
    lines = text.split("\n")
    covered: set[int] = set()
    for kind, name, parent, start, end in _spans(path, text, lines):
        above = start
        while above and _COMMENT.match(lines[above - 1]):
            above -= 1
        covered.update(range(above, end))
        body, about = "\n".join(lines[start:end]), "\n".join(lines[above:start])
        yield Piece(path, kind, name, parent, start, end, body, about)
    start = 0
    short = len(lines) <= MAX_PARAGRAPH_LINES and not covered
    for n, line in enumerate([*lines, ""]):
        ends = n == len(lines) or n in covered or not (line.strip() or short)
        if ends or n - start == MAX_PARAGRAPH_LINES:
            if body := "\n".join(lines[start:n]).rstrip():
                yield Piece(path, "paragraph", "", "", start, start + body.count("\n") + 1, body)
            start = n + ends


def _spans(path: str, text: str, lines: list[str]) -> Iterator[tuple[str, str, str, int, int]]:
    if is_settings(path):
        sections: list[tuple[int, str]] = []
        for n, line in enumerate(lines):
            depth = len(line) - len(line.lstrip())
            if found := _SECTION.match(line):
                depth = -1 if found[1] else depth
                sections = [*(s for s in sections if s[0] < depth), (depth, found[1] or found[2])]
            elif found := _ASSIGNMENT.match(line):
                yield "setting", found[1], ".".join(s for d, s in sections if d < depth), n, n + 1
        return
    if path.endswith((".sh", ".bash")):
        for found in _SHELL_FUNCTION.finditer(text):
            start = text.count("\n", 0, found.start())
            yield "function", found[1], "", start, start + found[0].count("\n") + 1
    definitions = [each for each in symbols(path, text).definitions if not each.local]
    beginning = Counter((each.start, each.depth) for each in definitions)
    for each in definitions:
        kind = (
            "function" if each.kind in FUNCTIONS else "class" if each.kind in CLASSES else "setting"
        )
        # A piece is whole lines, so one that shares its line would take the other along.
        shared = beginning[each.start, each.depth] > 1 or beginning[each.start, each.depth - 1]
        if not shared and "require(" not in lines[each.start - 1]:
            yield kind, each.name, each.parent, each.start - 1, each.end
