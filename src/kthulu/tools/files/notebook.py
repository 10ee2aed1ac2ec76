"""A Jupyter notebook as its cells and their output, without the JSON and encoded pictures."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from kthulu.workspace.capture import strip_terminal_codes

MAX_OUTPUT = 2000
_Lines = str | list[str]


class _Output(Struct):
    text: _Lines = ""
    data: dict[str, Any] = field(default_factory=dict)
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = field(default_factory=list)


class _Cell(Struct):
    cell_type: str
    source: _Lines = ""
    outputs: list[_Output] = field(default_factory=list)


class _Notebook(Struct):
    cells: list[_Cell]


def notebook_text(content: str) -> str | None:
    """Return the cells as text, or None for invalid JSON, such as in a merge conflict."""
    try:
        cells = msgspec.json.decode(content, type=_Notebook).cells
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    parts = ["[A notebook, shown cell by cell. The file is JSON: Edit matches that, line by line.]"]
    for number, cell in enumerate(cells, 1):
        parts += [f"[Cell {number}: {cell.cell_type}]", _joined(cell.source)]
        if printed := "\n".join(part for each in cell.outputs for part in _shown(each)):
            half = MAX_OUTPUT // 2
            cut = f"{printed[:half]}\n…\n{printed[-half:]}"
            parts += ["[Output]", printed if len(printed) <= MAX_OUTPUT else cut]
    return "\n".join(parts)


def _shown(output: _Output) -> Iterator[str]:
    failure = "\n".join(output.traceback) or (output.ename and f"{output.ename}: {output.evalue}")
    if text := _joined(output.text or output.data.get("text/plain") or failure):
        yield strip_terminal_codes(text.encode("utf-8", "replace"))
    yield from (f"[A picture: {kind}]" for kind in output.data if kind.startswith("image/"))


def _joined(lines: object) -> str:
    return ("".join(map(str, lines)) if isinstance(lines, list) else str(lines)).rstrip("\n")
