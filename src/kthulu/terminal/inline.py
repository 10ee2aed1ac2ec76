"""Renders inline Markdown: emphasis, code and links."""

import re
from functools import cache
from typing import TYPE_CHECKING

from rich.text import Text

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_MARKED = re.compile(r"[*_`\[\\~]")


def inline(source: str) -> Text:
    """Render one line, whose control characters the caller has already escaped."""
    if not _MARKED.search(source):
        return Text(source)
    text, opened = Text(), list[tuple[int, str]]()
    for token in _parser().parseInline(source)[0].children or ():
        if token.markup == "__":  # far more often Python's __init__ than bold
            text.append("__")
        elif token.nesting == 1:
            opened.append((len(text), str(token.attrs.get("href", ""))))
        elif token.nesting == -1:
            start, address = opened.pop()
            text.stylize(_STYLES[token.type.removesuffix("_close")], start)
            if address and address != text.plain[start:]:  # a label may lie about where it leads
                text.append(f" ({address})", "dim")
        else:
            text.append(token.content, "cyan" if token.type == "code_inline" else None)
    return text


def closing_marks(source: str) -> str:
    """Return the marks that would close the code or bold span left open in `source`."""
    outside = source.split("`")[::2]
    bold = sum(part.count("**") for part in outside) % 2
    return "`" * (source.count("`") % 2) + "**" * bold


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # No HTML, which would swallow List<T>, and no entities, which could spell a control character.
    rules = ["emphasis", "backticks", "strikethrough", "link", "escape"]
    return MarkdownIt("zero").enable(rules)
