"""Accepts TCP connections, and joins each to another that is opened for it."""

import asyncio
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from typing import Any

from kthulu.runtime.tasks import cancel_and_wait

Streams = tuple[StreamReader, StreamWriter]


class TcpRelay:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def serve(
        self, listener: socket.socket, connect: Callable[[Streams], Awaitable[Streams]]
    ) -> asyncio.Task[None]:
        """Relay the listener's connections. Those already open outlast the returned task."""

        async def join(reader: StreamReader, writer: StreamWriter) -> None:
            with closing(writer), suppress(OSError, EOFError, ValueError):
                far_reader, far_writer = await connect((reader, writer))
                with closing(far_writer):
                    await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

        async def accept() -> None:
            server = await asyncio.start_server(lambda *near: self.run(join(*near)), sock=listener)
            with closing(server):
                await asyncio.Event().wait()

        return self.run(accept())

    def run(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that `close` cancels."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        await cancel_and_wait(self._tasks)


async def _pump(source: StreamReader, sink: StreamWriter) -> None:
    try:
        sink.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
        sink.write_eof() if sink.can_write_eof() else sink.close()
    except OSError:
        sink.close()  # which ends the other direction too
