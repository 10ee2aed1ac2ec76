"""Builds the requests for new code: a definition, more settings, or a whole file."""

import re
from collections.abc import Sequence
from functools import partial

from kthulu.guided import literals, refactor
from kthulu.guided.code_request import AFTER_A_DEFINITION, CodeRequest
from kthulu.guided.task import Task
from kthulu.solver import code
from kthulu.solver.project import Piece, Project
from kthulu.solver.search import needed_by, rewritable, stems
from kthulu.workspace.checks.testfiles import is_test

MAX_SHOWN_LINES = 36


def definition(name: str, after: Piece, task: Task, project: Project) -> CodeRequest:
    path, shown = after.path, project.text(after.path)
    lines = shown.split("\n")
    opener = re.search(r"(?m)^((?:export |pub )?(?:def|function|func|fn) )", after.flat)
    start = f"{opener[1] if opener else 'def ' * path.endswith('.py')}{name}("
    if path.endswith(".py") and after.parent:
        start += "self"
    if len(lines) > MAX_SHOWN_LINES:
        shown = "\n\n".join(p.text for p in [*needed_by(after, project), after])
    shown = "\n\n".join([*(p.text for p in _data_classes(path, task, project)), shown])
    kind = "method" if after.parent else "function"
    asked = f"{code.fenced(path, shown)}\n{task.text}\nWrite only the new {kind}."

    def apply(written: str) -> str:
        gap = [""] * (2 if path.endswith(".py") and not after.parent else 1)
        new = code.indented_like(code.definition(path, written, name), after.text)
        whole = "\n".join([*lines[: after.end], *gap, new, *lines[after.end :]])
        return whole if after.parent else refactor.export(name, whole)

    return CodeRequest(
        path, asked, start, AFTER_A_DEFINITION, 400, apply, "" if after.parent else name
    )


def settings(path: str, task: Task, project: Project) -> CodeRequest:
    text = project.text(path)
    asked = f"{code.fenced(path, text)}\n{task.text}\nWrite the whole new {path}."

    def apply(written: str) -> str | None:
        old, new = ({n.strip(" ,") for n in each.split("\n")} - {""} for each in (text, written))
        return written + "\n" if new - old and len(old - new) <= (len(new) == len(old)) else None

    start, faults = text.partition("\n")[0], partial(literals.faults, path, task, project)
    return CodeRequest(path, asked, start, (), len(text) // 2 + 200, apply, faults=faults)


def file(path: str, related: Sequence[Piece], task: Task, project: Project) -> CodeRequest:
    same_language = [p for p in related if p.path.rpartition(".")[2] == path.rpartition(".")[2]]
    classes = [
        each
        for piece in same_language
        for each in _data_classes(piece.path, task, project, own=True)
    ]
    asked = f"{task.text}\nWrite only the content of {path}."
    if shown := "\n\n".join(piece.text for piece in dict.fromkeys(classes)):
        asked = f"The project has:\n{code.fenced(path, shown)}\n{asked}"
    if not (called := re.search(r"(?<![\w.])(\w+)\(", task.text)):
        return CodeRequest(path, asked, "", (), 700, lambda written: f"{written}\n")
    name = called[1]
    is_function = name[0].islower() and not (is_test(path) or project.defining(name))
    start = f"def {name}(" if path.endswith(".py") and is_function else ""
    stop = ("\nprint(", "\n# Example", "\n# Test", "\n// Example")

    def apply(written: str) -> str:
        hidden = path.endswith(".js") and not re.search(r"\bexports?\b", written)
        return f"{written}\n" + f"\nmodule.exports = {{ {name} }};\n" * hidden

    return CodeRequest(path, asked, start, stop, 700, apply, name)


def _data_classes(path: str, task: Task, project: Project, *, own: bool = False) -> list[Piece]:
    """Returns the small classes that a file's code works with."""
    wanted = stems(task.text + project.text(path))
    paths = [path] if own else [each for each in list(project.sources)[:200] if each != path]
    classes = (p for each in paths for p in project.pieces(each) if p.kind == "class")
    return [p for p in classes if rewritable(p) and stems(p.name) & wanted][:1]
