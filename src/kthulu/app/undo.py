"""The features that take changes back."""

from collections.abc import Sequence
from contextlib import closing, suppress

from kthulu.config.settings import Settings
from kthulu.features.checkpoints import Checkpoints
from kthulu.protocol.errors import KthuluError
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
    from kthulu.features.checkpoints.undo import visible
    from kthulu.workspace.changes.journal import Journal
    from kthulu.workspace.changes.objects import net
    from kthulu.workspace.changes.store import Store

    found: dict[str, str | None] = {}
    if ids := [event.id for event in events if isinstance(event, CheckpointCreated)]:
        root = workspace.root
        with suppress(OSError, KthuluError), closing(Store(root, settings.checkpoints)) as store:
            for turn in map(Journal(store).get, ids):
                if turn and not turn.undone:
                    found |= {c.path: c.after and c.after.id for c in visible(net(turn.changes))}
                    if turn.step and turn.step.is_edit:  # its end is still being recorded
                        found |= dict.fromkeys(turn.step.paths)
    return found
