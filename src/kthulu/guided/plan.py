"""Turns the action and the words that the model chose into real places in the project."""

import builtins
import keyword
import re
from collections.abc import Sequence
from itertools import accumulate
from pathlib import PurePath
from typing import Literal, NamedTuple

from kthulu.codeintel.languages import language_of
from kthulu.guided.intent import MAX_TARGETS, NO_TASK
from kthulu.guided.references import is_overridden
from kthulu.guided.task import Task
from kthulu.solver.code import heading_of_stub
from kthulu.solver.project import Piece, Project, is_settings, whole_word
from kthulu.solver.prompt import WORD, files_called
from kthulu.solver.search import (
    CONSTRUCTORS,
    is_command_line,
    meant,
    needed_by,
    ranked,
    rewritable,
    stems,
)
from kthulu.solver.similarity import functions_for
from kthulu.solver.suspects import suspects
from kthulu.workspace.checks.testfiles import is_test

MAX_EVIDENCE = 1000
"""Characters of code that a question is answered from."""
CLOSE, CLOSE_IN_CODE = 0.6, 0.7
"""A place that scores this share of the best one's score is a candidate too."""
MAX_CANDIDATES = 4


class Plan(NamedTuple):
    kind: Literal[
        "answer",
        "repair",
        "create",
        "rename",
        "move",
        "move_file",
        "remove",
        "remove_file",
        "remove_flag",
        "add_option",
        "add_function",
        "add_setting",
        "rewrite",
        "choose",
    ]
    pieces: Sequence[Piece] = ()
    """All of them are to change; for `repair` and `choose`, one of them, the likeliest first."""
    names: Sequence[str] = ()
    """The paths, or the old and the new name, or the name to add or remove."""


def plan(task: Task, project: Project) -> Plan:
    """An action whose operands the project does not have becomes an ordinary edit."""
    project.include(task.new_files(project.files))  # an ignored file is not a new one
    if task.failures:
        likeliest = suspects(task.failures, project, prompt=task)
        return Plan("repair", [each.piece for each in likeliest])
    scored = ranked(task, project, task.action)
    found = [piece for _, piece in scored]
    if task.action in NO_TASK:
        return Plan("answer", _evidence(found, project))
    is_complaint = task.action in ("edit", "fix_checks") and task.intent and task.intent.reports_bug
    if is_complaint and any(map(is_test, project.files)):
        functions = list(functions_for(task, project))
        names_setting = any(
            p.kind == "setting" and stems(p.name) <= stems(task.text) for p in found[:1]
        )
        if functions and not names_setting:
            return Plan("repair", functions[:MAX_CANDIDATES])
    if paths := _files_to_create(task, project):
        return Plan("create", found[:2], paths[:MAX_TARGETS])
    targets = _targets(task, project)
    special: Plan | None = None
    match task.action:
        case "rename":
            special = _move_file(task, project) or _rename(task, project, targets)
        case "move":
            special = _move(task, project, targets) or _move_file(task, project)
        case "remove":
            special = _remove(task, project, targets, found)
        case "add_option":
            special = _add_option(task, scored)
        case "add_function":
            special = _add_function(task, project, targets, found)
        case "add_field":
            special = _add_field(task, project, targets)
        case "add_setting" | "add_file" if found and is_settings(found[0].path):
            special = Plan("add_setting", found[:1])
    return special or _edit(task, project, targets, scored)


def has_nothing_to_fix(task: Task, plan: Plan) -> bool:
    """Whether the task is to fix checks, though none fails and the prompt names no code."""
    names_code = any(task.has_identifier(piece.name) for piece in plan.pieces)
    return task.action == "fix_checks" and not (task.failures or names_code)


def _target_names(task: Task, project: Project) -> list[str]:
    words = (word for word in task.targets if not files_called(word, project.files))
    return list(dict.fromkeys(name for w in words if w[:1] != "-" for name in WORD.findall(w)))


def _targets(task: Task, project: Project) -> list[Piece]:
    """Returns the definitions that the model chose. In `Cart.total` the class only says where."""
    pieces = [p for name in _target_names(task, project) for p in meant(name, task, project)]
    owners = {piece.parent for piece in pieces}
    return [piece for piece in pieces if piece.name not in owners]


def _files_to_create(task: Task, project: Project) -> list[str]:
    if task.action not in ("add_file", "add_function"):
        return []
    new = task.new_files(project.files)
    sources = [path for path in new if language_of(path)]
    if task.action == "add_function":
        return sources[:1] if not task.named_files(project.files) else []
    chosen = {word.removeprefix("./") for word in task.targets}
    return [path for path in new if path in chosen] or sources[:1]


