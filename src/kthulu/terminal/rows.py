"""A row is one styled line of the screen. Outside text enters one only through `literal`.

Styles use the terminal's own palette, with no background, black, white or blue, so the same
rows read well on a light and on a dark terminal.
"""

import io
from collections.abc import Iterable
from functools import cache

from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from kthulu.protocol.text import printable

MIN_WIDTH = 8
_CONSOLE = Console(file=io.StringIO(), width=80)  # rich wants one to resolve styles with


def literal(text: str, style: str = "") -> Text:
    """Make text safe to show, with escape sequences spelled out and markup not interpreted."""
    return Text(printable(text).expandtabs(4), style)


def wrap(text: Text, width: int, first: Text | str = "", rest: Text | str = "") -> list[Text]:
    """Wrap at words, prefixing the first row with `first` and the others with `rest`."""
    first = Text(first) if isinstance(first, str) else first
    rest = rest or " " * first.cell_len
    room = max(width - first.cell_len, MIN_WIDTH)
    if "\n" not in text.plain and text.cell_len <= room:
        return [Text.assemble(first, text)]
    lines = text.wrap(_CONSOLE, room, overflow="fold")
    for line in lines:
        line.rstrip()
    return [Text.assemble(rest if n else first, line) for n, line in enumerate(lines)]


def clip(row: Text, width: int) -> Text:
    row = row.copy()
    row.truncate(max(width, 1), overflow="ellipsis")
    return row


def to_ansi(rows: Iterable[Text], *, color: bool) -> str:
    parts = []
    for row in rows:
        for text, style in _runs(row):
            style = style if color else style.without_color
            parts.append(style.render(text, color_system=ColorSystem.STANDARD))
        parts.append("\n")
    return "".join(parts)


def to_fragments(row: Text) -> list[tuple[str, str]]:
    """Convert a row to prompt_toolkit's formatted text."""
    return [(_toolkit_style(style), text) for text, style in _runs(row)]


def _runs(row: Text) -> list[tuple[str, Style]]:
    base = _CONSOLE.get_style(row.style) if row.style else Style.null()
    return [(each.text, base + each.style) for each in row.render(_CONSOLE, end="") if each.text]


@cache
def _toolkit_style(style: Style) -> str:
    names = ("bold", "dim", "italic", "underline", "strike", "reverse")
    color = [f"ansi{style.color.name}"] if style.color else []
    return " ".join([*color, *(name for name in names if getattr(style, name))])
