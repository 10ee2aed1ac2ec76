"""A Jupyter notebook as the text of its cells, and the way back from edited text to its JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from kthulu.protocol.errors import ToolError
from kthulu.workspace.capture import strip_terminal_codes

MAX_OUTPUT = 2000
_HEADER = re.compile(r"^\[Cell(?: (\d{1,9}))?: (code|markdown|raw)\]$\n?", re.MULTILINE)
_INTRODUCTION = "[A notebook. Edit its cells as shown; a line like [Cell: code] starts a new one.]"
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


def notebook_text(content: str, *, outputs: bool = True) -> str | None:
    """Return the cells as text, or None for invalid JSON, such as in a merge conflict."""
    try:
        cells = msgspec.json.decode(content, type=_Notebook).cells
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    parts = [_INTRODUCTION] if outputs else []
    for number, cell in enumerate(cells, 1):
        parts += [f"[Cell {number}: {cell.cell_type}]", _joined(cell.source)]
        if printed := outputs and "\n".join(part for each in cell.outputs for part in _shown(each)):
            half = MAX_OUTPUT // 2
            cut = f"{printed[:half]}\n…\n{printed[-half:]}"
            parts += ["[Output]", printed if len(printed) <= MAX_OUTPUT else cut]
    return "\n".join(parts) + "\n"


def as_notebook(before: str, written: str) -> str:
    """Return the JSON for what was written as cells or as JSON, or refuse to break the notebook."""
    import nbformat

    was_whole = notebook_text(before) is not None
    if before.strip() and not was_whole:
        return written  # it is being repaired
    if not written.lstrip().startswith("{"):
        written = _with_cells(before if was_whole else "", written.removeprefix(_INTRODUCTION))
    if notebook_text(written) is None:
        raise ToolError(
            "Nothing was changed: the notebook would no longer be JSON. Edit the text of its cells "
            "as Read shows it."
        )
    if not was_whole or nbformat.validator.isvalid(json.loads(before)):
        errors = nbformat.validator.iter_validate(json.loads(written))
        if was_whole and (error := next(errors, None)):
            raise ToolError(
                f"Nothing was changed: that is no valid notebook: {error.message[:200]}"
            )
    return written


def _with_cells(before: str, text: str) -> str:
    """Cells keep their ids, metadata and outputs, and the file keeps its layout."""
    from nbformat import v4

    notebook = json.loads(before) if before else v4.new_notebook()
    old = dict(enumerate(notebook["cells"], 1))
    stray, *fields = _HEADER.split(text)
    sources = [_joined(cell.get("source", "")) for cell in old.values()]
    if any(map(_HEADER.search, sources)):
        raise ToolError("Nothing was changed: a cell holds a [Cell] line. Change it with a script.")
    if stray.strip() or text.count("\n[Output]\n") > "\n".join(["", *sources]).count("\n[Output]"):
        raise ToolError(
            "Nothing was changed: all text must follow a line like [Cell 1: code], and outputs "
            "cannot be written."
        )
    given = [
        (int(n or 0), kind, _joined(source))
        for n, kind, source in zip(*[iter(fields)] * 3, strict=True)
    ]
    # Cells may have been renumbered, so the same text says more than the same number.
    kept: dict[int, Any] = {}
    for same_text, same_number in ((True, True), (True, False), (False, True)):
        for at, (number, _, source) in enumerate(given):
            fitting = (
                n
                for n in old
                if (sources[n - 1] == source, n == number) == (same_text, same_number)
            )
            if at not in kept and (found := next(fitting, None)):
                kept[at] = old.pop(found)
    notebook["cells"] = [
        _cell(kept.get(at), kind, source, notebook) for at, (_, kind, source) in enumerate(given)
    ]
    indent = re.match(r"\s*\{\n([ \t]*)", before or "{\n ")
    escapes = before.isascii() and bool(re.search(r"(?<!\\)\\u(?!00[0-7])", before))
    ending = before[len(before.rstrip()) :] if before else "\n"
    return json.dumps(notebook, indent=indent[1] if indent else None, ensure_ascii=escapes) + ending


def _cell(old: Any, kind: str, source: str, notebook: Any) -> Any:
    from nbformat import v4

    cell = old
    if old is None or old["cell_type"] != kind:
        cell = dict(sorted(getattr(v4, f"new_{kind}_cell")(source=[]).items()))
        cell |= {key: old[key] for key in ("id", "metadata", "source") if old and key in old}
        if notebook.get("nbformat_minor", 0) < 5:  # ids came with 4.5
            del cell["id"]
    was = cell.get("source", [])
    if source != _joined(was):
        source += "".join(was)[len(_joined(was)) :]  # the line breaks that Read does not show
        cell["source"] = source.splitlines(keepends=True) if isinstance(was, list) else source
    return cell


def _shown(output: _Output) -> Iterator[str]:
    failure = "\n".join(output.traceback) or (output.ename and f"{output.ename}: {output.evalue}")
    if text := _joined(output.text or output.data.get("text/plain") or failure):
        yield strip_terminal_codes(text.encode("utf-8", "replace"))
    yield from (f"[A picture: {kind}]" for kind in output.data if kind.startswith("image/"))


def _joined(lines: object) -> str:
    return ("".join(map(str, lines)) if isinstance(lines, list) else str(lines)).rstrip("\n")
