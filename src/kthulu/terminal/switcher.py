"""Opens the REPL's session, and switches to another on /clear, /fork or /resume."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from kthulu.app.session import open_session
from kthulu.core.session import Session
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.store import sessions


class SessionSwitcher:
    session: Session

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.worktree: ev.InWorktree | None = None
        self.model_commands: list[str] = []
        """These `/model` commands are replayed in the session that /clear opens."""
        self._options = dict(options)
        self._next: dict[str, Any] | None = None
        self._quitting = False

    @property
    def leaving(self) -> bool:
        return self._quitting or self._next is not None

    @property
    def resumable(self) -> str | None:
        """Return the session's id, or None if it has no log to resume from yet."""
        return self.session.id if sessions.log_path(self.session.id).exists() else None

    async def run(
        self,
        serve: Callable[[], Awaitable[None]],
        on_event: Callable[[ev.Event], None],
        on_error: Callable[[KthuluError], None],
    ) -> None:
        """Serve one session after another, reopening the last one if the next cannot be opened."""
        options, fallback = self._options, None
        while not self._quitting:
            try:
                self.worktree = None
                async with open_session(**options, on_event=on_event) as self.session:
                    fallback = None
                    await serve()
            except KthuluError as error:
                if fallback is None:
                    raise
                on_error(error)
                options, fallback = fallback, None
            else:
                fallback = self._open_options(self.resumable, self.session.state.mode)
                options, self._next = self._next or fallback, None

    def clear(self) -> None:
        self._next = self._open_options(None, self.session.state.mode)

    def fork(self) -> str:
        copy = sessions.fork(self.session.id)
        self._next = self._open_options(self.session.id, None) | {"resume": copy}
        return copy

    def resume(self, id: str) -> None:
        self.model_commands.clear()  # its log names its model
        self._next = self._open_options(id, None)

    def quit(self) -> None:
        self._quitting = True

    def _open_options(self, id: str | None, mode: str | None) -> dict[str, Any]:
        """Build `open_session` options, keeping the worktree unless another session is resumed."""
        same = self.worktree if id in (None, self.session.id) else None
        place = {"worktree": same.name if same else False}
        return self._options | place | {"resume": id, "continue_latest": False, "mode": mode}
