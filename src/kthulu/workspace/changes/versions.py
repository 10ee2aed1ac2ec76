"""Stores the versions of files that were seen while a turn's commands ran, and writes them out."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import private_folder, write_private
from kthulu.workspace import git
from kthulu.workspace.changes import json_lines
from kthulu.workspace.changes.objects import Change, DamagedError, Entry, Objects
from kthulu.workspace.changes.store import SnapshotStore
from kthulu.workspace.changes.text_diff import MAX_TEXT_BYTES

MAX_LARGE_VERSIONS = 3
"""A database that is in use has a new version at every look, so only the latest are written out."""
_MAX_NAME_BYTES = 240
_EMPTY_FILE = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


class Version(Struct, frozen=True, omit_defaults=True):
    path: str
    entry: Entry
    existed: bool = False
    """The file was there before the command."""
    survived: bool = False
    """This takes back an earlier record: the version outlasted the command."""


def log_path(store: SnapshotStore, turn: str) -> Path:
    return store.path / "versions" / f"{turn}.jsonl"


def add(log: Path, versions: Sequence[Version]) -> None:
    if versions:
        private_folder(log.parent)
        json_lines.append(log, versions)


def read(store: SnapshotStore, turn: str) -> list[Version]:
    """Returns the versions that did not outlast their command, the oldest first."""
    found: dict[tuple[str, str], Version] = {}
    with suppress(FileNotFoundError):
        for version in json_lines.decode(log_path(store, turn).read_bytes(), Version):
            found.pop(key := (version.path, version.entry.id), None)
            if not version.survived:
                found[key] = version
    return list(found.values())


def replaced(store: SnapshotStore, turn: str, changes: Iterable[Change]) -> list[Version]:
    """Returns the versions whose bytes neither the turn's changes nor a later version hold."""
    if not (seen := read(store, turn)):
        return []
    recorded, last = set[tuple[str, str]](), dict[str, Entry | None]()
    for change in changes:
        recorded.update((change.path, side.id) for side in (change.before, change.after) if side)
        last[change.path] = change.after
    last |= {path: store.look(path) for path in {each.path for each in seen} - last.keys()}
    recorded.update((path, entry.id) for path, entry in last.items() if entry)
    found, ids = [], {id for _, id in recorded}
    for version in reversed(seen):
        path, id = version.path, version.entry.id
        was_renamed = not version.existed and id in ids
        if not (
            (path, id) in recorded or was_renamed or starts_with(store.objects, last[path], id)
        ):
            found.append(version)
        last[path] = version.entry
    return found[::-1]


def committed(store: SnapshotStore, files: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Returns the versions, given by path and id, that are the same in git's HEAD."""
    inside = [f for f in files if Path(f[0]).is_relative_to(store.project) and "\n" not in f[0]]
    if inside and store.git_folders:
        names = "".join(f"HEAD:./{os.path.relpath(path, store.project)}\n" for path, _ in inside)
        with suppress(git.GitError):
            arguments = ("cat-file", "--batch-check=%(objectname)")
            ids = git.run(Path(store.project), *arguments, input=os.fsencode(names)).split(b"\n")
            return {f for f, id in zip(inside, ids, strict=False) if f[1].encode() == id}
    return set()


def export_folder(store: SnapshotStore, turn: str) -> Path:
    return store.path / "replaced" / turn


def export(
    store: SnapshotStore, turn: str, files: Sequence[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Writes out versions, given by path and id, the oldest first. Returns those that fit."""
    folder, written, objects = export_folder(store, turn), [], store.objects
    room = min(store.settings.most_new_mib << 20, shutil.disk_usage(store.path).free // 4)
    large = Counter[str]()
    for path, id in reversed(files):
        name, size = store.show(path), objects.large_size(id)
        above, _, last = name.lstrip("/").rpartition("/")
        copy = folder / above / f"{os.fsdecode(os.fsencode(last)[:_MAX_NAME_BYTES])}.{id[:7]}"
        large[path] += size > MAX_TEXT_BYTES
        if size > room or (size > MAX_TEXT_BYTES and large[path] > MAX_LARGE_VERSIONS):
            continue
        with suppress(DamagedError):
            if not copy.exists():
                write_private(copy, objects.read(id))
            written.append((path, id))
            room -= size
    return written[::-1]


def starts_with(objects: Objects, whole: Entry | None, start: str) -> bool:
    """Returns whether a file only grew from a version, as when that was seen half written."""
    if whole is None or not whole.is_file:
        return start == _EMPTY_FILE
    with suppress(DamagedError):
        pairs = zip_longest(objects.read(whole.id), objects.read(start), fillvalue=b"")
        return whole.id == start or all(piece.startswith(part) for piece, part in pairs)
    return False
