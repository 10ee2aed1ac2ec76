"""What the agent changed in one turn, read from its checkpoint. Nothing here writes a file."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from kthulu.config.settings import CheckpointSettings
from kthulu.protocol.errors import KthuluError
from kthulu.workspace.changes.ignored import IgnoreRules
from kthulu.workspace.changes.journal import Journal
from kthulu.workspace.changes.objects import Change, DamagedError, Entry, net_changes
from kthulu.workspace.changes.store import SnapshotStore

_RUN_OUTPUTS = (".pyc", ".log", ".coverage", ".tsbuildinfo", ".o")

Contents = Mapping[Path, bytes | None]
"""Files by absolute path. None stands for a file that does not exist."""


class FileChanges(NamedTuple):
    """The agent's changes: not the user's, nor what builds and test runs leave behind."""

    versions: Mapping[Path, object]
    """Each changed file, with a value that differs whenever its content does."""
    originals: Callable[[Iterable[Path]], Contents | None] = lambda paths: None
    """Gives these files without the agent's changes, or None if one cannot be had so."""
    revision: int = 0
    """How many changes the agent has made, also those that it took back."""
    in_call: bool = False
    """Whether a call has yet to end, so that what it changed is not on record."""
    own_originals: Callable[[], Contents | None] = lambda: None
    """Gives the files without the changes that cannot be a save of the user's during a command."""


def turn_changes(root: Path, settings: CheckpointSettings, checkpoint: str) -> FileChanges:
    with _open_store(root, settings) as store:
        if (turn := Journal(store).get(checkpoint)) is None:
            raise KthuluError("This turn's checkpoint is gone, so its work is unchecked.")
        changes = _without_outputs(root, net_changes(turn.changes))
        reversal = store.plan(changes)
        # A reversal's `after` keeps what the user has saved in the file since.
        sides = {Path(c.path): (c.after, c.before) for c in reversal.changes if not c.is_folder}
        versions: dict[Path, object] = {path: now for path, (_, now) in sides.items()}
        versions |= {Path(c.path): c.after for c in changes if c.path in reversal.left}
    originals = partial(_originals, root, settings, sides)
    revision = len(_without_outputs(root, turn.changes))
    own = [change for change in turn.changes if change not in turn.overlapped]
    own_originals = partial(_own_originals, root, settings, own)
    return FileChanges(versions, originals, revision, turn.step is not None, own_originals)


def _own_originals(root: Path, settings: CheckpointSettings, own: list[Change]) -> Contents | None:
    with _open_store(root, settings) as store:
        reversal = store.plan(_without_outputs(root, net_changes(own)))
    sides = {Path(c.path): (c.after, c.before) for c in reversal.changes if not c.is_folder}
    return _originals(root, settings, sides, sides)


def _originals(
    root: Path,
    settings: CheckpointSettings,
    sides: Mapping[Path, tuple[Entry | None, Entry | None]],
    paths: Iterable[Path],
) -> Contents | None:
    contents: dict[Path, bytes | None] = {}
    with _open_store(root, settings) as store:
        for path in paths:
            if path not in sides or not _differ_only_in_content(*sides[path]):
                return None
            try:
                contents[path] = (before := sides[path][0]) and store.objects.get(before.id)
            except DamagedError:  # or it was too large to save
                return None
    return contents


def _differ_only_in_content(before: Entry | None, now: Entry | None) -> bool:
    if before is None:
        return True
    mode = now.mode if now else stat.S_IFREG
    return before.is_file and stat.S_ISREG(mode) and not (before.mode ^ mode) & stat.S_IXUSR


def _without_outputs(project: Path, changes: Sequence[Change]) -> list[Change]:
    root = os.fsencode(project)

    @cache
    def rules(folder: bytes) -> IgnoreRules:
        above = IgnoreRules() if folder == root else rules(os.path.dirname(folder))
        return above.with_folder(folder, (b".git", b".gitignore"))

    @cache
    def is_ignored(folder: bytes) -> bool:
        parent = os.path.dirname(folder)
        inside = folder.startswith(root + b"/")
        return inside and (is_ignored(parent) or rules(parent).ignores(folder))

    def is_output(change: Change) -> bool:
        path = os.fsencode(change.path)
        folder = path if change.is_folder or os.path.isdir(path) else os.path.dirname(path)
        return change.path.endswith(_RUN_OUTPUTS) or is_ignored(folder)

    edited = {change.path for change in changes if change.in_place}
    return [change for change in changes if change.path in edited or not is_output(change)]


@contextmanager
def _open_store(root: Path, settings: CheckpointSettings) -> Iterator[SnapshotStore]:
    try:
        with closing(SnapshotStore(root, settings)) as store:
            yield store
    except OSError as error:
        raise KthuluError(
            f"The checkpoint could not be used: {error.strerror or error}. Free some space for "
            "KTHULU_HOME or fix its permissions; /diff shows where the files stand."
        ) from None
