"""Tells references to a definition from words that are only spelled the same."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePath

from kthulu.solver.project import Piece, Project, whole_word
from kthulu.workspace.checks.testfiles import is_test

_STRING_OR_COMMENT = re.compile(r"""(["'])(?>(?:(?!\1)[^\\]|\\.)*)\1|\s# .*|(?<=[;{,]) +// .*""")
_OF_BUILTINS = {name for kind in (str, list, dict, set) for name in dir(kind)}


def modules(project: Project) -> set[str]:
    """Returns every name that one of the project's own modules or packages may have."""
    return {part for path in project.files for part in PurePath(path.removesuffix(".py")).parts}


def foreign(name: str, defined: Sequence[Piece], own: Collection[str], text: str) -> set[int]:
    """Returns the offsets where it is another library's name, like the `load` of `json.load`."""
    imported = re.findall(r"(?m)^[ \t]*import (\w+)[\w.]*(?: as (\w+))?", text)
    others = {alias or module for module, alias in imported if module not in own}
    ours = {*own, *re.findall(r" as (\w+)", text)}
    builtin = name in _OF_BUILTINS and defined and not any(piece.parent for piece in defined)
    return {
        found.end(1) + 1
        for found in re.finditer(rf"(?<![\w.])([\w.]*)\.{re.escape(name)}\b", text)
        if found[1].partition(".")[0] in others
        or (builtin and found[1].rpartition(".")[2] not in ours)
    }


def namesakes(meant: Sequence[Piece], project: Project) -> list[Piece]:
    """Returns other functions and classes of that name, but not overrides or test doubles."""
    related = _lineage(meant, project)
    return [
        piece
        for name in {each.name for each in meant}
        for piece in project.defining(name)
        if piece.kind in ("function", "class") and piece not in meant and not is_test(piece.path)
        if related.isdisjoint(_lineage([piece], project))
    ]


def is_overridden(method: Piece, project: Project) -> bool:
    others = [piece for piece in project.defining(method.name) if piece.parent != method.parent]
    return method.parent.rpartition(".")[2] in _lineage(others, project)


def _lineage(methods: Sequence[Piece], project: Project) -> set[str]:
    """Returns the names of the methods' classes, and of their ancestors in the project."""
    found: set[str] = set()
    waiting = [piece.parent.rpartition(".")[2] for piece in methods if piece.parent]
    while waiting:
        if (name := waiting.pop()) not in found:
            pattern = rf"\b(?:class|interface) {re.escape(name)}\b([^:{{]*)"
            for owner in project.defining(name):
                if header := re.search(pattern, owner.text):
                    found.add(name)
                    waiting += re.findall(r"\w+", header[1])
    return found


def use_of(piece: Piece) -> re.Pattern[str]:
    if not piece.path.endswith(".py"):
        return whole_word(piece.name)
    path = PurePath(piece.path)
    module = re.escape(path.parent.name if path.stem == "__init__" else path.stem)
    before = r"""(?<=[."'])""" if piece.parent else rf"(?:(?<![\w.])|(?<={module}\.))"
    return re.compile(rf"{before}{re.escape(piece.name)}(?!\w)")


def in_line(use: re.Pattern[str], line: str) -> bool:
    """Whether the line uses the name, outside a closing comment or a sentence in quotes."""

    def kept(found: re.Match[str]) -> str:
        sentence = " " in found[0] and not re.search(r"[{$`]|--\w", found[0])
        return "" if sentence or not found[1] else found[0]

    return bool(use.search(line) and use.search(_STRING_OR_COMMENT.sub(kept, line.strip())))
