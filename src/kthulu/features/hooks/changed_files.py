"""Tells the model when a hook, such as a formatter, rewrites a file that it has seen."""

import difflib
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import State
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Output
from kthulu.workspace.files import digest, read_bytes
from kthulu.workspace.guard import Guard
from kthulu.workspace.text import Text

MAX_FILES = 200


def snapshot(state: State, output: Output) -> dict[Path, bytes]:
    """Returns the content of the files that are still as the model saw them."""
    latest = dict(list(state.seen.items())[-MAX_FILES:]) | output.seen
    found = ((Path(name), mark, readable_bytes(Path(name))) for name, mark in latest.items())
    return {path: data for path, mark, data in found if data is not None and digest(data) == mark}


def with_changes(output: Output, before: Mapping[Path, bytes], guard: Guard, room: int) -> Output:
    """Adds the changes to a result, so that the next edit is not aimed at old text."""
    seen, notes = dict(output.seen), list[str]()
    for path, old in before.items():
        if (
            (new := readable_bytes(path)) is None
            or new == old
            or not guard.may_read(path.resolve())
        ):
            continue
        seen[str(path)], name = digest(new), guard.show(path)
        was, now = (Text(each).content.split("\n") for each in (old, new))
        lines = list(difflib.unified_diff(was, now, n=0, lineterm="")) if len(new) < 1 << 20 else []
        diff = "\n".join(lines[2:])
        if diff and len(diff) <= room:
            room -= len(diff)
            notes.append(f"[A hook then changed {name}:]\n{diff}")
        else:
            notes.append(f"[A hook then changed {name}. Read the lines that you edit next.]")
    if len(notes) > 10:
        notes[10:] = [f"[And {len(notes) - 10} more files.]"]
    return replace(output, content=well_formed("\n".join([output.content, *notes])), seen=seen)


def readable_bytes(path: Path) -> bytes | None:
    try:
        return read_bytes(path)
    except (OSError, ToolError):
        return None
