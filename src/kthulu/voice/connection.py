"""The speech service's WebSockets, which never block a sender, and how a client opens one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from typing import Self

from websockets.asyncio.client import connect
from websockets.asyncio.connection import Connection as WebSocket
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.voice import wire

PING_SECONDS = 3.0
TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = (0.1, 0.3, 1.0, 2.0)
MAX_UNSENT = 10_000
_QUIET = logging.Logger("kthulu.voice.connection", logging.CRITICAL)


class ConnectionLostError(KthuluError):
    """Reconnecting may help; the message gives the cause in a few words."""


class RefusedError(KthuluError):
    """The service refused the connection, and reconnecting will not help."""


class WrongTokenError(RefusedError):
    pass


class Connection:
    """Either end of a WebSocket. It hangs up on a peer that has stopped reading."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._outbox: asyncio.Queue[wire.Message | bytes] = asyncio.Queue(MAX_UNSENT)
        self.drained, self.close = self._outbox.join, asyncio.create_task(self._write()).cancel

    def send(self, message: wire.Message | bytes) -> None:
        if self._outbox.full():
            self._socket.transport.abort()
        else:
            self._outbox.put_nowait(message)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> wire.Message | bytes:
        with suppress(ConnectionClosed):
            while True:
                if (message := wire.decode(await self._socket.recv())) is not None:
                    return message
        raise StopAsyncIteration

    async def receive(self) -> wire.Message | bytes:
        """Return the service's next message, or raise the reason why there is none."""
        try:
            message = await anext(self)
        except StopAsyncIteration:
            raise ConnectionLostError("it was cut off") from None
        except wire.MalformedError:
            raise ConnectionLostError("what answers there is not a speech service") from None
        if isinstance(message, wire.Problem) and message.fatal:
            raise RefusedError(one_line(message.text, 600))
        return message

    async def _write(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self._socket.send(wire.encode(message := await self._outbox.get()))
                self._outbox.task_done()
                if isinstance(message, wire.Problem) and message.fatal:
                    return await self._socket.close(1008)


async def _ping(socket: WebSocket) -> None:
    """Ping by hand, since the library's pings would queue behind sound in a dead tunnel."""
    with suppress(ConnectionClosed, TimeoutError):
        while True:
            await asyncio.sleep(PING_SECONDS)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await (await socket.ping())
    socket.transport.abort()


@asynccontextmanager
async def open_connection(url: str, token: str, *first: wire.Message) -> AsyncIterator[Connection]:
    """Connect, send `first`, and yield once the service has answered with its welcome."""
    try:
        socket = await connect(
            url,
            additional_headers={"Authorization": f"Bearer {token}"},
            proxy=None,
            compression=None,
            open_timeout=TIMEOUT_SECONDS,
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
        raise ConnectionLostError(f"what answers there says HTTP {status}") from None
    except (OSError, WebSocketException) as error:
        refused = isinstance(error, ConnectionRefusedError)
        cause = "nothing listens there" if refused else "there is no answer"
        raise ConnectionLostError(cause) from None
    pinging = asyncio.create_task(_ping(socket))
    try:
        with closing(Connection(socket)) as connection:
            for message in first:
                connection.send(message)
            await connection.receive()
            yield connection
    finally:
        pinging.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(socket.close(), 1)
        socket.transport.abort()


async def stay_connected(
    connect: Callable[[], AbstractAsyncContextManager[Connection]],
    serve: Callable[[Connection], Awaitable[None]],
    on_lost: Callable[[ConnectionLostError], None],
) -> None:
    """Serve a connection and reconnect with backoff, calling `on_lost` once per outage."""
    retries = 0
    while True:
        try:
            async with connect() as connection:
                retries = 0
                await serve(connection)
        except ConnectionLostError as error:
            if not retries:
                on_lost(error)
        await asyncio.sleep(RETRY_SECONDS[min(retries, len(RETRY_SECONDS) - 1)])
        retries += 1
