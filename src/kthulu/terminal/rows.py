"""A row is one styled line of the screen. Outside text enters one only through `literal`.

Styles use the terminal's own palette, with no background, black, white or blue, so the same
rows read well on a light and on a dark terminal.
"""

import io
from collections.abc import Iterable

from rich.color import ColorSystem
from rich.console import Console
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
        base = _CONSOLE.get_style(row.style or "none")
        for each in row.render(_CONSOLE, end=""):
            style = base + each.style if color else (base + each.style).without_color
            parts.append(style.render(each.text, color_system=ColorSystem.STANDARD))
        parts.append("\n")
    return "".join(parts)
