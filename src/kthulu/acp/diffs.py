"""Converts the unified diffs in events to the whole before and after texts that editors want."""

import re
from collections.abc import Mapping
from pathlib import Path

from acp import helpers
from msgspec import Struct

from kthulu.acp.markdown import code_content
from kthulu.protocol.errors import ToolError
from kthulu.workspace.files import digest, read_bytes
from kthulu.workspace.text import Text, lines_of

MAX_FILE_CHARACTERS = 4 << 20
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


Content = list[helpers.ToolCallContentVariant]


class HunkSide(Struct):
    at: int
    """This many lines of the file come before the hunk."""
    lines: list[str]


class FileDiff(Struct):
    path: Path
    hunks: list[tuple[HunkSide, HunkSide]]


def proposed(diff: str, folder: Path) -> Content:
    """Convert the diff of a change that has not been made yet."""
    shown: Content = []
    for change in parse_diff(diff, folder):
        old = Text(_on_disk(change.path) or b"").content
        shown += _diff_content(change, old, _apply_hunks(old, change.hunks))
    return shown or [*code_content(diff, "diff")]


def applied(diff: str, folder: Path, seen: Mapping[str, str]) -> Content:
    """Convert an applied diff, using only its hunks if `seen` shows that the file changed since."""
    shown: Content = []
    for change in parse_diff(diff, folder):
        data, old = _on_disk(change.path), None
        new = Text(data or b"").content
        if data is not None and seen.get(str(change.path)) == digest(data):
            old = _apply_hunks(new, [(after, before) for before, after in change.hunks])
        shown += _diff_content(change, old, new)
    return shown or [*code_content(diff, "diff")]


def parse_diff(diff: str, folder: Path) -> list[FileDiff]:
    """Parse a diff, or return nothing if any line is not understood, so that none is hidden."""
    found: list[FileDiff] = []
    lines = lines_of(diff)[::-1]
    try:
        while lines:
            line = lines.pop()
            if line.startswith("--- a/") and lines.pop() == f"+++ b/{line[6:]}":
                found.append(FileDiff(folder / line[6:-1], []))
            elif header := _HUNK.match(line):
                found[-1].hunks.append(_hunk(header, lines))
            else:
                return []
    except (IndexError, KeyError):  # it was cut short
        return []
    return found


def first_line(change: FileDiff) -> int | None:
    """Return the 1-based number of the first changed line."""
    if not change.hunks:
        return None
    old, new = change.hunks[0]
    pairs = enumerate(zip(old.lines, new.lines, strict=False))
    same = next((n for n, (a, b) in pairs if a != b), min(len(old.lines), len(new.lines)))
    return new.at + same + 1


def _hunk(header: re.Match[str], lines: list[str]) -> tuple[HunkSide, HunkSide]:
    old_at, old_count, new_at, new_count = (int(each or 1) for each in header.groups())
    old, new = HunkSide(old_at - bool(old_count), []), HunkSide(new_at - bool(new_count), [])
    while len(old.lines) < old_count or len(new.lines) < new_count:
        line = lines.pop()
        if lines and lines[-1].startswith("\\"):  # "No newline at end of file"
            line = line[:-1]
            lines.pop()
        for side in {" ": (old, new), "-": (old,), "+": (new,)}[line[:1]]:
            side.lines.append(line[1:])
    return old, new


def _apply_hunks(text: str, hunks: list[tuple[HunkSide, HunkSide]]) -> str | None:
    if len(text) > MAX_FILE_CHARACTERS:
        return None
    lines = lines_of(text)
    for old, new in reversed(hunks):
        place = slice(old.at, old.at + len(old.lines))
        if lines[place] != old.lines:
            return None
        lines[place] = new.lines
    return "".join(lines)


def _diff_content(change: FileDiff, old: str | None, new: str | None) -> Content:
    """Send the whole texts if both are known, and otherwise each hunk's."""
    pieces = (("".join(was.lines), "".join(now.lines)) for was, now in change.hunks)
    pairs = pieces if old is None or new is None else [(old, new)]
    return [helpers.tool_diff_content(str(change.path), now, was or None) for was, now in pairs]


def _on_disk(path: Path) -> bytes | None:
    try:
        return read_bytes(path)
    except (ToolError, OSError, ValueError):
        return None
