"""Finds the other places of a value that a turn replaced, such as a version kept in two files."""

import difflib
import os
import re
from collections.abc import Iterator
from itertools import islice

from kthulu.protocol.text import one_line
from kthulu.solver.listing import MAX_SOURCE_BYTES, open_project
from kthulu.solver.project import Project, is_prose
from kthulu.solver.search import stems
from kthulu.workspace.changes.turn import FileChanges
from kthulu.workspace.checks.testfiles import is_test
from kthulu.workspace.guard import Guard

MAX_CHANGED_FILES, MAX_PLACES = 10, 5
MAX_LINES, MAX_LINE_LENGTH = 50, 300
"""Each new line is compared with each old one, so these bound both in a file."""
MIN_LENGTH = 3
"""A shorter value stands in many places by chance."""
_VALUE = re.compile(r"(?<![\w.])v?(\d+(?:[.-]\d+)*)(?!\w|\.\d)")


def leftovers(prompt: str, changes: FileChanges, guard: Guard) -> list[str]:
    """Returns the lines of other files that still hold what a value from the prompt replaced."""
    given = set(_VALUE.findall(prompt))
    if not given or len(changes.versions) > MAX_CHANGED_FILES:
        return []
    paths = [p for p in changes.versions if p.is_file() and p.stat().st_size <= MAX_SOURCE_BYTES]
    replaced = [
        each
        for path, old in (changes.originals(paths) or {}).items()
        if old
        for each in _replaced(old, path.read_bytes(), given)
    ]
    if not replaced:
        return []
    project = open_project(guard, unasked=True)
    changed = {os.path.relpath(path, guard.root) for path in changes.versions}
    places = (place for each in replaced for place in _places(*each, project, changed))
    return list(islice(dict.fromkeys(places), MAX_PLACES))


def _replaced(old: bytes, new: bytes, given: set[str]) -> Iterator[tuple[str, set[str]]]:
    """Yields each value that gave way to one of `given`, with the words of its line."""
    before, after = (set(text.decode(errors="replace").splitlines()) for text in (old, new))
    removed = _with_values(before - after)
    for line in _with_values(after - before):
        values = set(_VALUE.findall(line))
        for was in difflib.get_close_matches(line, removed, 1) if values & given else ():
            for value in sorted(set(_VALUE.findall(was)) - values):
                if len(value) >= MIN_LENGTH:
                    yield value, stems(_VALUE.sub("", was))


def _with_values(lines: set[str]) -> list[str]:
    short = (line for line in lines if len(line) <= MAX_LINE_LENGTH)
    return sorted(filter(_VALUE.search, short))[:MAX_LINES]


def _places(value: str, words: set[str], project: Project, changed: set[str]) -> Iterator[str]:
    """Prose tells of the past too, and a test that holds the value fails by itself."""
    for path in project.files:
        if path in changed or is_prose(path) or is_test(path) or value not in project.text(path):
            continue
        for number, line in enumerate(project.text(path).split("\n"), 1):
            if value in _VALUE.findall(line) and words & stems(line):
                yield f"{path}:{number}: {one_line(line.strip(), 120)}"
