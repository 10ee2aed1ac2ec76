"""A SOCKS5 proxy, Chromium's only way out.

Playwright's routes miss redirects, websockets and the browser's own traffic. A connection misses
nothing, and since names are resolved here, a refused host does not even get a DNS query.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from kthulu.runtime.tcp_relay import Streams, TcpRelay
from kthulu.tools.web.hosts import Site

_DONE, _REFUSED = (b"\5%c\0\1\0\0\0\0\0\0" % code for code in (0, 5))


class SocksProxy(TcpRelay):
    def __init__(self, route: Callable[[Site], Awaitable[Site | None]]) -> None:
        """`route` says where a connection goes, or that it goes nowhere."""
        super().__init__()
        self._route = route

    def start(self) -> str:
        """Start listening, and return the proxy's URL."""
        listener = socket.create_server(("127.0.0.1", 0))
        self.serve(listener, self._connect)
        return f"socks5://127.0.0.1:{listener.getsockname()[1]}"

    async def _connect(self, chromium: Streams) -> Streams:
        reader, writer = chromium
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\5\0")
        *start, length = await reader.readexactly(5)
        if start != [5, 1, 0, 3]:  # Chromium always connects by name
            raise ConnectionRefusedError
        name = (await reader.readexactly(length)).decode().strip("[]").rstrip(".").lower()
        target = await self._route(Site(name, int.from_bytes(await reader.readexactly(2))))
        try:
            if target is None:
                raise ConnectionRefusedError
            host = "localhost" if target.name.endswith(".localhost") else target.name
            far = await asyncio.open_connection(host, target.port)
        except OSError:
            writer.write(_REFUSED)
            raise
        writer.write(_DONE)
        return far
