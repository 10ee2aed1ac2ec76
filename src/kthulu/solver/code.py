"""Checks the code that a small model writes, and fits it into its file."""

import ast
import difflib
import json
import re
import textwrap
import tomllib
import warnings
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import TypeVar

from kthulu.models.text_calls import fence_language
from kthulu.solver.project import Piece, Project, pieces_of

_T = TypeVar("_T")
_READERS: dict[str, Callable[[str], object]] = {
    ".py": ast.parse,
    ".json": json.loads,
    ".toml": tomllib.loads,
}


def ticks(content: str) -> str:
    return "`" * max(3, 1 + max(map(len, re.findall("`+", content)), default=0))


def opening_fence(path: str, content: str = "") -> str:
    return f"{ticks(content)}{fence_language(path)}\n"


def fenced(path: str, content: str) -> str:
    return f"{opening_fence(path, content)}{textwrap.dedent(content).rstrip()}\n{ticks(content)}"


def unfenced(text: str, fence: str, start: str) -> str:
    """Some servers repeat what was prefilled, and some ignore it and let the model chat."""
    opened = re.search(rf"(?:\A|[:.]\s*\n){fence}\w*\n", text)
    text = text[opened.end() :] if opened and text[opened.end() :].strip() else start + text
    return re.split(rf"^{fence}[ \t]*$", text, flags=re.MULTILINE)[0].strip("\n").rstrip()


def definition(path: str, written: str, name: str) -> str:
    """Returns the one that was asked for, without the examples and extras that follow it."""
    own = next((p for p in pieces_of(path, written + "\n") if p.name == name), None)
    if own is not None and own.start == 0:
        return own.text
    end = re.search(r"^\}.*|\n(?=\n[^\s}])", written, re.MULTILINE)  # a method outside its class
    return written[: end.end()].rstrip() if end else written


def replaced(project: Project, piece: Piece, new: str) -> str:
    """Returns the text of the piece's file with `new` in the piece's place."""
    lines = project.text(piece.path).split("\n")
    lines[piece.start : piece.end] = [indented_like(new, piece.text)]
    return "\n".join(lines)


def indented_like(new: str, old: str) -> str:
    margin = old[: len(old) - len(old.lstrip(" \t"))]
    flat = textwrap.dedent(new)
    # A line further left than the first, as in a long string, keeps all of them where they are.
    return flat if flat.startswith(margin) else textwrap.indent(flat, margin)


def parses(path: str, content: str) -> bool:
    """Python, JSON and TOML are parsed; of the rest, only the brackets are counted."""
    if (read := _READERS.get(PurePath(path).suffix)) is None:
        return is_balanced(content)
    return parsed(lambda: [read(content)]) is not None


def is_balanced(content: str) -> bool:
    return all(content.count(a) == content.count(b) for a, b in ("{}", "()"))


def parsed(read: Callable[[], _T]) -> _T | None:
    """Returns None for what does not parse. Its warnings stay off the user's screen."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return read()
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def essence(path: str, content: str) -> str:
    """Returns what is left without comments, docstrings, spacing and the style of quotes."""
    mark = "#" if path.endswith((".py", ".pyi")) else "#|//"  # there, // divides
    bare = re.sub(rf'(?s:""".*?""")|(?:^|\s)(?:{mark}) .*', "", content)
    return re.sub(r"[\s;]", "", bare).replace("'", '"')


def outline(path: str, content: str) -> tuple[tuple[int, str], ...]:
    """Returns the margin and the essence of each line that holds code."""
    return tuple(key for key in _line_keys(path, content.split("\n")) if key[1])


def _line_keys(path: str, lines: Sequence[str]) -> list[tuple[int, str]]:
    return [(len(line) - len(line.lstrip()), essence(path, line)) for line in lines]


def without_restyling(path: str, old: str, new: str) -> str:
    """Returns `new` with the comments, blank lines and style of `old`, wherever they fit."""
    before = old.split("\n")
    after = [line for line in new.split("\n") if essence(path, line)]
    matcher = difflib.SequenceMatcher(
        None, _line_keys(path, before), _line_keys(path, after), False
    )
    lines: list[str] = []
    for change, a, b, c, d in matcher.get_opcodes():
        if change == "equal":
            lines += before[a:b]
        else:
            lines += [*takewhile(lambda line: not essence(path, line), before[a:b]), *after[c:d]]
    return "\n".join(lines)


def parts(piece: Piece) -> tuple[str, str, str]:
    """Returns a function's heading, docstring and body. Other pieces are all body."""
    heading = rf"(?s)((?:.*?\n)??[^\n]*\b{re.escape(piece.name)}\b.*?[:{{][ \t]*(?:#[^\n]*)?\n)"
    docstring = r"""([ \t]*[ru]?(?P<quotes>"{3}|'{3}).*?(?P=quotes)[ \t]*\n)?"""
    found = re.match(heading + docstring, piece.text) if piece.kind == "function" else None
    return (found[1], found[2] or "", piece.text[found.end() :]) if found else ("", "", piece.text)


