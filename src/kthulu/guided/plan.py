"""What kind of change a task asks for, and where. Working it out takes no model."""

import builtins
import re
from collections.abc import Sequence
from itertools import accumulate
from pathlib import PurePath

from msgspec import Struct

from kthulu.guided import locate, orders
from kthulu.guided.project import Piece, Project, is_settings
from kthulu.guided.suspects import suspects
from kthulu.guided.task import Task

MOST_TARGETS = 3
EVIDENCE = 1000
"""Characters."""
CLOSE, CLOSE_IN_CODE = 0.6, 0.7
"""A place that scores this share of the best is a rival."""


class Plan(Struct, frozen=True):
    kind: str
    """create, rename, move, remove, strip, repair, option, add, extend, rewrite or choose."""
    pieces: list[Piece]
    """All are to change; but for `repair` and `choose`, one of them."""
    names: tuple[str, ...] = ()
    """The new files, the old and the new name, or the name to add or strip."""
    suspects: Sequence[Piece] = ()
    """For `repair`: all of them, of which `pieces` are the likeliest."""


def plan(task: Task, project: Project) -> Plan:
    if task.intent == "question":
        return Plan("choose", _evidence([p for _, p in locate.ranked(task, project)], project))
    if task.failing and (suspected := suspects(task, project)):
        return Plan("repair", suspected[:4], suspects=suspected)
    if names := orders.renaming(task, project):
        return Plan("rename", project.defining(names[0]), names)
    if move := orders.moving(task, project):
        return Plan("move", [move[0]], (move[1],))
    scored = locate.ranked(task, project)
    found = [piece for _, piece in scored]
    if new := task.files(project.files)[1]:
        return Plan("create", found[:2], tuple(new[:MOST_TARGETS]))
    if pieces := orders.doomed(task, project):
        return Plan("remove", pieces)
    flag = re.search(r"(?<!\w)--([\w-]+)", task.text)
    adds = re.match(r"\s*(?:please )?add\b", task.text, re.IGNORECASE)
    if flag and not adds and task.part(orders.spoken(task)).says(orders.REMOVING):
        return Plan("strip", [p for p in found if flag[0] in p.text][:1], (flag[1],))
    if (option := locate.OPTION.search(task.text)) and (chain := _way_down(scored)):
        return Plan("option", chain, (option[1],))
    if (name := _new_definition(task, project)) and (home := _home(task, project, found)):
        return Plan("add", [home], (name,))
    if owner := _with_new_field(task, project):
        return Plan("rewrite", [owner])
    if not found:
        return Plan("choose", [])
    if is_settings(found[0].path) and task.says("add") and not task.says("to (?:the )?list"):
        return Plan("extend", found[:1])
    named = [p for p in found if p.kind != "paragraph" and task.as_code(p.name)]
    raised = r"(?:raise|throw)s? (?:an? )?`?"
    if named := [piece for piece in named if not task.says(raised + re.escape(piece.name))]:
        return Plan("rewrite", _subjects(named, found, task))
    return Plan("choose", _rivals(scored, task))


def _subjects(named: list[Piece], found: list[Piece], task: Task) -> list[Piece]:
    """Of the definitions that the task names, those that are to change, in its order."""
    named = named + [p for p in found if p.kind == "function" and p.name in task.words]
    owners = {piece.parent for piece in named}
    chosen = [p for p in dict.fromkeys(named) if p.name not in owners]
    chosen.sort(key=lambda piece: task.words.index(piece.name))
    # In "make a use b", b stays as it is.
    means = r"(?:us(?:e|es|ing)|call(?:s|ing)?|like|than|as|with) (?:the )?`?"
    others = [piece for piece in chosen[1:] if not task.says(means + re.escape(piece.name))]
    return [*chosen[:1], *others][:MOST_TARGETS]


def _rivals(scored: list[tuple[float, Piece]], task: Task) -> list[Piece]:
    best, first = scored[0]
    share = CLOSE if is_settings(first.path) else CLOSE_IN_CODE
    rivals = [piece for score, piece in scored[:4] if score >= share * best]
    if not task.says(r"\d+"):
        return rivals
    # A new figure belongs in the constant, not where that is used.
    constants = [piece.name for piece in rivals if piece.kind == "setting" and piece.name.isupper()]
    return [p for p in rivals if p.kind == "setting" or not any(c in p.text for c in constants)]


