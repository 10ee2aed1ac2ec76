"""A SOCKS5 proxy, Chromium's only way out.

Playwright's routes miss redirects, websockets and the browser's own traffic. A connection misses
nothing, and since names are resolved here, a refused host does not even get a DNS query.
"""

import asyncio
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from kthulu.tools.web.hosts import Site

_DONE, _REFUSED = (b"\5%c\0\1\0\0\0\0\0\0" % code for code in (0, 5))


class SocksProxy:
    def __init__(self, route: Callable[[Site], Awaitable[Site | None]]) -> None:
        """`route` says where a connection goes, or that it goes nowhere."""
        self._route = route
        self._server: asyncio.Server | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def url(self) -> str:
        self._server = self._server or await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        task = asyncio.create_task(self._relay(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _relay(self, reader: StreamReader, writer: StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(b"\5\0")
            *start, length = await reader.readexactly(5)
            if start != [5, 1, 0, 3]:  # Chromium always connects by name
                return
            name = (await reader.readexactly(length)).decode().strip("[]").rstrip(".").lower()
            target = await self._route(Site(name, int.from_bytes(await reader.readexactly(2))))
            try:
                if target is None:
                    raise ConnectionRefusedError
                host = "localhost" if target.name.endswith(".localhost") else target.name
                far_reader, far_writer = await asyncio.open_connection(host, target.port)
            except OSError:
                writer.write(_REFUSED)
                return
            writer.write(_DONE)
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


async def _pump(source: StreamReader, sink: StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
