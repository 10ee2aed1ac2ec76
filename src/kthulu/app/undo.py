"""The features that take changes back."""

from collections.abc import Sequence

from kthulu.config.settings import Settings
from kthulu.features.checkpoints import Checkpoints
from kthulu.protocol.events import CheckpointCreated, Event
from kthulu.protocol.extension import Extension
from kthulu.workspace.workspace import Workspace


def features(settings: Settings, workspace: Workspace) -> list[Extension]:
    return [Checkpoints(settings.checkpoints, workspace)]


def changed(
    settings: Settings, workspace: Workspace, events: Sequence[Event]
) -> dict[str, str | None]:
    """The files that a session's edits and commands changed, less what was undone.

    By absolute path, each with the git blob id that it was left with, if that is known.
    """
    from kthulu.workspace.changes.history import changed_files

    ids = [event.id for event in events if isinstance(event, CheckpointCreated)]
    return changed_files(workspace.root, settings.checkpoints, ids)
