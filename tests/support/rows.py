"""Reading a terminal's styled rows."""

import io

from rich.console import Console

CONSOLE = Console(file=io.StringIO())


def to_fragments(row):
    """Returns each run of text with the names of its colour and attributes."""
    base = CONSOLE.get_style(row.style or "none")
    return [(_name(base + each.style), each.text) for each in row.render(CONSOLE) if each.text]


def _name(style):
    names = ("bold", "dim", "italic", "underline", "strike", "reverse")
    color = [f"ansi{style.color.name}"] if style.color else []
    return " ".join([*color, *(name for name in names if getattr(style, name))])
