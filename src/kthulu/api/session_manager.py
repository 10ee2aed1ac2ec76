"""Manages this worker's open sessions, and routes actions to the worker that has one."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from kthulu.api.bus import Bus, Update
from kthulu.api.claims import (
    Action,
    AnswerApproval,
    CancelTurn,
    CloseSession,
    SendPrompt,
    SessionClaims,
    forward,
)
from kthulu.api.hosted_session import NO_QUESTION, HostedSession
from kthulu.api.options import HOW_TO_ALLOW, ServeOptions
from kthulu.api.schemas import Live
from kthulu.config.home import write_private
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import ApprovalRequest, SessionStart
from kthulu.runtime import locks
from kthulu.runtime.http_errors import HttpError
from kthulu.store import log, sessions
from kthulu.store.records import Summary

MAX_OPEN = 32
IN_TERMINAL = "This session is open in a terminal or an editor. Go on there, or quit that first."
AT_WORK = "This session is still at work. Cancel its turn, or wait until it and its agents end."
NO_FOLDER = "This session's log does not name its folder. Start a new one."
TAIL_BYTES = 256 << 10


class SessionManager:
    def __init__(self, options: ServeOptions, bus: Bus, idle_seconds: float) -> None:
        self._options, self._bus, self._idle_seconds = options, bus, idle_seconds
        self._claims = SessionClaims()
        self._open: dict[str, HostedSession] = {}
        self._stopping = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._claims.listening(self.dispatch):
            try:
                yield
            finally:
                self._stopping = True
                await asyncio.gather(*(each.close() for each in self._open.values()))

    async def start(self, folder: Path, first: SendPrompt) -> str:
        id = sessions.new_id()
        path = sessions.log_path(id)
        try:
            # With a log from the start, a question or a failure before the prompt can be seen.
            write_private(path, b"")
            await self._dispatch_unhosted(id, first, folder)
        except (KthuluError, OSError):
            await self.dispatch(id, CloseSession())
            path.unlink(missing_ok=True)
            raise
        return id

    async def dispatch(self, id: str, action: Action) -> bool:
        """Acts on a local session, and returns True if a prompt steered a running turn."""
        while (hosted := self._open.get(id)) and hosted.closing:
            await asyncio.wait([hosted.closing])
        if hosted is None:
            return await self._dispatch_unhosted(id, action)
        match action:
            case SendPrompt():
                return hosted.send(action.text, action.mode)
            case AnswerApproval():
                hosted.answer(action.approval)
            case CancelTurn():
                hosted.cancel()
            case CloseSession() if not hosted.is_idle:
                raise HttpError(409, AT_WORK)
            case CloseSession():
                await asyncio.wait([hosted.close()])
        return False

    def hosted_state(self, id: str) -> Live | None:
        """Returns the state of a session that some worker has open, or else None."""
        holder = self._open.get(id) or self._claims.foreign_claim(id)
        return holder.live if holder else None

    def draft(self, id: str) -> list[Update]:
        """Returns the reply so far, if this worker is streaming it."""
        return self._open[id].draft if id in self._open else []

    def live(self, session: Summary) -> Live:
        unfinished = session.status == "unfinished"
        if not session.local:
            return Live("unknown" if unfinished else "idle", None, remote_message(session))
        if hosted_state := self.hosted_state(session.id):
            return hosted_state
        # A look at the lock takes it for an instant, so it is not taken without a reason.
        if unfinished and _is_locked(session.id):
            return Live("waiting" if _is_asking(session.id) else "running", None, IN_TERMINAL)
        if not session.folder:
            return Live("idle", None, NO_FOLDER)
        if not self._options.allows(Path(session.folder)):
            return Live("idle", None, f"Sessions may not work in {session.folder}. {HOW_TO_ALLOW}")
        return Live("idle", None, "")

    async def _dispatch_unhosted(self, id: str, action: Action, folder: Path | None = None) -> bool:
        """Forwards the action to the worker that has the session, or opens it for a prompt."""
        async with self._claims.opening():
            claim = self._claims.foreign_claim(id)
            if not claim and id not in self._open:
                if _is_locked(id):
                    raise HttpError(409, IN_TERMINAL)
                if isinstance(action, AnswerApproval):
                    raise HttpError(409, NO_QUESTION)
                if not isinstance(action, SendPrompt):
                    return False
                await self._host(id, folder or self._folder_of(id))
        return await (forward(claim, id, action) if claim else self.dispatch(id, action))

    async def _host(self, id: str, folder: Path) -> None:
        self._evict_if_full()
        on_closed = partial(self._open.pop, id, None)
        hosted = HostedSession(id, self._bus, self._claims, self._idle_seconds, on_closed)
        try:
            await hosted.open(folder, self._options)
        except KthuluError as error:  # the project's settings, say: not the request's fault
            raise HttpError(409, str(error)) from None
        self._open[id] = hosted

    def _evict_if_full(self) -> None:
        if self._stopping:
            raise HttpError(503, "This worker is stopping. Try again.")
        active = [each for each in self._open.values() if not each.closing]
        if len(active) >= MAX_OPEN:
            if not (idle := [each for each in active if each.is_idle]):
                text = f"{MAX_OPEN} sessions are at work already. Wait for one, or cancel it."
                raise HttpError(429, text)
            idle[0].close()

    def _folder_of(self, id: str) -> Path:
        path = sessions.log_path(id)
        with suppress(OSError), path.open("rb") as lines:
            for event in log.parse(lines, path):
                if isinstance(event, SessionStart):
                    try:
                        return self._options.folder(event.cwd)
                    except UsageError:
                        text = f"{event.cwd} is gone. `kthulu -r {id}` goes on in another folder."
                        raise HttpError(409, text) from None
        raise HttpError(409, NO_FOLDER)


def is_local(id: str) -> bool:
    return "/" not in id and os.path.isfile(sessions.log_path(id))


def remote_message(session: Summary) -> str:
    return f"This session's log is on {session.host or 'another machine'}. Go on with it there."


def _is_asking(id: str) -> bool:
    path = sessions.log_path(id)
    with suppress(OSError, KthuluError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        last = log.parse(file.readlines()[-1:], path)
        return isinstance(next(last, None), ApprovalRequest)
    return False


def _is_locked(id: str) -> bool:
    with suppress(OSError):
        return locks.is_held(sessions.log_path(id))
    return False
