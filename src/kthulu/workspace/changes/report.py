"""Words what an undo or redo did, for the terminal and `kthulu undo`."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kthulu.protocol.text import one_line
from kthulu.workspace.changes.ignored import is_generated
from kthulu.workspace.changes.journal import TurnRecord
from kthulu.workspace.changes.objects import Change, net_changes
from kthulu.workspace.changes.revert import Reversal
from kthulu.workspace.changes.store import SnapshotStore

MAX_SHOWN = 40
MAX_LISTED = 20
MAX_NAMED = 5


class Copies(NamedTuple):
    """The versions that were written out for one turn."""

    folder: Path
    paths: list[str]
    """These files have a version that is worth naming."""
    left_out: int


def summary(store: SnapshotStore, verb: str, turn: TurnRecord, reversal: Reversal) -> str:
    show = store.show
    done, shown = [], without_parent_folders(reversal.changes)
    for word, present in (("restored", True), ("removed ", False)):
        changes = [change for change in shown if bool(change.after) == present]
        folders = generated_folders(store, (change.path for change in changes))
        groups: dict[str, list[str]] = {}
        for c in changes:
            name = show(c.path) + "/" * c.is_folder
            groups.setdefault(folders.get(c.path, c.path), []).append(name)
        names = [_counted(group) for group in groups.values()]
        done += _truncated([f"  {word} {name}" for name in _folded(names, MAX_SHOWN)])
    left = [f"  left     {show(path)}: {why}" for path, why in reversal.left.items()]
    rows = done + _truncated(left) or ["  The files were already so."]
    return "\n".join([f'{verb} "{one_line(turn.started.prompt, 60)}"', *rows])


def possible_saves(
    store: SnapshotStore, doubtful: list[str], copies: list[Copies], *, is_all: bool = False
) -> str:
    """Says in one line which reverted or replaced files may hold a save of the user's."""
    copies = [each for each in copies if each.paths or each.left_out]
    replaced = {path for each in copies for path in each.paths}
    others = _folded([store.show(p) for p in sorted(replaced - set(doubtful))], MAX_NAMED)
    names = _folded([store.show(path) for path in doubtful], MAX_SHOWN)
    if is_all and len(names) > MAX_NAMED:
        names = ["all of the above"]
    shown = ", ".join(names + others[:MAX_NAMED])
    shown += f" and {len(others) - MAX_NAMED:,} more" * (len(others) > MAX_NAMED)
    note = ""
    if doubtful:
        cure = "Redo, or see `kthulu undo --list`" if replaced else "Redo brings them back"
        note = f"Changed during a command, possibly by you: {shown}. {cure}."
    elif replaced:
        folder = os.path.commonpath([each.folder for each in copies])
        note = f"Versions of {shown} that a command replaced are in {folder}."
    if left_out := sum(each.left_out for each in copies):
        note = f"Versions too large or damaged to write out: {left_out:,}. {note}"
    return note.strip()


def without_parent_folders(changes: Sequence[Change]) -> list[Change]:
    """Leaves out the folders that changed only because of the files in them."""
    parents = {change.path.rpartition("/")[0] for change in changes}
    return [change for change in changes if not (change.is_folder and change.path in parents)]


def list_names(store: SnapshotStore, paths: Iterable[str]) -> str:
    names = _folded([store.show(path) for path in dict.fromkeys(paths)], MAX_LISTED)
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


def _folded(names: Sequence[str], most: int) -> list[str]:
    """Replaces the fullest folders' names by a count, so that build output hides no source."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name[: name.find("/", 1) + 1] or name, []).append(name)
    excess = len(names) - most
    for group in sorted(groups.values(), key=len, reverse=True):
        if excess > 0 and len(group) > 1:
            excess -= len(group) - 1
            group[:] = [_counted(group)]
    return [name for group in groups.values() for name in group]


def _counted(names: list[str]) -> str:
    return f"{os.path.commonpath(names)}/ ({len(names):,} files)" if names[1:] else names[0]


def generated_folders(store: SnapshotStore, paths: Iterable[str]) -> dict[str, str]:
    """Maps each path among installed packages or build output to the outermost such folder."""

    @cache
    def around(folder: str) -> str:
        if Path(store.project).is_relative_to(folder):
            return ""
        return around(os.path.dirname(folder)) or folder * is_generated(os.fsencode(folder))

    return {path: folder for path in paths if (folder := around(os.path.dirname(path)))}


def file_count(changes: list[Change]) -> str:
    number = len({change.path for change in without_parent_folders(net_changes(changes))})
    return f"{number:,} file{'' if number == 1 else 's'}"


def _truncated(rows: list[str]) -> list[str]:
    more = len(rows) - MAX_SHOWN
    return [*rows[:MAX_SHOWN], f"  and {more:,} more"] if more > 1 else rows
