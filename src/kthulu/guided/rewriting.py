"""Builds the request for a new version of a piece, and judges the versions that come back."""

import re
from collections.abc import Sequence
from functools import partial

from kthulu.guided import literals, signatures
from kthulu.guided.code_request import AFTER_A_DEFINITION, CodeRequest
from kthulu.guided.task import Task
from kthulu.solver import code
from kthulu.solver.project import Piece, Project, whole_word
from kthulu.solver.search import CONSTRUCTORS, needed_by

_ONE_LINE = ("\n",)
_KEEP_SIGNATURE = ("edit", "fix_checks", "document", "add_function", "add_field")
_MAY_SHRINK = ("remove", "refactor")


def request(
    piece: Piece,
    instruction: str,
    task: Task,
    project: Project,
    *,
    shown: Sequence[Piece] = (),
    parameter: str = "",
    only_about: str = "",
) -> CodeRequest:
    """A new `parameter` has to be used. `only_about` has to appear, and other lines stay."""
    path, old = piece.path, piece.flat
    start, stop, subject = _bounds(piece, keep_signature=_keeps_signature(piece, task))
    context = dict.fromkeys([*needed_by(piece, project, 4), *shown])
    listing = [each.flat for each in context if each != piece]
    stub = "" if parameter else code.heading_of_stub(path, old)
    if parameter:
        start = code.indented_like(signatures.opening(piece, parameter), "")
    if stub:
        start, prompt = stub, f"{instruction}\nWrite the body of {subject}."
    else:
        listing.append(old)
        prompt = f"{instruction}\nWrite the new version of {subject}."
    if listing:
        prompt = code.fenced(path, "\n\n".join(listing)) + f"\n{prompt}"

    def apply(written: str) -> str | None:
        written = _trimmed(piece, written, task, project, one_line=stop == _ONE_LINE)
        if (word := parameter or only_about) and word in written and word not in old:
            written = code.only_about(word, old, written)
        unused = parameter and len(whole_word(parameter).findall(written)) < 2
        usable = only_about in written and not unused and _is_usable(piece, written, task)
        return code.replaced(project, piece, written) if usable else None

    function = piece.name if piece.kind == "function" and not piece.parent else ""
    made = CodeRequest(path, prompt, start, stop, len(old) // 2 + 200, apply, function, stub)
    if piece.kind == "function" or task.action == "remove":
        return made
    return made._replace(faults=partial(literals.faults, path, task, project))


def _keeps_signature(piece: Piece, task: Task) -> bool:
    """Left to itself, a small model changes parameters that callers rely on."""
    takes_field = task.action == "add_field" and piece.name in CONSTRUCTORS
    return task.action in _KEEP_SIGNATURE and not takes_field


def _bounds(piece: Piece, *, keep_signature: bool) -> tuple[str, tuple[str, ...], str]:
    """Returns what the new version starts with, what ends it, and what to call it."""
    old, subject = piece.flat, f"`{piece.name}`"
    if piece.kind == "setting" and "\n" not in old and (key := re.match(r".*?[:=]", old)):
        return key[0], _ONE_LINE, subject
    if not (piece.name and (head := re.match(rf"(?s).*?\b{re.escape(piece.name)}\b[(:]?", old))):
        return "", () if "\n\n" in old else ("\n\n",), "this code"
    start, rest = head[0], old[head.end() :]
    signature = re.match(r".*[:{](?=\n)", rest) if piece.kind == "function" else None
    if signature and keep_signature and "=" not in signature[0]:
        start += signature[0]
    # A stop sequence that the code has already would cut it short, and the rest would be lost.
    return start, tuple(each for each in AFTER_A_DEFINITION if each not in rest), subject


def _trimmed(piece: Piece, written: str, task: Task, project: Project, *, one_line: bool) -> str:
    """Returns the code without the additions that nobody asked for."""
    if one_line:
        return written.partition("\n")[0].rstrip(",") + "," * piece.flat.endswith(",")
    if not piece.name:
        return written
    written = code.definition(piece.path, written, piece.name)
    # A method that the prompt names is new only if the project has nothing by that name.
    wanted = [word for word in task.words if f"{word}(" in written and not project.defining(word)]
    return code.without_inventions(piece.path, piece.flat, written, wanted)


def _is_usable(piece: Piece, written: str, task: Task) -> bool:
    """Whether it changes something, and keeps what the task leaves alone."""
    old = piece.flat
    if piece.kind == "setting" and task.action == "remove" and len(written) > len(old):
        return False
    if code.essence(piece.path, written) == code.essence(piece.path, old):
        return task.action in ("document", "remove") and written.split() != old.split()
    if code.loses_function(piece, written):  # only a confirmed removal deletes a method
        return False
    if _keeps_signature(piece, task) and signatures.loses_parameter(piece, written):
        return False
    return task.action in _MAY_SHRINK or not code.drops_much(old, written)
