"""The way in for code that reads or undoes a project's recorded turns. Everything here blocks."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kthulu.config.settings import CheckpointSettings
from kthulu.protocol.errors import KthuluError
from kthulu.workspace.changes.journal import Journal
from kthulu.workspace.changes.location import follow_move, location
from kthulu.workspace.changes.objects import net_changes
from kthulu.workspace.changes.report import without_parent_folders
from kthulu.workspace.changes.store import SnapshotStore
from kthulu.workspace.changes.undo import OnUndo, Undo


def has_turns(project: Path) -> bool:
    """Returns whether any turn was recorded in this folder, also under an earlier name."""
    follow_move(project)
    return (location(project) / "turns").is_dir()


@contextmanager
def open_undo(
    project: Path, settings: CheckpointSettings, on_undo: OnUndo | None = None
) -> Iterator[Undo]:
    """Yields the undo and redo of every session's turns in the project."""
    with closing(SnapshotStore(project, settings)) as store:
        yield Undo(store, on_undo=on_undo)


def changed_files(
    project: Path, settings: CheckpointSettings, turn_ids: Sequence[str]
) -> dict[str, str | None]:
    """Returns the files that the agent changed in these turns, less what was undone.

    Each absolute path maps to the git blob id that the file was left with, if that is known.
    """
    found: dict[str, str | None] = {}
    if turn_ids:
        with suppress(OSError, KthuluError), closing(SnapshotStore(project, settings)) as store:
            for turn in map(Journal(store).get, turn_ids):
                if turn and not turn.undone:
                    for change in without_parent_folders(net_changes(turn.changes)):
                        found[change.path] = change.after and change.after.id
                    if turn.step and turn.step.is_edit:  # its end is still being recorded
                        found |= dict.fromkeys(turn.step.paths)
    return found


def destroyed_git_data(project: Path, settings: CheckpointSettings) -> list[str]:
    """Returns the paths in git folders that turns destroyed and an undo would bring back."""
    if has_turns(project):
        with suppress(OSError, KthuluError), open_undo(project, settings) as undo:
            standing = (turn for turn in undo.turns() if not turn.undone)
            return [path for turn in standing for path in undo.destroyed(turn.all_vcs_changes)]
    return []
