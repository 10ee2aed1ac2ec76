"""How the model is asked for a new version of a piece, and which versions are of use."""

import re
from collections.abc import Sequence

from kthulu.guided import calls, code, examples, locate, orders
from kthulu.guided.brief import AFTER_A_DEFINITION, Brief
from kthulu.guided.project import Piece, Project, whole_word
from kthulu.guided.task import Task

_ABOUT_PARAMETERS = r"param|argument|\b(?:takes?|accepts?|pass|options?|optional|defaults?|given)\b"
_ABOUT_PARAMETERS += r"|signature|annotat|type hint|\w\([a-z_]\w*[,=)]"
_ONE_LINE = ("\n",)


def brief(
    piece: Piece, told: str, task: Task, project: Project, shown: Sequence[Piece], parameter: str
) -> Brief:
    """`told` is what the model hears of the task. A new `parameter` has to be used."""
    path, own = piece.path, piece.flat
    # Left to itself, a small model changes parameters that callers rely on.
    keeps = bool(task.failing) or not re.search(_ABOUT_PARAMETERS, told, re.IGNORECASE)
    start, stop, subject = _bounds(piece, keeps_parameters=keeps)
    context = dict.fromkeys([*locate.needed_by(piece, project, 4), *shown])
    listing = [each.flat for each in context if each != piece]
    known = examples.found(piece.name, told)
    if parameter:
        start = code.indented_like(calls.opening(piece, parameter), "")
    if not parameter and (heading := code.heading_of_stub(path, own)):
        start, known = heading, known + examples.found(piece.name, heading, promised=True)
        asked = f"{told}\nWrite the body of {subject}."
    else:
        listing.append(own)
        asked = f"{told}\nWrite the new version of {subject}."
    if listing:
        asked = code.fenced(path, "\n\n".join(listing)) + f"\n{asked}"

    def fit(written: str) -> str | None:
        written = _trimmed(piece, written, task, parameter, one_line=stop == _ONE_LINE)
        unused = parameter and len(whole_word(parameter).findall(written)) < 2
        fair = not unused and _is_fair(piece, written, task)
        return code.replaced(project, piece, written) if fair else None

    return Brief(path, asked, start, stop, len(own) // 2 + 200, fit, [] if piece.parent else known)


def _bounds(piece: Piece, *, keeps_parameters: bool) -> tuple[str, tuple[str, ...], str]:
    """What the new version starts with, what ends it, and what to call it."""
    own, subject = piece.flat, f"`{piece.name}`"
    if piece.kind == "setting" and "\n" not in own and (key := re.match(r".*?[:=]", own)):
        return key[0], _ONE_LINE, subject
    if not (piece.name and (head := re.match(rf"(?s).*?\b{re.escape(piece.name)}\b[(:]?", own))):
        return "", () if "\n\n" in own else ("\n\n",), "this code"
    start, rest = head[0], own[head.end() :]
    signature = re.match(r".*[:{](?=\n)", rest) if piece.kind == "function" else None
    if signature and keeps_parameters and "=" not in signature[0]:
        start += signature[0]
    # One that the code has already would cut it short, and the rest would be lost.
    return start, tuple(each for each in AFTER_A_DEFINITION if each not in rest), subject


def _trimmed(piece: Piece, written: str, task: Task, parameter: str, *, one_line: bool) -> str:
    """Without what nobody asked for."""
    own = piece.flat
    if one_line:
        written = written.partition("\n")[0].rstrip(",") + "," * own.endswith(",")
    elif piece.name:
        written = code.definition(piece.path, written, piece.name)
        written = code.without_inventions(piece.path, own, written, task.words)
    new = parameter or _introduced(task)
    only = new and new in written and new not in own
    return code.only_about(new, own, written) if only else written


def _introduced(task: Task) -> str:
    """The name of the option or field that it adds."""
    field = r"\ban? (?:new |optional )*`?(\w+)`? (?:field|attribute|property)"
    found = locate.OPTION.search(task.text) or re.search(field, task.text)
    return found[1].partition("-")[0] if found else ""


def _is_fair(piece: Piece, written: str, task: Task) -> bool:
    """It changes something, and does not lose what the task left alone."""
    own, removing = piece.flat, task.says(orders.REMOVING)
    if piece.kind == "setting" and removing and len(written) > len(own):
        return False
    if code.essence(piece.path, written) == code.essence(piece.path, own):
        return task.says("comments?|docstrings?|document") and written != own
    free = removing or task.says("refactor|simplify|rewrite|replace|extract|instead")
    return free or not code.drops_much(own, written)
