"""Breaks or blanks a function, in any language that is parsed."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from kthulu.codeintel.languages import language_of
from kthulu.codeintel.symbols import FUNCTIONS, Definition, symbols, syntax_tree

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_LINES = 60
_OPERATIONS = re.compile("binary|comparison|boolean_op|assignment|update|inc_|dec_|compound")
_OPERATORS = {
    "+": "-",
    "-": "+",
    "*": "+,/",
    "/": "*",
    "//": "%,*",
    "%": "/",
    "**": "*",
    "<": ">,<=",
    ">": "<,>=",
    "<=": ">=,<",
    ">=": "<=,>",
    "==": "!=",
    "!=": "==",
    "===": "!==",
    "!==": "===",
    "and": "or",
    "or": "and",
    "&&": "||",
    "||": "&&",
    "+=": "-=",
    "-=": "+=",
    "*=": "+=",
    "++": "--",
    "--": "++",
    "&": "|",
    "|": "&",
    "in": "not in",
    "not in": "in",
    "is": "is not",
    "is not": "is",
    "<<": ">>",
    ">>": "<<",
}
_PAIRS = (
    "True False,true false,min max,any all,some every,lower upper,toLowerCase toUpperCase"
    ",startswith endswith,startsWith endsWith,HasPrefix HasSuffix,lstrip rstrip,ljust rjust"
    ",floor ceil,keys values,first last,find rfind,indexOf lastIndexOf,break continue"
)
_OPPOSITES = {a: b for p in map(str.split, _PAIRS.split(",")) for a, b in (p, p[::-1])}
_REMOVABLE_CALL = re.compile(
    r"(?:abs|sorted|reversed|set|round|Math\.(?:abs|round))\(([\w.]+)\)"
    r"|(.+)\.(?:strip|lower|trim|toLowerCase)\(\)"
)
_NOT_IMPLEMENTED = {
    "Python": "raise NotImplementedError",
    "JavaScript": 'throw new Error("not implemented");',
    "TypeScript": 'throw new Error("not implemented");',
    "Go": 'panic("not implemented")',
    "Rust": "todo!()",
    "Java": "throw new UnsupportedOperationException();",
    "C#": "throw new System.NotImplementedException();",
    "C": "__builtin_trap();",
    "C++": "__builtin_trap();",
    "Ruby": "raise NotImplementedError",
}
_NO_OP = {"Python": "pass", "Ruby": "nil"}


class Function(NamedTuple):
    path: str
    definition: Definition
    text: str
    """The text is the function's complete lines."""


class Mutants(NamedTuple):
    """Each mutant is the complete text of the function."""

    broken: list[str]
    """Each of these has a mistake in one line."""
    blank: str = ""
    no_op: str = ""
    """This one silently does nothing, which only a test that checks results notices."""


def functions(path: str, text: str) -> Iterator[Function]:
    lines = text.split("\n")
    for each in symbols(path, text).definitions:
        is_test = each.name.lower().startswith("test") or "tests" in each.parent.split(".")
        fits = not (each.local or is_test) and each.end - each.start < MAX_LINES
        if each.kind in FUNCTIONS and fits:
            yield Function(path, each, "\n".join(lines[each.start - 1 : each.end]))


def mutants(function: Function, text: str) -> Mutants:
    """Returns the mutants of a function, given the text of its file."""
    language, source, own = language_of(function.path), text.encode(), function.text.encode()
    offset = source.find(own)
    found = _body(function, text, syntax_tree(function.path, source).root_node)
    if language is None or found is None:
        return Mutants([])
    holder, body = found

    def changed(start: int, end: int, new: str) -> str:
        return (own[: start - offset] + new.encode() + own[end - offset :]).decode()

    mutations = _mutations(body, _parameters(holder, source), source)
    broken = list(dict.fromkeys(changed(n.start_byte, n.end_byte, new) for n, new in mutations))
    statements = [each for each in body.named_children if "comment" not in each.type]
    if statements and language.name == "Python" and _is_docstring(statements[0]):
        statements = statements[1:]
    is_block = language.name in _NO_OP or source[body.start_byte] == ord("{")
    if not (statements and is_block):
        return Mutants(broken)
    # With the comments among them, which tell how it was done.
    later = (n for n in body.named_children if not _is_docstring(n) or n == statements[0])
    start = next(later).start_byte
    end = start + len(source[start : body.named_children[-1].end_byte].rstrip())
    stubs = _NOT_IMPLEMENTED[language.name], _NO_OP.get(language.name, "")
    return Mutants(broken, *(changed(start, end, stub) for stub in stubs))


def _body(function: Function, text: str, root: "Node") -> "tuple[Node, Node] | None":
    """Returns the syntax node that has the function's body, and that body."""
    own = function.definition
    point = own.line - 1, len(text.split("\n")[own.line - 1][: own.column].encode())
    node = root.descendant_for_point_range(point, (point[0], point[1] + 1))
    while node and node.start_point[0] >= own.start - 1 and node.end_point[0] <= own.end:
        for holder in (node, node.child_by_field_name("value"), node.child_by_field_name("right")):
            if holder and (body := holder.child_by_field_name("body")):
                return None if holder.has_error else (holder, body)
        node = node.parent
    return None


def _mutations(body: "Node", parameters: list[str], source: bytes) -> Iterator[tuple["Node", str]]:
    for node in _walk(body):
        if node.start_point[0] != node.end_point[0] or node.parent is None:
            continue
        code, around = _text(node, source), node.parent
        if not node.is_named and _OPERATIONS.search(around.type):
            yield from ((node, new) for new in _OPERATORS.get(code, "").split(",") if new)
        elif node.is_named and re.fullmatch("0|[1-9][0-9]{0,5}", code) and not node.child_count:
            yield node, str(int(code) + 1)
        elif code in _OPPOSITES and not node.child_count:
            yield node, _OPPOSITES[code]
        elif node.type == "identifier" and code in parameters and _is_read(node, around):
            yield from ((node, other) for other in parameters[:3] if other != code)
        elif re.fullmatch(r"not_operator|unary\w*", node.type) and re.match("not |!", code):
            yield node, code.removeprefix("not ").removeprefix("!")
        elif "call" in node.type and (inner := _REMOVABLE_CALL.fullmatch(code)):
            yield node, inner[1] or inner[2]


def _walk(top: "Node") -> Iterator["Node"]:
    """Yields a node and its descendants, skipping strings and comments."""
    waiting = [top]
    while waiting:
        node = waiting.pop()
        if not re.search("string|comment|regex", node.type):
            yield node
            waiting += reversed(node.children)


def _parameters(holder: "Node", source: bytes) -> list[str]:
    listed = holder.child_by_field_name("parameters")
    names = []
    for each in listed.named_children if listed else ():
        named = each.child_by_field_name("name") or each
        names += [_text(n, source) for n in _walk(named) if n.type == "identifier"][:1]
    return [name for name in names if name not in ("self", "cls")]


def _is_read(node: "Node", around: "Node") -> bool:
    naming = ("name", "attribute", *(["left"] if "assignment" in around.type else []))
    return all(around.child_by_field_name(field) != node for field in naming)


def _is_docstring(node: "Node") -> bool:
    inner = node.named_children[0] if node.type == "expression_statement" else node
    return inner.type == "string"


def _text(node: "Node", source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()
