"""Looks up a symbol's definition, references or hover text by its name."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from kthulu.codeintel.lsp.server import MAX_OPEN_FILES, LanguageServer, path_of, read_source
from kthulu.codeintel.symbols import Definition, symbols
from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line
from kthulu.workspace.guard import Guard

MAX_POSITIONS = 20
MAX_REFERENCES = 100
MAX_DEFINITIONS = 5
DEFINITION_LINES = 20
MAX_HOVER_LENGTH = 2000
MAX_OTHER_FILES = MAX_OPEN_FILES - 1


class Location(NamedTuple):
    path: Path
    line: int
    """Lines count from 0."""


async def answer(action: str, path: Path, symbol: str, server: LanguageServer) -> str:
    guard = server.guard
    if (text := read_source(path)) is None:
        raise ToolError(f"{guard.show(path)} is not source code of up to 2 MB.")
    name, positions, notes = _locate(symbol, path, text, guard)
    server.set_text(path, text)
    # ty knows the whole project. Others, without an index or a tsconfig, know what is open.
    if action != "hover" and server.program != "ty":
        others = await server.mentions([name], path, MAX_OTHER_FILES)
        for other in others.items():
            server.set_text(*other)
        if server.program == "clangd":
            for each in others:
                await server.errors(each)  # it is in the index once it is parsed
            if len(others) == MAX_OTHER_FILES:
                notes.append(
                    f"[Only the nearest {MAX_OTHER_FILES} files that name it were searched.]"
                )
    if busy := await server.loaded():
        notes.append(f"[This may be incomplete. The server is still busy: {one_line(busy, 100)}]")
    found = ""
    for line, column in positions[:MAX_POSITIONS]:  # one in a comment or a string gives nothing
        position = {"line": line, "character": column}
        if action == "references":
            context = {"includeDeclaration": True}
            reply = await server.ask(action, path, position=position, context=context)
            found = _references(_locations(reply, guard), guard)
        elif action == "definition":
            reply = await server.ask(action, path, position=position)
            # From a definition, clangd leads back to the prototype.
            own = _defined_at(Location(path, line), text, name)
            is_own = reply and own and own.kind != "prototype"
            places = [Location(path, line)] if is_own else _locations(reply, guard)
            found = "\n\n".join(_definition(p, name, guard) for p in places[:MAX_DEFINITIONS])
        else:
            reply = await server.ask(action, path, position=position)
            found = _hover((reply or {}).get("contents") or "").strip()[:MAX_HOVER_LENGTH]
        if found:
            break
    return "\n".join([found or f"The server has no {action} for {name}. Try Grep.", *notes])


def _locate(
    symbol: str, path: Path, text: str, guard: Guard
) -> tuple[str, list[tuple[int, int]], list[str]]:
    """Return the bare name, its positions with the best first, and notes for the model."""
    written, number, *_ = (*re.split(r":(\d{1,9})$", symbol.strip()), "")
    # Models also write `def run(self)` and `@cache`.
    words = re.sub(r"(?s)[(<].*", "", written).split() or [""]
    parts = re.findall(r"[\w$#~]+", words[-1])
    if not parts:
        raise ToolError("symbol must be a name such as parse, Parser.parse or, by line, parse:42.")
    name, lines = parts[-1], text.split("\n")

    def uses(names: Sequence[str], line: int = int(number or 0)) -> list[tuple[int, int]]:
        joined = r"(?:\??\.|::|->)".join(map(re.escape, names))
        pattern = re.compile(rf"(?<![\w$]){joined}(?![\w$])")
        hits = ((n, hit) for n, row in enumerate(lines) for hit in pattern.finditer(row))
        return [(n, hit.end() - len(name)) for n, hit in hits if line in (0, n + 1)]

    everywhere = uses([name])
    if not everywhere:
        where = guard.show(path)
        if rows := {n + 1 for n, _ in uses([name], 0)}:
            nearest = sorted(sorted(rows, key=lambda n: abs(n - int(number)))[:5])
            choices = ", ".join(f"{name}:{n}" for n in nearest)
            raise ToolError(f"{name} is not on line {number} of {where}. The nearest: {choices}")
        raise ToolError(f"{name} does not appear in {where}. Give a file that defines or uses it.")
    definitions = symbols(path.name, text).definitions
    defined = [
        each
        for each in definitions
        if f".{each.qualified}".endswith("." + ".".join(parts))
        and (each.line - 1, each.column) in everywhere
    ]
    defined.sort(key=lambda each: (each.local, each.kind == "prototype", each.depth))
    # `Other.run` must not be answered with the `run` that this file defines.
    declared = {(d.line - 1, d.column) for d in definitions}
    loose = [each for each in everywhere if each not in declared]
    found = [*((d.line - 1, d.column) for d in defined), *uses(parts), *loose]
    notes = []
    if rest := [f"{d.qualified}:{d.line}" for d in defined[1:6] if d.kind != "prototype"]:
        notes.append(f"[This is for line {defined[0].line}. Others: {', '.join(rest)}]")
    # The protocol counts in UTF-16 code units, of which an emoji takes two.
    units = [(n, len(lines[n][:at].encode("utf-16-le")) // 2) for n, at in dict.fromkeys(found)]
    return name, units, notes


def _defined_at(place: Location, text: str, name: str) -> Definition | None:
    found = symbols(place.path.name, text).definitions
    return next((d for d in found if (d.line - 1, d.name) == (place.line, name)), None)


def _locations(reply: Any, guard: Guard) -> list[Location]:
    places = {
        Location(
            path_of(each.get("uri") or each["targetUri"]),
            (each.get("range") or each["targetSelectionRange"])["start"]["line"],
        )
        for each in ([reply] if isinstance(reply, dict) else reply or [])
    }
    names = {path: (str(path), str(path.resolve())) for path, _ in places}
    return sorted(place for place in places if not any(map(guard.withholds, names[place.path])))


def _text(path: Path, guard: Guard) -> str:
    """Read a file, or return "" for one outside the project that Read would not show."""
    return (read_source(path) or "") if guard.may_read(path.resolve()) else ""


def _definition(place: Location, name: str, guard: Guard) -> str:
    title, text = f"{guard.show(place.path)}:{place.line + 1}", _text(place.path, guard)
    if not text:
        return f"{title} (outside the project; hover gives its signature)"
    found = _defined_at(place, text, name)
    start, end = (found.start, found.end) if found else (place.line + 1, place.line + 1)
    shown = text.split("\n")[start - 1 : end][:DEFINITION_LINES]
    rest = [f"[It continues to line {end}.]"] if end - start >= DEFINITION_LINES else []
    return "\n".join([title, *(line[:300] for line in shown), *rest])


def _references(places: Sequence[Location], guard: Guard) -> str:
    result = []
    for path, group in groupby(places[:MAX_REFERENCES], lambda place: place.path):
        lines = _text(path, guard).split("\n")
        for _, n in group:
            result.append(f"{guard.show(path)}:{n + 1}: {one_line(''.join(lines[n : n + 1]), 160)}")
    if len(places) > MAX_REFERENCES:
        result.append(f"[and {len(places) - MAX_REFERENCES:,} more]")
    return "\n".join(result)


def _hover(contents: Any) -> str:
    if isinstance(contents, list):
        return "\n".join(map(_hover, contents))
    return str(contents["value"] if isinstance(contents, dict) else contents)
