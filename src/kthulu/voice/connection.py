"""A WebSocket to the speech service that never blocks a sender, and notices a silent death."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import chain, repeat

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.voice import wire

PING_SECONDS = 3.0
PATIENCE_SECONDS = 10.0
_QUIET = logging.Logger("kthulu.voice.connection", logging.CRITICAL)


class LostError(KthuluError):
    """Dialling again may help. The message is the cause, in a few words."""


class RefusedError(KthuluError):
    """Dialling again is no cure."""


class WrongTokenError(RefusedError):
    pass


class Connection:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._outbox: asyncio.Queue[str | bytes] = asyncio.Queue()

    def send(self, message: wire.Message | bytes) -> None:
        self._outbox.put_nowait(message if isinstance(message, bytes) else wire.encode(message))

    async def receive(self) -> wire.Message | bytes:
        while True:
            try:
                frame = await self._socket.recv()
                message = frame if isinstance(frame, bytes) else wire.decode(frame)
            except ConnectionClosed:
                raise LostError("it was cut off") from None
            except ValueError:
                raise LostError("what answers there is no speech service") from None
            if isinstance(message, wire.Problem) and message.fatal:
                raise RefusedError(one_line(message.text, 300))
            if message is not None:
                return message

    async def _write(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self._socket.send(await self._outbox.get())

    async def _ping(self) -> None:
        """The library's own would wait behind sound that a dead tunnel no longer takes."""
        with suppress(ConnectionClosed, TimeoutError):
            while True:
                await asyncio.sleep(PING_SECONDS)
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await (await self._socket.ping())
        self._socket.transport.abort()


@asynccontextmanager
async def dialled(url: str, token: str, first: wire.Message) -> AsyncIterator[Connection]:
    """Once the service has answered `first` with its welcome."""
    try:
        socket = await connect(
            url,
            additional_headers={"Authorization": f"Bearer {token}"},
            proxy=None,
            compression=None,
            open_timeout=PATIENCE_SECONDS,
            ping_interval=None,
            close_timeout=1,
            logger=_QUIET,
        )
    except InvalidStatus as error:
        status, body = error.response.status_code, bytes(error.response.body or b"")
        if status == 401:
            raise WrongTokenError("The speech service refused the token.") from None
        if status == 403:
            why = one_line(body.decode(errors="replace"), 300)
            raise RefusedError(f"The speech service refused the link. {why}") from None
        raise LostError(f"what answers there says HTTP {status}") from None
    except (OSError, WebSocketException) as error:
        refused = isinstance(error, ConnectionRefusedError)
        raise LostError("nothing listens there" if refused else "there is no answer") from None
    connection = Connection(socket)
    chores = [asyncio.create_task(each) for each in (connection._write(), connection._ping())]
    try:
        connection.send(first)
        await connection.receive()
        yield connection
    finally:
        for chore in chores:
            chore.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await socket.close()
        socket.transport.abort()


def pauses() -> Iterator[float]:
    """Between tries to dial."""
    return chain((0.1, 0.3, 1.0), repeat(2.0))
