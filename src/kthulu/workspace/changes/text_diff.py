"""Compares and merges versions of a text file, as bytes."""

import os
from io import BytesIO

from kthulu.workspace.changes.objects import Change, Objects
from kthulu.workspace.diff import unified
from kthulu.workspace.spans import changed

MAX_TEXT_BYTES = 4 << 20


def is_text(data: bytes) -> bool:
    return len(data) <= MAX_TEXT_BYTES and b"\0" not in data


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Returns `base` with both sides' changes, or None if they changed the same lines."""
    if not all(map(is_text, (base, ours, theirs))):
        return None
    lines = BytesIO(base).readlines()
    hunks = _hunks(lines, ours)
    hunks += [hunk for hunk in _hunks(lines, theirs) if hunk not in hunks]
    result: list[bytes] = []
    last = (-1, 0)
    for start, end, new in sorted(hunks):
        if start < last[1] or (start, end) == last:
            return None
        result += lines[last[1] : start] + new
        last = (start, end)
    result += lines[last[1] :]
    return b"".join(result) if all(line.endswith(b"\n") for line in result[:-1]) else None


def printable_name(name: str) -> str:
    """Returns a file's name as one line of text, whatever its bytes."""
    return os.fsencode(name).decode("utf-8", "backslashreplace").replace("\n", "\\n")


def diff(objects: Objects, change: Change, name: str) -> str:
    """Returns a change as a unified diff in git's form, which is empty for a folder."""
    if change.is_folder:
        return ""
    text = f"diff --git a/{name} b/{name}\n"
    if not change.is_saved:
        return f"{text}Changed, and there is no copy to compare\n"
    old, new = (None if e is None or e.is_folder else e for e in (change.before, change.after))
    if old and new:
        text += f"old mode {old.mode:o}\nnew mode {new.mode:o}\n" * (old.mode != new.mode)
        if old.id == new.id:
            return text
    elif only := old or new:
        text += f"{'new' if new else 'deleted'} file mode {only.mode:o}\n"
    names = (f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null")
    binary = f"{text}Binary files {names[0]} and {names[1]} differ\n"
    ids = [entry.id for entry in (old, new) if entry]
    if any(objects.is_large(id, MAX_TEXT_BYTES) or not objects.has(id) for id in ids):
        return binary
    before, after = (objects.get(entry.id) if entry else b"" for entry in (old, new))
    if not (is_text(before) and is_text(after)):
        return binary
    return text + unified(*names, *(d.decode("utf-8", "backslashreplace") for d in (before, after)))


def _hunks(old: list[bytes], data: bytes) -> list[tuple[int, int, list[bytes]]]:
    new = BytesIO(data).readlines()
    return [(a.start, a.stop, new[b.start : b.stop]) for a, b in changed(old, new, exact=True)]
