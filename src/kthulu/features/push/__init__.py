"""Sends sessions to a team's server, by way of a process of its own: nothing here ever waits."""

import os
import subprocess
import threading
from contextlib import suppress

from kthulu.config.home import home
from kthulu.features.push.server import TeamServer
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Event, Notice, TurnComplete
from kthulu.protocol.extension import Context, Extension
from kthulu.runtime import locks
from kthulu.runtime.children import python_module
from kthulu.store import outbox


class Pushing(Extension):
    def __init__(self, url: str, token: str | None) -> None:
        self._written = (url, token)
        self._server: TeamServer | None = None
        self._errand: int | None = None
        self._said = ""

    async def on_prompt(self, context: Context, prompt: str) -> str:
        try:
            self._server = server = self._server or TeamServer.at(*self._written)
            if self._errand is None:
                self._errand = outbox.hold(server.url, outbox.Entry(context.id))
            trouble = outbox.last_failure(server.url)
            problem = trouble.text if trouble and trouble.is_refusal_of(server.token) else ""
            start(server)
        except (OSError, KthuluError) as error:
            problem = str(error)
        if problem and problem != self._said:
            self._said = problem
            context.emit(Notice(f"Sessions are not being pushed. {problem}", "warning"))
        return prompt

    def on_event(self, event: Event) -> None:
        if self._server and isinstance(event, TurnComplete):
            start(self._server)

    async def close(self) -> None:
        if self._errand is not None:
            os.close(self._errand)
            self._errand = None


def start(server: TeamServer) -> None:
    """A courier, unless there is one or it would have nothing to do. It outlives this process."""
    with suppress(OSError):  # the errands wait for the next one
        if not outbox.entries(server.url) or locks.is_held(outbox.lock_path(server.url)):
            return
        told = {"KTHULU_HOME": str(home()), "KTHULU_PUSH_TOKEN": server.token}
        process = subprocess.Popen(
            [*python_module("kthulu.features.push.courier"), server.url],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | told,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
