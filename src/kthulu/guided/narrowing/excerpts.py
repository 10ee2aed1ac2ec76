"""The code that bears on a task, cut to what a slow engine reads in some twenty seconds."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kthulu.guided.plan import CLOSE, Plan
from kthulu.guided.task import Task
from kthulu.solver import code
from kthulu.solver.project import Piece, Project, is_prose, whole_word
from kthulu.solver.search import needed_by, ranked
from kthulu.solver.tests import failing_tests
from kthulu.workspace.checks.testfiles import is_test

MAX_SHOWN, MAX_FIRST_PLACE = 1500, 4000
"""These limit the characters of all excerpts, and of the likeliest place alone."""
WHOLE_FILE = 800
"""A file up to this size is shown whole."""
MAX_PLACES, MAX_USES = 4, 4
_LATER_PARAGRAPHS = re.compile(r'(?s)(:\n\s*r?"""(?:(?!""").)+?)\n\n(?:(?!""").){120,}"""')


class Excerpt(NamedTuple):
    path: str
    text: str
    pieces: Sequence[Piece] = ()
    """The places in it that may have to change."""


def excerpts(task: Task, project: Project, plan: Plan) -> list[Excerpt]:
    """Returns the excerpts with the likeliest last, where a small model heeds it most."""
    chosen: dict[str, list[Piece]] = {}
    for piece in _places(task, project, plan):
        more = chosen | {piece.path: [*chosen.get(piece.path, ()), piece]}
        size = sum(len(_excerpt(path, pieces, project).text) for path, pieces in more.items())
        if size <= (MAX_SHOWN if chosen else MAX_FIRST_PLACE):
            chosen = more
    found = [_excerpt(path, pieces, project) for path, pieces in chosen.items()]
    shown = "\n".join(each.text for each in found)
    return [*_tests(task, project), *_uses(task, project, shown), *reversed(found)]


def _places(task: Task, project: Project, plan: Plan) -> list[Piece]:
    if plan.kind == "repair":
        return _best(plan.pieces)
    scored = ranked(task, project, task.action)
    places = [*plan.pieces, *(piece for score, piece in scored if score >= scored[0][0] / 2)]
    places = [piece for piece in places if not is_test(piece.path)] or places
    if spelled := [p for p in places if p.kind == "function" and task.has_identifier(p.name)]:
        close = (piece for score, piece in scored if score >= scored[0][0] * CLOSE)
        calling = (p for p in plan.pieces if any(f"{s.name}(" in p.text for s in spelled))
        classes = (p for p in plan.pieces if p.kind != "function")
        places = [*spelled, *calling, *classes, *(piece for piece in close if piece in places)]
    places += (p for path in task.named_files(project.files) for p in project.pieces(path)[:1])
    return _best(places)


def _best(places: Sequence[Piece]) -> list[Piece]:
    """A variable that bears a function's name only passes that function on."""
    functions = {piece.name for piece in places if piece.kind == "function"}
    real = (p for p in places if p.kind != "setting" or p.name not in functions)
    return list(dict.fromkeys(real))[:MAX_PLACES]


def _excerpt(path: str, pieces: Sequence[Piece], project: Project) -> Excerpt:
    text = project.text(path)
    if len(text) <= WHOLE_FILE:
        return Excerpt(path, f"{path}:\n{code.fenced(path, text)}", pieces)
    lines = text.split("\n")
    wanted = {p for piece in pieces for p in (piece, *needed_by(piece, project, 6))}
    numbers = {n for piece in wanted for n in range(piece.start, piece.end)}
    for piece in wanted:  # the class or the section that it is in
        above = reversed(range(piece.start))
        owner = whole_word(piece.parent.rpartition(".")[2])
        heads = (n for n in above if owner.search(lines[n]) and _is_above(lines[n], piece))
        numbers.update([next(heads, piece.start)] if piece.parent else [])
    shown: list[str] = []
    for n in sorted(numbers):
        shown += [""] * (bool(shown) and n - 1 not in numbers) + [lines[n]]
    parts = _LATER_PARAGRAPHS.sub(r'\1"""', "\n".join(shown))
    return Excerpt(path, f"Parts of {path}:\n{code.fenced(path, parts)}", pieces)


def _is_above(line: str, piece: Piece) -> bool:
    """Whether the line can be the heading of what holds the piece."""
    margin = len(piece.text) - len(piece.text.lstrip())
    return line.startswith("[") or len(line) - len(line.lstrip()) < margin


def _tests(task: Task, project: Project) -> Iterator[Excerpt]:
    for test in failing_tests(task.failures, project)[:1] if task.failures else ():
        if len(test.text) <= WHOLE_FILE:
            yield Excerpt(test.path, f"The failing test:\n{code.fenced(test.path, test.text)}")


def _uses(task: Task, project: Project, shown: str) -> Iterator[Excerpt]:
    """Yields the other lines that hold a name which the prompt gives as code."""
    names = [word for word in dict.fromkeys(task.words) if task.has_identifier(word)]
    names = [name for name in names[:20] if project.defining(name)] * (not task.failures)
    paths = dict.fromkeys(path for name in names for path in project.mentioning(name))
    uses = {
        path: [
            line
            for line in project.text(path).split("\n")
            if any(whole_word(name).search(line) for name in names) and line not in shown
        ][:2]
        for path in paths
        if not (is_prose(path) or is_test(path))
    }
    if sum(map(len, uses.values())) <= MAX_USES:
        for path, lines in uses.items():
            if text := "\n".join(line.strip()[:200] for line in lines):
                yield Excerpt(path, f"Lines of {path}:\n{code.fenced(path, text)}")
