"""Records which worker has a session open, and forwards actions to that worker.

Workers that run sessions share KTHULU_HOME, so this needs neither Redis nor the database. Each
listens on a private loopback port, and holds a lock that proves that its claims are true.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.api.middleware import MAX_BODY_BYTES, as_refusal
from kthulu.api.schemas import Live
from kthulu.config.home import home, write_private
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Approval
from kthulu.protocol.messages import Mode
from kthulu.runtime import locks
from kthulu.runtime.guards import is_same_secret
from kthulu.runtime.http_errors import HttpError

TIMEOUT_SECONDS = 30


class SendPrompt(Struct, tag="Say"):
    text: str
    mode: Mode | None = None


class AnswerApproval(Struct, tag="Answer"):
    approval: Approval


class CancelTurn(Struct, tag="Cancel"):
    pass


class CloseSession(Struct, tag="Close"):
    pass


Action = SendPrompt | AnswerApproval | CancelTurn | CloseSession
Handler = Callable[[str, Action], Awaitable[bool]]
"""A handler returns True when a prompt steered a running turn."""


class Claim(Struct, frozen=True):
    worker: str
    port: int
    key: str
    live: Live
    format: int = 1


class _Outcome(Struct):
    steered: bool = False
    status: int = 200
    message: str = ""


class SessionClaims:
    def __init__(self) -> None:
        self._folder = home() / "service"
        self._worker_id, self._key, self._port = os.urandom(8).hex(), os.urandom(24).hex(), 0

    @asynccontextmanager
    async def listening(self, dispatch: Handler) -> AsyncIterator[None]:
        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer), suppress(OSError, ValueError, msgspec.DecodeError):
                line = await asyncio.wait_for(reader.readline(), TIMEOUT_SECONDS)
                key, id, action = msgspec.json.decode(line, type=tuple[str, str, Action])
                if is_same_secret(key, self._key):
                    writer.write(encoded(await _outcome_of(dispatch(id, action))) + b"\n")

        server = await asyncio.start_server(handle, "127.0.0.1", 0, limit=2 * MAX_BODY_BYTES)
        self._port = server.sockets[0].getsockname()[1]
        with closing(server):
            async with self.opening():
                self._remove_stale()
                lock = locks.take(self._lock(self._worker_id))
            try:
                yield
            finally:
                self._lock(self._worker_id).unlink(missing_ok=True)
                if lock is not None:
                    os.close(lock)

    def opening(self) -> AbstractAsyncContextManager[int]:
        """Returns the lock to hold from finding a session unclaimed until it is claimed."""
        return locks.holding(self._folder / "opening", lambda: None)

    def make(self, id: str, live: Live) -> None:
        write_private(self._path(id), encoded(Claim(self._worker_id, self._port, self._key, live)))

    def drop(self, id: str) -> None:
        self._path(id).unlink(missing_ok=True)

    def foreign_claim(self, id: str) -> Claim | None:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            claim = msgspec.json.decode(self._path(id).read_bytes(), type=Claim)
            if claim.worker != self._worker_id and locks.is_held(self._lock(claim.worker)):
                return claim
        return None

    def _remove_stale(self) -> None:
        """Removes the claims and locks that killed workers left."""
        for path in self._folder.glob("*.json"):
            if self.foreign_claim(path.stem) is None:
                path.unlink(missing_ok=True)
        for path in self._folder.glob("*.lock"):
            if not locks.is_held(path):
                path.unlink(missing_ok=True)

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.json"

    def _lock(self, worker: str) -> Path:
        return self._folder / f"{worker}.lock"


async def forward(claim: Claim, id: str, action: Action) -> bool:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_connection("127.0.0.1", claim.port)
            with closing(writer):
                writer.write(encoded((claim.key, id, action)) + b"\n")
                outcome = msgspec.json.decode(await reader.readline(), type=_Outcome)
    except (OSError, msgspec.DecodeError):
        text = "The worker that runs this session does not answer. Try again."
        raise HttpError(503, text) from None
    if outcome.status != 200:
        raise HttpError(outcome.status, outcome.message)
    return outcome.steered


async def _outcome_of(work: Awaitable[bool]) -> _Outcome:
    try:
        return _Outcome(await work)
    except KthuluError as error:
        return _Outcome(status=as_refusal(error).status, message=str(error))
