"""Has the session pushed to a team's server. Without `service.push_url` it imports nothing."""

import os
from collections.abc import Iterator

from kthulu.config.settings import Settings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Event, TurnComplete
from kthulu.protocol.extension import Context, Extension
from kthulu.services import Finding, Services

DOCTOR_TOPIC = "Push"


def create(services: Services) -> list[Extension]:
    """A sub-agent's log is pushed with its parent's."""
    wanted = services.settings.service.push_url and not services.parent
    return [Push(services.settings)] if wanted else []


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.store import outbox
    from kthulu.store.push import team_server

    if (server := team_server(services.settings)) is None:
        return
    if trouble := outbox.last_failure(server.url):
        yield False, f"{trouble.text} `kthulu sessions --push` tries again."
    else:
        yield True, f"Sessions are pushed to {server.url}."


class Push(Extension):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock: int | None = None
        """The descriptor that marks this session's outbox entry as still running."""
        self._last_problem = ""

    async def on_prompt(self, context: Context, prompt: str) -> str:
        from kthulu.store import outbox
        from kthulu.store.push import start, team_server

        try:
            server = team_server(self._settings)
            assert server is not None
            if self._lock is None:
                self._lock = outbox.hold(server.url, outbox.QueuedPush(context.id))
            trouble = outbox.last_failure(server.url)
            problem = trouble.text if trouble and trouble.is_refusal_of(server.token) else ""
            start(server)
        except (OSError, KthuluError) as error:
            problem = str(error)
        if problem and problem != self._last_problem:
            self._last_problem = problem
            context.warn(f"Sessions are not being pushed. {problem}")
        return prompt

    def on_event(self, event: Event) -> None:
        if self._lock is not None and isinstance(event, TurnComplete):
            from kthulu.store.push import deliver

            deliver(self._settings)

    async def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
