"""Reads and applies a patch in the format of codex's `apply_patch`, which gpt-oss knows."""

import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from kthulu.protocol.errors import ToolError
from kthulu.tools.files.matching import not_found_error, reindented
from kthulu.tools.files.placeholders import refuse_elision
from kthulu.workspace.look_alike import folded

_ENVELOPE = re.compile(r"^[ \t]*\*{3} Begin Patch\s*\n(\s*\S.*)\n\s*\*{3} End Patch", re.S | re.M)
_HEADER = re.compile(r"\*{3} (Add|Update|Delete) File: *(\S.*)")
_LINE_NUMBERS = re.compile(r"-\d+(?:,\d+)? \+\d+(?:,\d+)?(?: @@.*)?")
_READINGS: tuple[Callable[[str], str], ...] = (str, str.rstrip, lambda line: folded(line).strip())
"""Lines are compared in each of these ways in turn, until one finds them."""


class Hunk(Struct):
    anchors: list[str] = []
    """Lines that come before it in the file, such as the heads of its class and its method."""
    lines: list[str] = []
    at_end: bool = False

    def side(self, signs: str) -> list[str]:
        return [
            line[1:] for line in "\n".join(self.lines).rstrip("\n").split("\n") if line[:1] in signs
        ]


class Section(Struct):
    kind: str
    """This is Add, Update or Delete."""
    path: str
    move_to: str = ""
    hunks: list[Hunk] = []


def parse(patch: str) -> list[Section]:
    if not (envelope := _ENVELOPE.search(patch.replace("\r\n", "\n"))):
        raise ToolError(
            "Nothing was changed: a patch starts with the line *** Begin Patch, then names a file, "
            "as in *** Update File: PATH, and ends with the line *** End Patch."
        )
    sections: list[Section] = []
    for line in envelope[1].split("\n"):
        if header := _HEADER.fullmatch(line.rstrip() if sections else line.strip()):
            sections.append(Section(header[1], header[2]))
        elif not (sections and _take(sections[-1], line)) and line.strip():
            raise ToolError(
                f"Nothing was changed: the line {line[:100]!r} does not belong there. After "
                "*** Add File: PATH each line starts with +, and after *** Update File: PATH with "
                "@@, a space, - or +."
            )
    for each in sections:
        if each.kind == "Update" and not (each.move_to or any(hunk.lines for hunk in each.hunks)):
            raise ToolError(f"Nothing was changed: the patch has no lines for {each.path}.")
    return sections


def _take(section: Section, line: str) -> bool:
    """Add a line to the section, or return False if it has no place there."""
    hunks, updates = section.hunks, section.kind == "Update"
    if updates and not hunks and line.startswith("*** Move to:"):
        section.move_to = line.partition(":")[2].strip()
    elif updates and hunks and line.rstrip() == "*** End of File":
        hunks[-1].at_end = True
    elif updates and line.startswith("@@"):
        hunks += [Hunk()] if not hunks or hunks[-1].lines else []
        anchor = line[2:].strip()
        hunks[-1].anchors += [anchor] if anchor and not _LINE_NUMBERS.fullmatch(anchor) else []
    elif (hunks or line) and section.kind != "Delete" and line[:1] in (" -+" if updates else "+"):
        hunks += [] if hunks else [Hunk()]
        hunks[-1].lines.append(line)
    else:
        return False
    return True


def patched(text: str, section: Section) -> str:
    """Return the text with the hunks applied, or raise ToolError if one has no sure place."""
    lines = text.removesuffix("\n").split("\n") if text else []
    hunks = [hunk for hunk in section.hunks if any(hunk.lines)]
    placed, cursor = [], 0
    for hunk in hunks:
        places = _places(lines, hunk, cursor, section.path)
        placed.append((hunk, places))
        cursor = places[0] + len(hunk.side(" -"))
    limit = len(lines)
    for hunk, (start, *others) in reversed(placed):
        old, new = hunk.side(" -"), hunk.side(" +")
        if others and not hunk.anchors and others[0] + len(old) <= limit:
            raise ToolError(
                f"Nothing was changed: a hunk fits {section.path} at lines {start + 1} and "
                f"{others[0] + 1}. Add context lines, or name its function after @@."
            )
        refuse_elision("\n".join(old), "\n".join(new))
        end, limit = start + len(old), start
        lines[start:end] = new if lines[start:end] == old else reindented(new, old, lines, start)
    ends_open = bool(text) and not text.endswith("\n")
    return "\n".join(lines) + ("\n" if lines and not ends_open else "")


def _places(lines: list[str], hunk: Hunk, start: int, path: str) -> list[int]:
    """Return the indexes from `start` on at which the hunk's old lines stand."""
    old = hunk.side(" -")
    for anchor in hunk.anchors:
        rest = range(start, len(lines))
        equal = [at for at in rest if lines[at].strip() == anchor]
        # The hunk before may have been in the same function.
        found = equal or [at for at in rest if anchor in lines[at]]
        if not found and not any(anchor in line for line in lines[:start]):
            raise ToolError(f"Nothing was changed: {path} has no line {anchor!r}.")
        start = found[0] if found else start
    if not old:
        if hunk.anchors and not hunk.at_end:
            raise ToolError("Nothing was changed: add a context line, to say where the lines go.")
        return [len(lines)]
    start = max(start, len(lines) - len(old)) if hunk.at_end else start
    for reading in _READINGS:
        if places := list(_starts(list(map(reading, lines[start:])), list(map(reading, old)))):
            return [start + at for at in places]
    subject = f"a hunk's context and - lines are not in {path} in this order"
    raise not_found_error("\n".join(lines), "\n".join(old), "", subject)


def _starts(lines: list[str], sought: list[str]) -> Iterator[int]:
    """Yield the first two places, which is enough to tell whether there is only one."""
    text, wanted, at = "\n".join(["", *lines, ""]), "\n".join(["", *sought, ""]), -1
    for _ in range(2):
        if (at := text.find(wanted, at + 1)) < 0:
            return
        yield text.count("\n", 0, at)
