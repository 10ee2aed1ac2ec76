"""Wraps one client's WebSocket with a send queue, so that a slow client blocks no other."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from kthulu.protocol.errors import KthuluError
from kthulu.voice import wire

MAX_UNSENT = 10_000


class ClientSocket:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._outbox: asyncio.Queue[wire.Message | bytes] = asyncio.Queue()
        self.stuck = asyncio.Event()
        """This is set when the client has stopped reading."""

    def send(self, message: wire.Message | bytes) -> None:
        if self._outbox.qsize() < MAX_UNSENT:
            self._outbox.put_nowait(message)
        else:
            self.stuck.set()

    async def drained(self) -> None:
        await self._outbox.join()

    async def write(self) -> None:
        """Send the queue until the client disconnects or has been sent a fatal problem."""
        with suppress(WebSocketDisconnect, RuntimeError):
            while True:
                message = await self._outbox.get()
                if isinstance(message, bytes):
                    await self._socket.send_bytes(message)
                else:
                    await self._socket.send_text(wire.encode(message))
                self._outbox.task_done()
                if isinstance(message, wire.Problem) and message.fatal:
                    return await self._socket.close(1008)

    async def __aiter__(self) -> AsyncIterator[wire.Message | bytes]:
        while (frame := await self._socket.receive())["type"] == "websocket.receive":
            if (sound := frame.get("bytes")) is not None:
                yield sound
                continue
            try:
                message = wire.decode(frame["text"])
            except ValueError as error:
                raise KthuluError(f"That is not a speech message: {error}. Correct it.") from None
            if message is not None:
                yield message
