"""Colours code a line at a time, at a cost that does not grow with the block."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from rich.text import Text

if TYPE_CHECKING:
    from pygments.lexer import Lexer

_STYLES = {
    "Token.Comment.Preproc": "magenta",
    "Token.Comment": "dim",
    "Token.Keyword.Type": "cyan",
    "Token.Keyword": "magenta",
    "Token.Operator.Word": "magenta",
    "Token.Literal.String": "green",
    "Token.Literal.Number": "red",
    "Token.Name.Function": "bold",
    "Token.Name.Class": "bold",
    "Token.Name.Builtin": "cyan",
    "Token.Name.Decorator": "cyan",
    "Token.Name.Tag": "cyan",
    "Token.Generic.Inserted": "green",
    "Token.Generic.Deleted": "red",
    "Token.Generic.Subheading": "cyan",
    "Token.Generic.Heading": "bold",
}
_MULTILINE_TOKENS = ("Token.Literal.String", "Token.Comment.Multiline")
MAX_LINE_LENGTH = 1000
"""Some lexers take seconds over a minified line."""


class Highlighter:
    def __init__(self, language: str) -> None:
        self._lexer = _lexer(language.lower())
        self._opener = ""
        """This is the line that opened the multi-line string or comment that is still open."""

    def line(self, code: str, *, finished: bool = True) -> Text:
        text = Text(code)
        if self._lexer is None or len(code) > MAX_LINE_LENGTH:
            return text
        skipped, inside = len(self._opener), False
        # Most lexers know a block comment only once it is closed.
        for at, kind, value in self._lexer.get_tokens_unprocessed(f"{self._opener}{code}\n*/\n"):
            start, end = at - skipped, at - skipped + len(value)
            if end > 0 and start < len(code) and (style := _style(kind)):
                text.stylize(style, max(start, 0), end)
            if end > len(code):
                inside = str(kind).startswith(_MULTILINE_TOKENS)
                break
        if finished:
            self._opener = (self._opener or f"{code}\n") if inside else ""
        return text


@cache
def _style(kind: object) -> str:
    return next((style for name, style in _STYLES.items() if str(kind).startswith(name)), "")


@lru_cache(64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language) if language else None
    except ClassNotFound:
        return None
