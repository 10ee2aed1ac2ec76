"""Extracts a source file's definitions and references, loading a parser only when used."""

import re
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from kthulu.codeintel.languages import Language, language_of
from kthulu.protocol.text import one_line

if TYPE_CHECKING:
    import tree_sitter
    from tree_sitter import Node

MAX_SOURCE_SIZE = 1_000_000
"""A larger file is taken to be generated, and is not parsed."""
MAX_DEPTH = 150
"""Deeper syntax is skipped, since a query's time grows with the square of the depth."""
MAX_SIGNATURE_WIDTH = 120
CLASSES = ("class", "struct", "interface", "enum", "impl")
FUNCTIONS = ("function", "method")
_WRAPPERS = ("decorated_definition", "export_statement", "template_declaration")


class Definition(Struct, frozen=True, array_like=True):
    """Locates a definition, with lines counted from 1."""

    name: str
    kind: str
    """This is in CLASSES or FUNCTIONS, or module, type, variable, property, macro or prototype."""
    start: int
    """The first line includes any decorators."""
    end: int
    line: int
    """This is the line of the name."""
    column: int
    """This is the name's offset in its line, in characters from 0."""
    parent: str
    """This is the dotted name of the enclosing scope, empty at the top level."""
    depth: int
    """This many definitions enclose it."""
    local: bool
    """A local definition is one inside a function."""
    signature: str

    @property
    def qualified(self) -> str:
        return f"{self.parent}.{self.name}" if self.parent else self.name


class Symbols(Struct, frozen=True, array_like=True):
    definitions: tuple[Definition, ...] = ()
    """Definitions are in file order."""
    references: dict[str, int] = field(default_factory=dict)
    """This counts how often each name is called, imported or used as a type."""


def symbols(file_name: str, text: str) -> Symbols:
    """Extract what can be read even from broken code, or nothing for an unknown language."""
    language = language_of(file_name)
    if language is None or len(text) > MAX_SOURCE_SIZE:
        return Symbols()
    from tree_sitter import Parser, QueryCursor

    grammar, query = _load_grammar(language)
    source = text.encode("utf-8", "replace")
    tree = Parser(grammar).parse(source)
    cursor = QueryCursor(query)
    cursor.set_max_start_depth(MAX_DEPTH)
    used: list[Node] = []
    found: dict[int, tuple[int, dict[str, list[Node]]]] = {}
    for pattern, captures in cursor.matches(tree.root_node):
        if "use" in captures:
            used += captures["use"]
        else:  # of two patterns that match one name, the earlier says more
            at = captures["name"][0].start_byte
            if at not in found or pattern < found[at][0]:
                found[at] = pattern, captures
    uses = Counter(source[n.start_byte : n.end_byte] for n in used if n.start_byte not in found)
    references = {name.decode("utf-8", "replace"): count for name, count in uses.items()}
    return Symbols(_definitions([each for _, each in found.values()], source), references)


def syntax_tree(file_name: str, source: bytes) -> "tree_sitter.Tree":
    """Parse a file whose language is known to have a grammar."""
    from tree_sitter import Parser

    language = language_of(file_name)
    assert language is not None
    return Parser(_load_grammar(language)[0]).parse(source)


def _definitions(matches: "list[dict[str, list[Node]]]", source: bytes) -> tuple[Definition, ...]:
    def text(start: int, end: int) -> str:
        return source[start : min(end, start + 2000)].decode("utf-8", "replace")

    kinds = ((next(k for k in each if k not in ("name", "owner")), each) for each in matches)
    nodes = [(each[kind][0], kind, each) for kind, each in kinds]
    result: list[Definition] = []
    around: list[tuple[int, Definition]] = []
    for node, kind, each in sorted(nodes, key=lambda n: (n[0].start_byte, -n[0].end_byte)):
        while around and around[-1][0] < node.end_byte:
            around.pop()
        outer = around[-1][1] if around else None
        name, scopes = _innermost(each["name"][0])
        owners = [text(n.start_byte, n.end_byte) for n in (*each.get("owner", ()), *scopes)]
        owners = [re.sub(r"[<\[].*|[*&\s]", "", owner) for owner in owners]
        if kind == "function" and (owners or (outer and outer.kind in CLASSES)):
            kind = "method"
        whole = node
        while (above := whole.parent) and above.type in _WRAPPERS:
            whole = above
        # Points are indexed, not read by attribute, which crashes some releases of the binding.
        row, offset = name.start_point[0], name.start_point[1]
        head = max(node.start_byte, name.start_byte - offset)
        definition = Definition(
            name=one_line(text(name.start_byte, name.end_byte), 200),
            kind=kind,
            start=whole.start_point[0] + 1,
            end=node.end_point[0] + (node.end_point[1] > 0),
            line=row + 1,
            column=len(
                source[name.start_byte - offset : name.start_byte].decode("utf-8", "replace")
            ),
            parent=".".join([outer.qualified, *owners] if outer else owners),
            depth=len(around),
            local=outer is not None and (outer.local or outer.kind in FUNCTIONS),
            signature=_signature_prefix(node, head, source)
            + _signature(node, text(head, _body_start(node))),
        )
        if definition.name:
            result.append(definition)
            around.append((node.end_byte, definition))
    return tuple(result)


def _innermost(node: "Node") -> "tuple[Node, list[Node]]":
    """Return the name in `*Outer::name(int)` or `Name<T>`, and the scopes before it."""
    scopes = []
    while node.named_child_count and node.type not in ("destructor_name", "operator_name"):
        inner = next(filter(None, map(node.child_by_field_name, ("declarator", "name"))), None)
        if inner is None and node.type.endswith("_declarator"):
            inner = node.named_children[-1]
        if (inner := inner or node.child_by_field_name("type")) is None:
            break
        scopes += node.children_by_field_name("scope")
        node = inner
    return node, scopes


def _body_start(node: "Node") -> int:
    for holder in (node, node.child_by_field_name("value"), node.child_by_field_name("right")):
        if holder and (body := holder.child_by_field_name("body")):
            comment = next((c for c in holder.children if c.type == "comment"), body)
            return min(body.start_byte, comment.start_byte)
    return node.end_byte


def _signature_prefix(node: "Node", head: int, source: bytes) -> str:
    """Return the part of a signature before `head`: Go's keyword, or a C return type."""
    if node.type in ("type_spec", "type_alias", "const_spec", "var_spec"):
        return node.type.partition("_")[0] + " "
    if node.type == "function_definition" and node.child_by_field_name("declarator"):
        before = one_line(source[node.start_byte : head][:200].decode("utf-8", "replace"), 60)
        return before + " " * before[-1:].isalnum()
    return ""


def _signature(node: "Node", head: str) -> str:
    if "\n" in head and _body_start(node) == node.end_byte and not head.endswith(");"):
        head = head.partition("\n")[0]
    tight = re.sub(r"(?<=[(\[])\s+|,?\s+(?=[)\]])", "", one_line(head, 2 * MAX_SIGNATURE_WIDTH))
    return one_line(tight.rstrip(" :;{"), MAX_SIGNATURE_WIDTH)


@cache
def _load_grammar(language: Language) -> "tuple[tree_sitter.Language, tree_sitter.Query]":
    import tree_sitter

    module, _, function = language.grammar.partition(".")
    grammar = tree_sitter.Language(getattr(import_module(f"tree_sitter_{module}"), function)())
    folder = Path(__file__).with_name("queries")
    source = "".join((folder / f"{name}.scm").read_text("utf-8") for name in language.queries)
    return grammar, tree_sitter.Query(grammar, source)