def _rename(task: Task, project: Project, targets: list[Piece]) -> Plan | None:
    new = task.new_name.rpartition(".")[2]
    is_value = keyword.iskeyword(new) or new in ("true", "false", "null")  # as in "debug -> true"
    if is_value or not new.replace("$", "_").isidentifier():
        return None
    names = [name for name in _target_names(task, project) if name != new]
    # A field may have no definition of its own. In "size of Box", the class only says where.
    fields = [n for n in names if any(f".{n}" in project.text(p) for p in project.mentioning(n))]
    defined = [piece.name for piece in targets if piece.name != new and piece.kind != "class"]
    classes = [piece.name for piece in targets if piece.name != new]
    others = [name for name in names if task.has_identifier(name) and project.mentioning(name)]
    if not (old := next(iter([*defined, *fields, *classes, *others]), "")):
        return None
    pieces = meant(old, task, project)
    # The name of a parameter or a variable is the affair of the function that the prompt names.
    functions = (p for word in task.words[:100] for p in project.defining(word))
    is_local = any(p.kind == "function" and whole_word(old).search(p.text) for p in functions)
    if not pieces and old not in fields and is_local:
        return None
    return Plan("rename", pieces, (old, new))


def _move(task: Task, project: Project, targets: list[Piece]) -> Plan | None:
    """Only a top-level Python definition is moved as it stands."""
    movable = [p for p in targets if not p.parent and p.path.endswith(".py")]
    if not movable:
        return None
    piece, where = movable[0], task.new_name
    paths = files_called(where, project.files) or _modules(where, project)
    if not paths and where.endswith(".py"):
        paths = [where if "/" in where else str(PurePath(piece.path).with_name(where))]
    paths = [path for path in paths if path.endswith(".py") and path != piece.path]
    return Plan("move", [piece], paths[:1]) if paths else None


def _move_file(task: Task, project: Project) -> Plan | None:
    paths = [path for word in task.targets for path in files_called(word, project.files)]
    if not len(paths) == len(set(task.targets) - {task.new_name}) == 1:
        return None
    if task.new_name not in task.new_files(project.files):
        return None
    old, new = PurePath(paths[0]), task.new_name
    return Plan("move_file", (), (paths[0], new if "/" in new else str(old.with_name(new))))


def _remove(task: Task, project: Project, targets: list[Piece], found: list[Piece]) -> Plan | None:
    if flags := [word for word in task.targets if word.startswith("--")]:
        users = [piece for piece in found if flags[0] in piece.text]
        return Plan("remove_flag", users[:1], flags[:1]) if users else None
    if targets:
        return Plan("remove", targets)
    paths = [word for word in task.targets if len(files_called(word, project.files)) == 1]
    return Plan("remove_file", found[:MAX_CANDIDATES], paths) if paths else None


def _add_option(task: Task, scored: list[tuple[float, Piece]]) -> Plan | None:
    """The code that reads the command line changes, with the function that the option is for."""
    entry = next((piece for _, piece in scored if is_command_line(piece)), None)
    if entry is None or not (flag := task.new_name.lstrip("-")):
        return None
    likely = (p for score, p in scored if score >= CLOSE * scored[0][0] and p.kind == "function")
    called = [piece for piece in likely if piece != entry and f"{piece.name}(" in entry.text]
    return Plan("add_option", [entry, *called[:1]], (flag,))


def _add_function(
    task: Task, project: Project, targets: list[Piece], found: list[Piece]
) -> Plan | None:
    """The first piece is the one that the new function follows; the others may have to call it."""
    name = task.new_name
    if any(piece.name == name for piece in targets):
        return None
    if not name or not (after := _neighbour(task, project, targets, found)):
        return None
    beside = (p for p in project.pieces(after.path) if p.parent == after.parent)
    if existing := [piece for piece in beside if piece.name == name]:
        return Plan("rewrite", existing)
    if not after.parent and hasattr(builtins, name) and not task.has_identifier(name):
        return None
    callers = [p for p in targets if p.kind == "function" and task.has_identifier(p.name)]
    return Plan("add_function", [after, *callers], (name,))


