"""Wires in what happens to a session's record: its rating, and its push to a team's server."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.config.settings import Settings
from kthulu.features.feedback import Feedback
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Extension

if TYPE_CHECKING:
    from kthulu.features.push.server import TeamServer
    from kthulu.workspace.workspace import Workspace


def features(settings: Settings, workspace: "Workspace") -> list[Extension]:
    if workspace.parent:  # a sub-agent's log goes with its session's
        return []
    found: list[Extension] = [Feedback(lambda: deliver(settings))]
    if url := settings.service.push_url:
        from kthulu.features.push import Pushing

        found.append(Pushing(url, settings.service.push_token))
    return found


def team_server(settings: Settings) -> "TeamServer | None":
    if not settings.service.push_url:
        return None
    from kthulu.features.push.server import TeamServer

    return TeamServer.at(settings.service.push_url, settings.service.push_token)


def deliver(settings: Settings) -> None:
    """Have what waits for the team's server sent. It returns at once."""
    with suppress(UsageError):  # a session and `kthulu doctor` report a wrong setting
        if server := team_server(settings):
            from kthulu.features.push import start

            start(server)


def findings(settings: Settings, folder: Path) -> list[tuple[bool, str]]:
    if (server := team_server(settings)) is None:
        return []
    from kthulu.store import outbox

    if trouble := outbox.last_failure(server.url):
        return [(False, f"{trouble.text} `kthulu sessions --push` tries again.")]
    return [(True, f"Sessions are pushed to {server.url}.")]
