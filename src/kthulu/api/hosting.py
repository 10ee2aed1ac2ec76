"""The sessions that this worker has open, and the way of an order to whichever worker has one."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from kthulu.api.bus import Bus, News
from kthulu.api.claims import Answer, Cancel, Claims, Close, Order, Say, forward
from kthulu.api.conversation import NO_QUESTION, Conversation
from kthulu.api.options import HOW_TO_ALLOW, Options
from kthulu.api.shapes import Live
from kthulu.config.home import write_private
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import ApprovalRequest, SessionStart
from kthulu.runtime import locks
from kthulu.runtime.http_errors import HttpError
from kthulu.store import log, sessions
from kthulu.store.flight.records import Summary

MOST_OPEN = 32
IN_TERMINAL = "This session is open in a terminal or an editor. Go on there, or quit that first."
NO_FOLDER = "This session's log does not name its folder. Start a new one."
TAIL_BYTES = 256 << 10


class Hosting:
    def __init__(self, options: Options, bus: Bus, idle_seconds: float) -> None:
        self._options, self._bus, self._idle_seconds = options, bus, idle_seconds
        self._claims = Claims()
        self._open: dict[str, Conversation] = {}
        self._ending = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._claims.listening(self.obey):
            try:
                yield
            finally:
                self._ending = True
                await asyncio.gather(*(each.close() for each in self._open.values()))

    async def start(self, folder: Path, first: Say) -> str:
        id = sessions.new_id()
        path = sessions.log_path(id)
        try:
            # With a log from the start, a question or a failure before the prompt can be seen.
            write_private(path, b"")
            await self._hold(id, folder)
            await self.obey(id, first)
        except (KthuluError, OSError):
            await self.obey(id, Close())
            path.unlink(missing_ok=True)
            raise
        return id

    async def obey(self, id: str, order: Order) -> bool:
        """For a session whose log is on this machine. True when words steered a running turn."""
        while (mine := self._open.get(id)) and mine.closing:
            await asyncio.wait([mine.closing])
        if mine is None:
            return await self._elsewhere(id, order)
        match order:
            case Say():
                return mine.say(order.text, order.mode)
            case Answer():
                mine.answer(order.approval)
            case Cancel():
                mine.cancel()
            case Close():
                await asyncio.wait([mine.close()])
        return False

    def held(self, id: str) -> Live | None:
        """Of a session that a worker has open."""
        holder = self._open.get(id) or self._claims.of_another(id)
        return holder.live if holder else None

    def draft(self, id: str) -> list[News]:
        """The reply so far, if it is being written in this worker."""
        return self._open[id].draft if id in self._open else []

    def live(self, session: Summary) -> Live:
        unfinished = session.status == "unfinished"
        if not session.local:
            return Live("unknown" if unfinished else "idle", None, not_here(session))
        if held := self.held(session.id):
            return held
        # A look at the lock takes it for an instant, so it is not taken without a reason.
        if unfinished and _is_locked(session.id):
            return Live("waiting" if _is_asking(session.id) else "running", None, IN_TERMINAL)
        if not session.project:
            return Live("idle", None, NO_FOLDER)
        if not self._options.allows(Path(session.project)):
            return Live("idle", None, f"Sessions may not work in {session.project}. {HOW_TO_ALLOW}")
        return Live("idle", None, "")

    async def _elsewhere(self, id: str, order: Order) -> bool:
        if isinstance(order, Say):
            await self._hold(id)
            if id in self._open:
                return await self.obey(id, order)
        async with self._claims.opening():
            claim = self._claims.of_another(id)
            if not claim and id not in self._open and _is_locked(id):
                raise HttpError(409, IN_TERMINAL)
        if claim:
            return await forward(claim, id, order)
        if isinstance(order, Say) or id in self._open:  # it changed hands just now
            return await self.obey(id, order)
        if isinstance(order, Answer):
            raise HttpError(409, NO_QUESTION)
        return False

    async def _hold(self, id: str, folder: Path | None = None) -> None:
        """Opens it, unless someone has it open."""
        async with self._claims.opening():
            if self.held(id) or _is_locked(id):
                return
            folder = folder or self._folder_of(id)
            self._make_room()
            conversation = Conversation(
                id, self._bus, self._claims, self._idle_seconds, lambda: self._open.pop(id, None)
            )
            try:
                await conversation.open(folder, self._options)
            except KthuluError as error:  # the project's settings, say: not the request's fault
                raise HttpError(409, str(error)) from None
            self._open[id] = conversation

    def _make_room(self) -> None:
        if self._ending:
            raise HttpError(503, "This worker is stopping. Try again.")
        staying = [each for each in self._open.values() if not each.closing]
        if len(staying) >= MOST_OPEN:
            if not (idle := [each for each in staying if each.is_idle]):
                text = f"{MOST_OPEN} sessions are at work already. Wait for one, or cancel it."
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


def not_here(session: Summary) -> str:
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