def summary(docstring: str) -> str:
    """Returns the first paragraphs of a long docstring."""
    cut = docstring.find("\n\n", 200)
    return docstring if cut < 0 else f"{docstring[:cut]}{docstring.rstrip()[-3:]}\n"


def operations(line: str) -> int:
    """Counts the operators, calls, subscripts and numbers in a line: what could be wrong."""
    return len(
        re.findall(r" (?:[-+*/%<>]|//|[-+<>=!]=+|and|or|not|&&|\|\|) |[\w$]\(|\w\[|\d+", line)
    )


def body_lines(definition: str) -> list[str]:
    """Returns the lines that hold code, without the heading."""
    bare = re.sub(r'(?s:""".*?""")', lambda found: "\n" * found[0].count("\n"), definition)
    pairs = list(zip(definition.split("\n"), bare.split("\n"), strict=True))
    return [
        line for line, left in pairs[1:] or pairs if re.match(r"\s*(?!#|//|def |[});]+$)\S", left)
    ]


def busiest(definition: str) -> list[str]:
    """Returns the two lines of a definition that have the most operations."""
    return sorted(filter(operations, body_lines(definition)), key=operations, reverse=True)[:2]


def heading_of_stub(path: str, definition: str) -> str:
    """Returns the signature and docstring of a Python function that has no real body yet."""
    empty = r"(?:\n\s*(?:pass|\.\.\.|raise NotImplementedError.*|#.*))*\s*"
    docstring = r"""\s*\n\s*r?(?P<quotes>"{3}|'{3})(?s:(?!(?P=quotes)).)*(?P=quotes)"""
    found = re.fullmatch(rf"(def (?:.*[(,]\n)*.*:(?:{docstring})?){empty}", definition)
    return found[1] if found and path.endswith(".py") else ""


def calls(text: str) -> set[str]:
    """Returns the names that stand before an opening bracket."""
    return set(re.findall(r"[\w$]+(?=\()", text))


def drops_much(old: str, new: str) -> bool:
    """Whether many of the calls and strings of a longer function are gone."""
    marks = r"""[\w$]+(?=\()|(?<=["'`])[-\w][-\w :]+"""
    had, has = (set(re.findall(marks, re.sub(r'(?s:""".*?""")', "", each))) for each in (old, new))
    return old.count("\n") > 3 and len(had - has) > max(2, len(had) // 3)


def loses_function(piece: Piece, written: str) -> bool:
    had, has = (
        {p.name for p in pieces_of(piece.path, f"{text}\n") if p.kind == "function"}
        for text in (piece.flat, textwrap.dedent(written))
    )
    return bool(had - has)


def only_about(word: str, old: str, new: str) -> str:
    """Returns `new`, with the changes undone that have nothing to do with the word."""
    before, after, lines = old.split("\n"), new.split("\n"), list[str]()
    for change, a, b, c, d in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if change != "insert" and not any(word in line for line in after[c:d]):
            lines += before[a:b]
            continue
        were = [line.strip() for line in before[a:b]]
        for line in after[c:d]:
            was = [] if word in line else difflib.get_close_matches(line.strip(), were, 1, 0.7)
            lines.append(line.replace(line.strip(), was[0]) if was else line)
    return "\n".join(lines)


def without_inventions(path: str, old: str, new: str, asked: Sequence[str]) -> str:
    """Removes the methods that a small model gave a class though nobody asked for them."""
    had = {piece.name for piece in pieces_of(path, old)} | set(asked)
    lines = new.split("\n")
    for piece in reversed(list(pieces_of(path, new))):
        if piece.parent and piece.kind == "function" and piece.name not in had | {"__init__"}:
            del lines[piece.start - (not lines[piece.start - 1].strip()) : piece.end]
    return "\n".join(lines)


def span(old: str, new: str) -> tuple[str, str]:
    """Returns the fewest whole lines that hold every difference and are found only once."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    shortest = min(len(before), len(after))
    head = next((n for n in range(shortest) if before[n] != after[n]), shortest)
    tail = next((n for n in range(shortest - head) if before[~n] != after[~n]), shortest - head)
    while True:
        was, now = ("".join(lines[head : len(lines) - tail]) for lines in (before, after))
        if not head + tail or (was.strip() and old.find(was) == old.rfind(was)):
            return was, now
        head, tail = max(head - 1, 0), max(tail - 1, 0)
