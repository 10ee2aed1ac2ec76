"""Parses a shell command line into its simple commands and redirections."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_PLAIN = {"program", "list", "pipeline", "subshell", "redirected_statement", "comment"}
_PLAIN |= {"command", "command_name", "file_redirect", "file_descriptor", "number"}
_PLAIN |= {"word", "string", "string_content", "raw_string", "concatenation"}
_COMMANDS = ("command", "declaration_command", "unset_command")
_OPENING = r"if|then|else|elif|do|while|until|!"
_RESERVED = rf"{_OPENING}|fi|done|for|select|case|esac|function|[{{}}]"


class Word(Struct, frozen=True):
    text: str
    """The word without its quotes."""
    known: bool = True
    """This is False when the shell computes the word from a variable, substitution or braces."""
    glob: bool = False


class SimpleCommand(Struct, frozen=True):
    words: tuple[Word, ...]
    variables: tuple[str, ...] = ()
    """The assignments that come before the command, or stand alone."""
    input: str | None = None
    """A here-document or here-string."""

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]


class CommandLine(Struct, frozen=True):
    parts: tuple[SimpleCommand, ...]
    reads: tuple[Word, ...]
    writes: tuple[Word, ...]
    plain: bool
    """The line has only literal commands, joined by pipes and lists."""
    sure: bool
    """This is False where the grammar and bash may disagree. `parts` then lists too much."""


@lru_cache(maxsize=32)
def parse(command: str) -> CommandLine:
    parts: list[SimpleCommand] = []
    reads: list[Word] = []
    writes: list[Word] = []
    source = command.encode(errors="replace")
    root = _parser().parse(source).root_node
    plain, sure = True, not root.has_error and not re.search(r"\S\\\n|[^\S \t\n]", command)
    for node in _named_nodes(root):
        plain = plain and node.type in _PLAIN
        sure = sure and not _hides_a_command(node, source)
        if node.type in _COMMANDS:
            parts.append(_simple_command(node))
        elif node.type == "variable_assignment" and node.parent and node.parent.type != "command":
            parts.append(SimpleCommand((), (_text(node),)))
        elif node.type == "for_statement":  # it assigns too
            parts.append(SimpleCommand((), (_text(node.child_by_field_name("variable")) + "=",)))
        elif node.type == "file_redirect":
            operator = next((c.type for c in node.children if not c.is_named), "")
            for target in map(_word, node.children_by_field_name("destination")[:1]):
                if not (operator.endswith("&") and re.fullmatch(r"\d+-?|-", target.text)):
                    (reads if operator == "<" else writes).append(target)
    if not sure:
        parts += _parse_roughly(command)
    return CommandLine(tuple(parts), tuple(reads), tuple(writes), plain and sure, sure)


@cache
def _parser() -> "Parser":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def _named_nodes(root: "Node") -> Iterator["Node"]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(node.named_children)


def _text(node: "Node | None") -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _hides_a_command(node: "Node", source: bytes) -> bool:
    """Return whether the grammar, with no error, reads this node differently from bash."""
    match node.type:
        case "heredoc_redirect":
            return _is_misread_heredoc(node, source)
        case "command_name":  # after `!` or `time`, it takes `{` and `if` for programs
            start = source[node.start_byte : node.start_byte + 80].decode(errors="replace")
            return bool(re.match(rf"((time|coproc) +(\S+ +)?)?({_RESERVED})(?![^\s;&|)])", start))
        case "simple_expansion":  # after a lone `$`, it takes the next word for the name
            return len(_text(node).split()) > 1
        case "command_substitution":
            return bool(re.match(r"`[^`]*\\[`$\\]", _text(node)))
        case "word" | "regex" | "extglob_pattern":  # also a line that starts with a backslash
            return bool(re.search(r"\n|`|[$<>]\(", _text(node)))
        case "command" | "file_redirect" | "herestring_redirect":  # run on into the next line
            return any(b"\n" in gap.replace(b"\\\n", b"") for gap in _gaps(node, source))
    return False


def _is_misread_heredoc(node: "Node", source: bytes) -> bool:
    """Return whether the grammar ended it at an indented marker, or missed a substitution."""
    child = {each.type: each for each in node.children}
    if (end := child.get("heredoc_end")) is None:
        return True
    indent = source[source.rfind(b"\n", 0, end.start_byte) + 1 : end.start_byte]
    after = source[end.end_byte : end.end_byte + 1]
    if indent.strip(b"\t" * ("<<-" in child)) or after not in (b"", b"\n", b")"):
        return True
    body = child.get("heredoc_body")
    if body is None or re.search(r"['\"\\]", _text(child.get("heredoc_start"))):
        return False
    unread = (re.sub(rb"\\.", b"", gap) for gap in _gaps(body, source))
    return "`" in _text(body) or any(b"$(" in gap for gap in unread)


def _gaps(node: "Node", source: bytes) -> Iterator[bytes]:
    """Yield a node's text outside the children that the grammar has read."""
    at = node.start_byte
    for child in (each for each in node.children if each.type != "heredoc_content"):
        yield source[at : child.start_byte]
        at = child.end_byte
    yield source[at : node.end_byte]


