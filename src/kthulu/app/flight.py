"""Wires in what happens to a session's record: its rating, and its push to a team's server."""

from kthulu.config.settings import Settings
from kthulu.protocol.extension import Extension
from kthulu.workspace.workspace import Workspace


def features(settings: Settings, workspace: Workspace) -> list[Extension]:
    return []
