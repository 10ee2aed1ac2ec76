"""Which worker has a session open, and how an order gets there.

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

from kthulu.api.door import LARGEST_OTHER, as_refusal
from kthulu.api.shapes import Live
from kthulu.config.home import home, write_private
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Approval
from kthulu.protocol.messages import Mode
from kthulu.runtime import locks
from kthulu.runtime.guards import is_same_secret
from kthulu.runtime.http_errors import HttpError

ANSWER_SECONDS = 30


class Say(Struct, tag=True):
    text: str
    mode: Mode | None = None


class Answer(Struct, tag=True):
    approval: Approval


class Cancel(Struct, tag=True):
    pass


class Close(Struct, tag=True):
    pass


Order = Say | Answer | Cancel | Close
Obey = Callable[[str, Order], Awaitable[bool]]
"""True when the words steered a running turn."""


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


class Claims:
    def __init__(self) -> None:
        self._folder = home() / "service"
        self._me, self._key, self._port = os.urandom(8).hex(), os.urandom(24).hex(), 0

    @asynccontextmanager
    async def listening(self, obey: Obey) -> AsyncIterator[None]:
        async def hear(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer), suppress(OSError, ValueError, msgspec.DecodeError):
                line = await asyncio.wait_for(reader.readline(), ANSWER_SECONDS)
                key, id, order = msgspec.json.decode(line, type=tuple[str, str, Order])
                if is_same_secret(key, self._key):
                    writer.write(encoded(await _obeyed(obey(id, order))) + b"\n")

        server = await asyncio.start_server(hear, "127.0.0.1", 0, limit=2 * LARGEST_OTHER)
        self._port = server.sockets[0].getsockname()[1]
        with closing(server):
            async with self.opening():
                self._sweep()
                lock = locks.take(self._lock(self._me))
            try:
                yield
            finally:
                self._lock(self._me).unlink(missing_ok=True)
                if lock is not None:
                    os.close(lock)

    def opening(self) -> AbstractAsyncContextManager[int]:
        """Held from finding that nobody has a session until the claim on it is made."""
        return locks.holding(self._folder / "opening", lambda: None)

    def make(self, id: str, live: Live) -> None:
        write_private(self._path(id), encoded(Claim(self._me, self._port, self._key, live)))

    def drop(self, id: str) -> None:
        self._path(id).unlink(missing_ok=True)

    def of_another(self, id: str) -> Claim | None:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            claim = msgspec.json.decode(self._path(id).read_bytes(), type=Claim)
            if claim.worker != self._me and locks.is_held(self._lock(claim.worker)):
                return claim
        return None

    def _sweep(self) -> None:
        """What killed workers left."""
        for path in self._folder.glob("*.json"):
            if self.of_another(path.stem) is None:
                path.unlink(missing_ok=True)
        for path in self._folder.glob("*.lock"):
            if not locks.is_held(path):
                path.unlink(missing_ok=True)

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.json"

    def _lock(self, worker: str) -> Path:
        return self._folder / f"{worker}.lock"


async def forward(claim: Claim, id: str, order: Order) -> bool:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            reader, writer = await asyncio.open_connection("127.0.0.1", claim.port)
            with closing(writer):
                writer.write(encoded((claim.key, id, order)) + b"\n")
                outcome = msgspec.json.decode(await reader.readline(), type=_Outcome)
    except (OSError, msgspec.DecodeError):
        text = "The worker that runs this session does not answer. Try again."
        raise HttpError(503, text) from None
    if outcome.status != 200:
        raise HttpError(outcome.status, outcome.message)
    return outcome.steered


async def _obeyed(work: Awaitable[bool]) -> _Outcome:
    try:
        return _Outcome(await work)
    except KthuluError as error:
        return _Outcome(status=as_refusal(error).status, message=str(error))