def _simple_command(node: "Node") -> SimpleCommand:
    redirects = [child for child in node.named_children if child.type.endswith("_redirect")]
    # The grammar hangs `a && b > f c` on the whole list; bash gives `> f` and `c` to `b`.
    outer = node.parent
    while outer and outer.end_byte == node.end_byte and outer.type != "redirected_statement":
        outer = outer.parent
    if outer and outer.type == "redirected_statement":
        redirects += (child for child in outer.named_children if child.type.endswith("_redirect"))
    words, variables, given = list[Word](), list[str](), None
    for child in node.children:
        if child.type == "variable_assignment" and node.type == "command":
            variables.append(_text(child))
        elif not child.type.endswith("_redirect"):
            words.append(_word(child))
    for redirect in redirects:
        words += map(_word, redirect.children_by_field_name("destination")[1:])
        words += map(_word, redirect.children_by_field_name("argument"))
        for child in redirect.named_children:
            if child.type == "heredoc_body":
                given = _text(child)
            elif redirect.type == "herestring_redirect":
                given = _word(child).text
    return SimpleCommand(tuple(words), tuple(variables), given)


def _word(node: "Node") -> Word:
    text = _text(node)
    match node.type:
        case "raw_string":
            return Word(text[1:-1])
        case "string":
            known = all(child.type == "string_content" for child in node.named_children)
            return Word(re.sub(r'\\([$`"\\])', r"\1", text[1:-1]), known)
        case "command_name" | "concatenation":
            pieces = [_word(child) for child in node.children]
            bare = "".join(_text(c) if c.type == "word" else "x" for c in node.children)
            braces = "{" in bare and ("," in bare or ".." in bare)
            known = all(piece.known for piece in pieces) and not braces
            return Word("".join(p.text for p in pieces), known, any(p.glob for p in pieces))
        case "word" | "number" | "variable_name":
            glob = bool(re.search(r"[*?\[]", re.sub(r"\\.", "", text)))
            return Word(re.sub(r"\\(.)", r"\1", text), not node.named_children, glob)
    return Word(text, known=not node.is_named and text != "$")


def _parse_roughly(command: str) -> Iterator[SimpleCommand]:
    joined = re.sub(r"\{[^\s{},]*,[^\s{}]*\}", "$braces", command.replace("\\\n", ""))
    joined = re.sub(r"(?<=[<>])&", "", joined)
    for piece in re.split(r"[;&|\n()`{}]", joined):
        texts = re.sub(r"['\"\\]", "", piece).split()
        while texts and re.fullmatch(rf"{_OPENING}|\w+=.*|\d*[<>].*", texts[0]):
            texts.pop(0)
        if texts:
            yield SimpleCommand(tuple(Word(text, known="$" not in text) for text in texts))
