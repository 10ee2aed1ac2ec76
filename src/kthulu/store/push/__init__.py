"""Sends sessions to a team's server from a background process, so that no caller waits."""

import os
import subprocess
import threading
from contextlib import suppress

from kthulu.config.home import home
from kthulu.config.settings import Settings
from kthulu.protocol.errors import UsageError
from kthulu.runtime import locks
from kthulu.runtime.children import python_module
from kthulu.store import outbox
from kthulu.store.push.server import TeamServer


def team_server(settings: Settings) -> TeamServer | None:
    url = settings.service.push_url
    return TeamServer.at(url, settings.service.push_token) if url else None


def deliver(settings: Settings) -> None:
    """Starts sending whatever waits for the team's server, and returns at once."""
    with suppress(UsageError):  # a session and `kthulu doctor` report a wrong setting
        if server := team_server(settings):
            start(server)


def start(server: TeamServer) -> None:
    """Starts a courier that outlives this process, unless one runs or nothing is queued."""
    with suppress(OSError):  # the entries wait for the next one
        if not outbox.entries(server.url) or locks.is_held(outbox.lock_path(server.url)):
            return
        told = {"KTHULU_HOME": str(home()), "KTHULU_PUSH_TOKEN": server.token}
        process = subprocess.Popen(
            [*python_module("kthulu.store.push.courier"), server.url],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | told,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
