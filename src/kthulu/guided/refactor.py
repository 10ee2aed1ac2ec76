"""Renames, moves and removals, which take no model once it is known what is meant."""

import re
from pathlib import PurePath

from kthulu.guided import references
from kthulu.solver import imports
from kthulu.solver.project import Piece, Project, is_prose, whole_word


def rename(old: str, new: str, project: Project) -> None:
    defined, own = project.defining(old), references.modules(project)
    for path in project.mentioning(old):
        pattern, text = whole_word(old), project.text(path)
        if old.isalpha() and is_prose(path):  # there it may be an ordinary word
            pattern = re.compile(rf"(?<=`){old}\b|\b{old}(?=\()")
        elif old.isalpha() and defined and all(piece.parent for piece in defined):
            pattern = re.compile(rf"(?<=\.){old}\b|(?<![\w.]){old}(?=\(.*[:{{]$)", re.MULTILINE)
        theirs = references.foreign(old, defined, own, text) if path.endswith(".py") else set()
        starts = [found.start() for found in pattern.finditer(text) if found.start() not in theirs]
        ends = [0, *(start + len(old) for start in starts)]
        between = (text[a:b] for a, b in zip(ends, [*starts, len(text)], strict=True))
        project.put(path, new.join(between))


def move(piece: Piece, target: str, project: Project) -> None:
    """Nothing changes unless the name is free there, and all that it needs can be imported."""
    if any((p.name, p.parent) == (piece.name, "") for p in project.pieces(target)):
        return
    before = {path: project.text(path) for path in (*project.mentioning(piece.name), target)}
    remove(piece, project)
    unlist(piece.name, project, only_imports=True)
    body = f"{project.text(target).rstrip()}\n\n\n{piece.about}".strip("\n")
    gap = "\n" if piece.about else "\n\n\n" * bool(body)
    project.put(target, f"{body}{gap}{piece.text}\n")
    qualified = rf"(?<![\w.])(?:\w+\.)*{re.escape(PurePath(piece.path).stem)}\.(?={piece.name}\b)"
    for path in (path for path in before if path.endswith(".py")):
        text = re.sub(qualified, "", project.text(path))
        if (whole := imports.completed(path, text, project, before[path])) is None:
            project.changed.clear()
            return
        project.put(path, whole)


def remove(piece: Piece, project: Project) -> None:
    piece = project.current(piece)
    if piece not in project.pieces(piece.path):  # it went with another
        return
    lines = project.text(piece.path).split("\n")
    start, end = piece.start - piece.about.count("\n") - bool(piece.about), piece.end
    following = next((n for n in range(end, len(lines)) if lines[n].strip()), None)
    margin = len(piece.text) - len(piece.text.lstrip())
    last = following is None or len(lines[following]) - len(lines[following].lstrip()) < margin
    while last and start and not lines[start - 1].strip():
        start -= 1
    if piece.kind != "setting" and not last:
        end = following or end
    if last and start and piece.path.endswith(".json"):
        lines[start - 1] = lines[start - 1].removesuffix(",")
    emptied = (
        last and piece.parent and piece.path.endswith(".py") and lines[start - 1].endswith(":")
    )
    filler = [piece.text[:margin] + "pass"] if emptied else []
    project.put(piece.path, "\n".join(lines[:start] + filler + lines[end:]))


def unlist(name: str, project: Project, *, only_imports: bool = False) -> None:
    """Removes a name from import and export lists, and from lists with one item a line."""
    item = rf"[\"']?(?<![\w.]){re.escape(name)}(?![\w(])[\"']?(?: as \w+)?"
    whole = rf"\s*{item},?|\s*from \S+ import {item}|.*\{{ *{item} *\}} (?:=|from) .*"
    for path in project.mentioning(name):
        lines, in_imports = list[str](), False
        for line in project.text(path).split("\n"):
            opens = bool(re.match(r"\s*(?:from \S+ import|__all__)\b", line))
            if only_imports and not (opens or in_imports):
                lines.append(line)
            elif not re.fullmatch(whole, line):
                listing = in_imports or re.search(r"\b(?:import|require|exports?|__all__)\b", line)
                lines.append(
                    re.sub(rf"{item}, *|, *{item}", "", line, count=1) if listing else line
                )
            in_imports = bool(re.search(r"[(\[]", line)) if opens else in_imports
            in_imports &= not re.search(r"[)\]]", line)
        project.put(path, "\n".join(lines))


def without_lines_about(use: re.Pattern[str], text: str) -> str:
    """Removes each line that uses the name, with the block that the line opens."""
    kept, depth = list[str](), None
    for line in text.split("\n"):
        margin = len(line) - len(line.lstrip())
        inside = depth is not None and margin > depth
        if line.strip() and (inside or (margin == depth and line.strip(" ;") in ("}", ")", "fi"))):
            depth = depth if inside else None
            continue
        if line.strip() or depth is None:
            depth = margin if references.in_line(use, line) else None
        if depth is None or not line.strip():
            kept.append(line)
    return "\n".join(kept)


def export(name: str, text: str) -> str:
    """Where a JavaScript file lists what it exports, the new name joins the list."""
    listed = r"(?s)((?:module\.exports =|\bexport) \{[^{}]*?\w)(,?\s*\})"
    return re.sub(listed, rf"\1, {name}\2", text, count=1)