def _evidence(found: list[Piece], project: Project) -> list[Piece]:
    """For a question: the best pieces that can be read in a few seconds, with their constants."""
    best = [piece for piece in found if not piece.is_import]
    for script in (piece for piece in best[:1] if piece.kind == "paragraph"):
        best[1:1] = (
            p for p in project.pieces(script.path) if p.name and f"{p.name}(" in script.text
        )
    wanted = dict.fromkeys(p for each in best for p in (each, *locate.needed_by(each, project, 4)))
    sizes = accumulate(len(piece.text) + 30 for piece in wanted)
    return [
        p for n, (p, size) in enumerate(zip(wanted, sizes, strict=True)) if n < 2 or size < EVIDENCE
    ]


def _with_new_field(task: Task, project: Project) -> Piece | None:
    """The class that is to get one or, if that is long, its constructor."""
    if not task.says(
        r"(?:add|give|needs?|ha(?:ve|s)|gets?) (?:\S+ ){1,5}(?:field|attribute|property)"
    ):
        return None
    for word in task.words:
        names = (word.title(), word.title().removesuffix("s"), word, word.removesuffix("s"))
        for owner in (p for name in names for p in project.defining(name) if p.kind == "class"):
            members = (p for p in project.pieces(owner.path) if p.parent == owner.name)
            constructor = next((p for p in members if p.name in locate.CONSTRUCTORS), None)
            return constructor or owner
    return None


def _way_down(scored: list[tuple[float, Piece]]) -> list[Piece]:
    """The code that reads the command line, after the function of its calling that it is for."""
    entry = next((piece for _, piece in scored if locate.is_command_line(piece)), None)
    if entry is None:
        return []
    likely = (p for score, p in scored if score >= CLOSE * scored[0][0] and p.kind == "function")
    return [*[p for p in likely if p != entry and f"{p.name}(" in entry.text][:1], entry]


def _new_definition(task: Task, project: Project) -> str:
    if not task.says("add|write|implement|create|give|needs?|new|define|want|like"):
        return ""
    called = re.findall(r"(?<![\w.])([A-Za-z_]\w*)\(", task.text)
    members = re.findall(r"(\w+)\.([A-Za-z_]\w*)\(", task.text)
    called += [name for owner, name in members if project.defining(owner.title())]
    if task.says("function|method|helper"):
        called += re.findall(r"\b(?:called|named|call it) `?(\w+)", task.text)
    called += re.findall(r"\b(?:function|method|helper)(?: called| named|,)? `?(\w+)", task.text)
    called += re.findall(r"\ban? (?:new )?`?(\w+)`? (?:function|method|helper)", task.text)
    plain = r"that|which|to|for|in|on|of|and|new|helper|small|function|method|called|named"
    fresh = (n for n in called if not re.fullmatch(plain, n) and not hasattr(builtins, n))
    return next(
        (n for n in fresh if not any(f"{n}(" in project.text(p) for p in project.sources)), ""
    )


def _home(task: Task, project: Project, found: list[Piece]) -> Piece | None:
    """The definition that a new one is to follow."""
    words = re.findall(r"\w+", re.sub(r"\([^)]*\)", "", task.text))  # parameters say nothing
    owners = [*(owner.title() for owner in re.findall(r"(\w+)\.\w+\(", task.text)), *words]
    classes = [p for word in owners for p in project.defining(word) if p.kind == "class"]
    if task.says("method") and not classes:
        classes = [p for each in found[:1] for p in project.defining(each.parent or each.name)]
    if classes and (task.says("method") or not task.says("function|module|helper")):
        pieces = project.pieces(classes[0].path)
        if methods := [p for p in pieces if p.parent == classes[0].name]:
            return max(methods, key=lambda piece: piece.end)
    paths = task.files(project.files)[0]
    paths += [p for word in words for p in project.sources if PurePath(p).stem == word.lower()]
    paths += [piece.path for piece in found]
    for path in paths:
        pieces = [p for p in project.pieces(path) if not p.parent and not is_settings(path)]
        defined = [p for p in pieces if p.kind in ("function", "class") and p.name != "main"]
        if defined or pieces:
            return max(defined or pieces, key=lambda piece: piece.end)
    return None
