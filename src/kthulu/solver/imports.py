"""Adds the Python imports that a small model forgets, and finds the names that it makes up."""

import ast
import builtins
import symtable
import sys

from kthulu.solver.code import parsed, parses
from kthulu.solver.project import Project

_STANDARD_MODULE_OF = {
    **dict.fromkeys(
        ("Counter", "OrderedDict", "defaultdict", "deque", "namedtuple"), "collections"
    ),
    **dict.fromkeys(("Any", "Dict", "Iterable", "List", "Optional", "Tuple", "Union"), "typing"),
    **dict.fromkeys(("dataclass", "field"), "dataclasses"),
    **dict.fromkeys(("date", "timedelta"), "datetime"),
    "Path": "pathlib",
    "Decimal": "decimal",
}


def checked(path: str, text: str, project: Project) -> str | None:
    """Adds missing imports. Refuses text that no longer parses or uses an unknown name."""
    old = project.text(path)
    if (not old or parses(path, old)) and not parses(path, text):
        return None
    return completed(path, text, project, old)


def completed(path: str, new: str, project: Project, old: str) -> str | None:
    """Returns the text with its missing imports, or None if it uses a name that exists nowhere."""
    if not path.endswith(".py"):
        return new
    needed = []
    for name in sorted(_unbound(new) - _unbound(old)):
        own = [p.path for p in project.defining(name) if not p.parent and p.path.endswith(".py")]
        if own and own[0] != path:
            needed.append(f"from {module_of(own[0])} import {name}")
        elif usual := _as_elsewhere(name, project):
            needed.append(usual)
        elif name in _STANDARD_MODULE_OF:
            needed.append(f"from {_STANDARD_MODULE_OF[name]} import {name}")
        elif name in sys.stdlib_module_names:
            needed.append(f"import {name}")
        else:
            return None
    if not needed:
        return new
    tree, lines = _tree(new), new.split("\n")
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    if imports:
        at, block = imports[-1].end_lineno or 0, needed
    elif ast.get_docstring(tree) is not None:
        at, block = tree.body[0].end_lineno or 0, ["", *needed]
    else:
        at, block = int(new.startswith("#!")), [*needed, "", ""]
    return "\n".join([*lines[:at], *block, *lines[at:]])


def _as_elsewhere(name: str, project: Project) -> str:
    """Returns how another of the project's files imports it."""
    for path in (path for path in project.mentioning(name)[:20] if path.endswith(".py")):
        for node in _tree(project.text(path)).body:
            if isinstance(node, ast.Import) or (
                isinstance(node, ast.ImportFrom) and not node.level
            ):
                node.names = [each for each in node.names if (each.asname or each.name) == name]
                if node.names:
                    return ast.unparse(node)
    return ""


def module_of(path: str) -> str:
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _unbound(source: str) -> set[str]:
    """Returns the names that are read as globals, and that the file does not define."""
    tables = parsed(lambda: [symtable.symtable(source, "", "exec")]) or []
    for table in tables:
        tables += table.get_children()
    names = [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]
    bound = {each.get_name() for each in names if each.is_assigned() or each.is_imported()}
    used = {each.get_name() for each in names if each.is_referenced()}
    return set() if "import *" in source else used - bound - {*dir(builtins), "__file__"}


def _tree(source: str) -> ast.Module:
    return parsed(lambda: ast.parse(source)) or ast.Module([], [])