def _neighbour(
    task: Task, project: Project, targets: list[Piece], found: list[Piece]
) -> Piece | None:
    """Returns the last method of the chosen class, or the last definition of the likeliest file."""
    owners = re.findall(rf"(\w+)\.{re.escape(task.new_name)}\b", task.text)
    named = [p for word in (*owners, *task.targets) for p in project.defining(word.title())]
    for owner in (piece for piece in (*targets, *named) if piece.kind == "class"):
        if methods := [p for p in project.pieces(owner.path) if p.parent == owner.name]:
            return max(methods, key=lambda piece: piece.end)
    paths = task.named_files(project.files)
    paths += [path for word in (*task.targets, *task.words) for path in _modules(word, project)]
    paths += [piece.path for piece in (*project.defining(task.new_name), *targets, *found)]
    if task.new_name.startswith("test"):
        stems = [PurePath(path).stem for path in paths]
        tests = [path for path in project.files if is_test(path)]
        paths = sorted(tests, key=lambda path: not any(stem in path for stem in stems)) + paths
    for path in paths:
        pieces = [p for p in project.pieces(path) if not p.parent and not is_settings(path)]
        defined = [p for p in pieces if p.kind in ("function", "class") and p.name != "main"]
        if defined or pieces:
            return max(defined or pieces, key=lambda piece: piece.end)
    return None


def _modules(word: str, project: Project) -> list[str]:
    return [path for path in project.sources if PurePath(path).stem == word.lower()]


def _add_field(task: Task, project: Project, targets: list[Piece]) -> Plan | None:
    """The constructor of the class changes first, or the class itself if it has none."""
    words = (*_target_names(task, project), *task.words[:100])
    names = (name for w in words for name in (w, w.title(), w.title().removesuffix("s")))
    owner = next((p for name in names for p in project.defining(name) if p.kind == "class"), None)
    if owner is None:
        return None
    members = (p for p in project.pieces(owner.path) if p.parent == owner.name)
    first = next((p for p in members if p.name in CONSTRUCTORS), owner)
    others = [piece for piece in targets if piece.kind == "function" and piece != first]
    return Plan("rewrite", [first, *others][:MAX_TARGETS])


def _edit(
    task: Task, project: Project, targets: list[Piece], scored: list[tuple[float, Piece]]
) -> Plan:
    """A small model also gives ordinary words as targets, so it has to choose those again."""
    scores = {piece: score for score, piece in scored}

    def rank(piece: Piece) -> tuple[bool, float]:
        """Of functions with one name, the one that is yet to be written is meant."""
        is_stub = bool(heading_of_stub(piece.path, piece.flat))
        return is_stub and not is_overridden(piece, project), scores.get(piece, 0)

    best: dict[str, Piece] = {}
    for piece in targets:
        if rewritable(piece) and not is_settings(piece.path):
            same = best.setdefault(piece.name, piece)
            best[piece.name] = max(same, piece, key=rank)
    sure = [p for p in best.values() if p.kind == "function" or task.has_identifier(p.name)]
    if sure and (task.action == "add_parameter" or any(map(task.has_identifier, best))):
        return Plan("rewrite", sure)
    close = _candidates(scored, task) if scored else []
    if any(is_settings(piece.path) for piece in close):  # the model chooses those by their place
        return Plan("choose", close)
    return Plan("choose", list(dict.fromkeys([*(best.get(p.name, p) for p in close), *sure])))


def _candidates(scored: list[tuple[float, Piece]], task: Task) -> list[Piece]:
    best, first = scored[0]
    share = CLOSE if is_settings(first.path) else CLOSE_IN_CODE
    close = [piece for score, piece in scored[:MAX_CANDIDATES] if score >= share * best]
    if not any(word.isdigit() for word in task.words):
        return close
    # A new number belongs in the constant, not where that is used.
    constants = [piece.name for piece in close if piece.kind == "setting" and piece.name.isupper()]
    return [p for p in close if p.kind == "setting" or not any(c in p.text for c in constants)]


def _evidence(found: list[Piece], project: Project) -> list[Piece]:
    """Returns the best pieces that can be read in a few seconds, with their constants."""
    best = [piece for piece in found if not piece.is_import]
    for script in (piece for piece in best[:1] if piece.kind == "paragraph"):
        best[1:1] = (
            p for p in project.pieces(script.path) if p.name and f"{p.name}(" in script.text
        )
    wanted = dict.fromkeys(p for each in best for p in (each, *needed_by(each, project, 4)))
    sizes = accumulate(len(piece.text) + 30 for piece in wanted)
    fitting = sum(size < MAX_EVIDENCE for size in sizes)
    return list(wanted)[: max(fitting, 2)]
