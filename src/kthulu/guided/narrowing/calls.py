"""The calls that make sense for a kind of request, with real files and lines as their values."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kthulu.codeintel.languages import language_of
from kthulu.guided.narrowing.excerpts import Excerpt
from kthulu.protocol.messages import Json, ToolDefinition
from kthulu.solver.project import Piece, Project

Tools = Mapping[str, ToolDefinition]
Calls = tuple[ToolDefinition, ...]
MAX_LISTED = 200
"""The most values that one argument is held to."""
_IMPORT_OR_EXPORT = re.compile(r"(?:import|from|export|use|module\.exports|__all__)\b|.*require\(")


def editing(tools: Tools, project: Project, shown: Sequence[Excerpt], *, first: bool) -> Calls:
    """Functions are written anew, and other text by the line.

    At `first`, only the places themselves are open. Later, those that are still as they were
    shown, and the imports and exports: offered more, a model undoes what it has just done.
    """
    found = []
    for each in shown:
        text, is_source = project.text(each.path), language_of(each.path) is not None
        blocks = [piece for piece in each.pieces if is_source and _is_block(piece)]
        if any(first or f"{piece.text}\n" in text for piece in blocks):
            found.append(_only(tools["Define"], file_path=[each.path]))
        lines = _lines(project, each)
        if blocks:
            own = "\n".join(piece.text for piece in each.pieces if piece not in blocks).split("\n")
            lines = [n for n in lines if n in own or (not first and _IMPORT_OR_EXPORT.match(n))]
        if lines:
            found.append(_only(tools["Edit"], file_path=[each.path], old_string=lines))
    return tuple(found)


def reading(
    tools: Tools, project: Project, shown: Sequence[Excerpt], named: Sequence[str]
) -> Calls:
    """Allows Read of whole files only: given `limit`, a model reads a line at a time."""
    known = {each.path for each in shown}.difference(named)
    others = [path for path in project.files if path not in known]
    values = {"file_path": others} if 0 < len(others) <= MAX_LISTED else {}
    return (_only(tools["Read"], **values),)


def creating(tools: Tools, paths: Sequence[str]) -> Calls:
    return (_only(tools["Write"], file_path=paths),) if paths else ()


def _is_block(piece: Piece) -> bool:
    return piece.kind in ("function", "class") or (piece.kind == "setting" and "\n" in piece.text)


def _only(tool: ToolDefinition, **values: Sequence[object]) -> ToolDefinition:
    """Returns the tool with only these values for these arguments, and no optional others."""
    required = tool.input_schema["required"]
    properties: Json = {
        name: {"type": entry["type"], "enum": list(values[name])} if name in values else entry
        for name, entry in tool.input_schema["properties"].items()
        if name in values or name in required
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return replace(tool, description="", input_schema=schema)


def _lines(project: Project, shown: Excerpt) -> list[str]:
    """Returns each line that was shown, with as many above it as make it unique in the file."""
    text = project.text(shown.path)
    lines, found = text.split("\n"), []
    seen = {line.strip() for line in shown.text.split("\n")}
    # Given a function's first line to replace, a model writes the whole function after it.
    functions = filter(_is_block, project.pieces(shown.path))
    defined = {n + 1 for p in functions for n in range(p.start, p.end) if language_of(shown.path)}
    for end, line in enumerate(lines, 1):
        if line.strip() and line.strip() in seen and end not in defined:
            runs = ("\n".join(lines[start:end]) for start in range(end - 1, max(end - 5, -1), -1))
            found += [run for run in runs if text.count(run) == 1][:1]
    return found[:MAX_LISTED]
