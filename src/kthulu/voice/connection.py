"""Connects to the speech service by a WebSocket that never blocks a sender and detects stalls."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.voice import wire

PING_SECONDS = 3.0
TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = (0.1, 0.3, 1.0, 2.0)
_QUIET = logging.Logger("kthulu.voice.connection", logging.CRITICAL)


class ConnectionLostError(KthuluError):
    """Reconnecting may help; the message gives the cause in a few words."""


class RefusedError(KthuluError):
    """The service refused the connection, and reconnecting will not help."""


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
                raise ConnectionLostError("it was cut off") from None
            except ValueError:
                raise ConnectionLostError("what answers there is not a speech service") from None
            if isinstance(message, wire.Problem) and message.fatal:
                raise RefusedError(one_line(message.text, 300))
            if message is not None:
                return message

    async def _write(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self._socket.send(await self._outbox.get())

    async def _ping(self) -> None:
        """Ping by hand, since the library's pings would queue behind sound in a dead tunnel."""
        with suppress(ConnectionClosed, TimeoutError):
            while True:
                await asyncio.sleep(PING_SECONDS)
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await (await self._socket.ping())
        self._socket.transport.abort()


@asynccontextmanager
async def open_connection(url: str, token: str, first: wire.Message) -> AsyncIterator[Connection]:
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
    connection = Connection(socket)
    tasks = [asyncio.create_task(each) for each in (connection._write(), connection._ping())]
    try:
        connection.send(first)
        await connection.receive()
        yield connection
    finally:
        for task in tasks:
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await socket.close()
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
