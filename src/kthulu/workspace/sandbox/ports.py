"""Forwards TCP between this machine's loopback and the sandbox's, in either direction."""

import asyncio
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from kthulu.runtime.tcp_relay import Streams, TcpRelay
from kthulu.workspace.sandbox.namespaces import Namespaces

POLL_SECONDS = 0.25
_LISTENING = "0A"
_LOOPBACKS = ("127.0.0.1", "::1")
_MakeSocket = Callable[[int], socket.socket]


def listeners(tables: str) -> dict[int, str]:
    """Return an address for each listening port in the text of `/proc/net/tcp` and `tcp6`."""
    found: dict[int, str] = {}
    for fields in map(str.split, tables.splitlines()):
        if fields[3:4] == [_LISTENING]:
            host, port = fields[1].split(":")
            words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
            raw = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
            address = socket.inet_ntop(socket.AF_INET6 if len(raw) > 4 else socket.AF_INET, raw)
            found.setdefault(int(port, 16), address if any(raw) else _LOOPBACKS[len(raw) > 4])
    return found


def listening_here() -> set[int]:
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    return set(listeners("".join(each.read_text() for each in tables if each.exists())))


class PortForwarder(TcpRelay):
    def __init__(self, inside: Namespaces, granted: tuple[int, ...]) -> None:
        super().__init__()
        self.forwarded: dict[int, int] = {}
        """For each port that listens inside, the one that leads to it outside."""
        self._inside, self._granted = inside, set(granted)
        self._listeners: dict[int, asyncio.Task[None]] = {}
        self._polling: asyncio.Task[None] | None = None
        for port in granted:
            for host in _LOOPBACKS:
                with suppress(OSError):  # no IPv6, or a port that only root may have
                    listener = _listen(inside.socket, host, port)
                    self.serve(listener, partial(_connect, socket.socket, _LOOPBACKS, port))

    def listen_inside(self) -> socket.socket:
        """Return a listener on a free port of the sandbox's loopback, which is not forwarded."""
        listener = _listen(self._inside.socket, _LOOPBACKS[0], 0)
        self._granted.add(listener.getsockname()[1])
        return listener

    def follow(self, wanted: Callable[[], bool], notify: Callable[[int, int], None]) -> None:
        """Poll for ports that listen inside and forward them, while any is left or `wanted`."""

        async def poll() -> None:
            while self.forwarded or wanted():
                await asyncio.sleep(POLL_SECONDS)
                self._update(notify)

        self._update(notify)
        if self._polling is None or self._polling.done():
            self._polling = self.run(poll())

    def _update(self, notify: Callable[[int, int], None]) -> None:
        now = {p: a for p, a in listeners(self._inside.tables()).items() if p not in self._granted}
        for port in self.forwarded.keys() - now.keys():
            del self.forwarded[port]
            self._listeners.pop(port).cancel()
        for port in now.keys() - self.forwarded.keys():
            taken = port in listening_here()  # perhaps on IPv6 only, where ours would shadow it
            for choice in (0,) if taken else (port, 0):
                with suppress(OSError):
                    listener = _listen(socket.socket, _LOOPBACKS[0], choice)
                    connect = partial(_connect, self._inside.socket, (now[port], *_LOOPBACKS), port)
                    self._listeners[port] = self.serve(listener, connect)
                    self.forwarded[port] = listener.getsockname()[1]
                    notify(port, self.forwarded[port])
                    break


def _family(host: str) -> int:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _listen(make: _MakeSocket, host: str, port: int) -> socket.socket:
    listener = make(_family(host))
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen(128)
    except OSError:
        listener.close()
        raise
    return listener


async def _connect(make: _MakeSocket, hosts: tuple[str, ...], port: int, near: Streams) -> Streams:
    for host in hosts:
        far = make(_family(host))
        far.setblocking(False)
        try:
            await asyncio.get_running_loop().sock_connect(far, (host, port))
        except OSError:
            far.close()
        else:
            return await asyncio.open_connection(sock=far)
    raise ConnectionRefusedError
