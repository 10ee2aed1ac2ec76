"""The HTTP proxy that is a sandboxed command's only way to the network.

A name is not looked up until the user has allowed it, since a query can carry data out. It is then
looked up once, and the connection goes to the very addresses that were judged.
"""

import asyncio
import hmac
import os
import re
import socket
from base64 import b64encode
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Literal, Protocol
from urllib.parse import SplitResult, unquote, urlsplit

from kthulu.runtime.tcp_relay import Streams, TcpRelay

TIMEOUT_SECONDS = 30
_DIRECT = "localhost,.localhost,127.0.0.1,0.0.0.0,::1"
_PRIVATE = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 192.0.0.0/24 fc00::/7 fec0::/10"
_HOLDING_IPV4 = "::ffff:0:0/96 64:ff9b::/96"
_HOP_HEADERS = ("host", "connection", "proxy-connection", "proxy-authorization")


class HostPolicy(Protocol):
    async def allows(self, host: str, port: int, *, behind: str = "") -> bool:
        """Decide on a host. With `behind`, it is a private address that this name led to."""

    def allows_some(self) -> bool:
        """Return whether any host is allowed at present."""

    def refused(self, text: str) -> None:
        """Hear of a connection that no answer could have allowed."""


class _RefusedError(Exception):
    """The text is the status and the reason of the response."""


class Proxy(TcpRelay):
    def __init__(self, listener: socket.socket, hosts: HostPolicy) -> None:
        super().__init__()
        self.hosts, self.port = hosts, listener.getsockname()[1]
        # Without a network of its own, the sandbox shares this port with the machine's other users.
        login = f"kthulu:{os.urandom(16).hex()}"
        self._authorization = _basic(login)
        url = f"http://{login}@127.0.0.1:{self.port}"
        both_cases = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "ALL_PROXY": "", "NO_PROXY": _DIRECT}
        self.variables = both_cases | {name.lower(): value for name, value in both_cases.items()}
        self.variables |= {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
        self.serve(listener, self._answer)

    async def _answer(self, client: Streams) -> Streams:
        try:
            return await self._connect(*client)
        except _RefusedError as error:
            said = str(error)
        except (ValueError, asyncio.LimitOverrunError):
            said = "400 The sandbox's proxy takes CONNECT and http:// requests, of up to 64 kB"
        except OSError:
            said = "502 The host is allowed, but cannot be reached"
        headers = 'Proxy-Authenticate: Basic realm="kthulu"\r\nConnection: close'
        response = (
            f"HTTP/1.1 {said}\r\n{headers}\r\nContent-Length: {len(said) + 1}\r\n\r\n{said}\n"
        )
        client[1].write(response.encode())
        raise ConnectionRefusedError

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Streams:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), TIMEOUT_SECONDS)
        first, *lines = head.decode("latin-1").rstrip("\r\n").split("\r\n")
        method, target, version = first.split(" ")
        headers = [
            (name.lower(), value.strip()) for name, value in (n.split(":", 1) for n in lines)
        ]
        given = dict(headers).get("proxy-authorization", "")
        if not hmac.compare_digest(given.encode(), self._authorization.encode()):
            raise _RefusedError("407 Use the address in $HTTPS_PROXY, with its password")
        url = urlsplit(f"http://{target}" if method == "CONNECT" else target)
        host, port = (url.hostname or "").rstrip("."), url.port or 80
        if url.scheme != "http" or not re.fullmatch(r"[a-z0-9._-]{1,253}|[0-9a-f:.]{2,45}", host):
            raise ValueError(target)
        addresses = await self._allowed_addresses(host, port)
        far = await asyncio.wait_for(_open(host, port, addresses), TIMEOUT_SECONDS)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        else:  # closed after one response, or the client would send another host's request here
            path = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
            kept = (line for line in lines if line.partition(":")[0].lower() not in _HOP_HEADERS)
            start = (f"{method} {path} {version}", f"Host: {url.netloc.rpartition('@')[2]}")
            far[1].write(
                "\r\n".join((*start, *kept, "Connection: close\r\n\r\n")).encode("latin-1")
            )
        return far

    async def _allowed_addresses(self, host: str, port: int) -> list[str]:
        refusal = _RefusedError(f"403 The sandbox does not allow {host}")
        with suppress(OSError):  # 10.1 and 0xa000001 must not slip past a rule
            host = socket.inet_ntoa(socket.inet_aton(host))
        with suppress(ValueError):
            host = str(ip_address(host))
            if scope(host) == "local":
                self.hosts.refused(f"{host} is this machine or its link")
                raise refusal
        if not await self.hosts.allows(host, port):
            raise refusal
        addresses = await resolve(host, port)
        scopes = {address: scope(address) for address in addresses}
        for address in (each for each in addresses if scopes[each] == "local"):
            self.hosts.refused(f"{host} leads to {address}, which is this machine or its link")
            raise refusal
        # Of several private addresses one is used, so that there is one question.
        public = [each for each in addresses if scopes[each] == "public"]
        if (
            addresses
            and not public
            and not await self.hosts.allows(addresses[0], port, behind=host)
        ):
            raise refusal
        return public or addresses[:1]


async def resolve(host: str, port: int) -> list[str]:
    """Return a name's addresses. With none, the user's own proxy may still know it."""
    with suppress(socket.gaierror):
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return sorted({str(each[4][0]) for each in found}, key=lambda each: (":" in each, each))
    return []


def scope(written: str) -> Literal["local", "private", "public"]:
    """Say whether an address is this machine's or its link's, its network's, or anyone's."""
    import psutil

    address = ip_address(written)
    if isinstance(address, IPv6Address):
        holds_ipv4 = any(address in ip_network(each) for each in _HOLDING_IPV4.split())
        address = IPv4Address(address.packed[-4:]) if holds_ipv4 else address.sixtofour or address
    special = address.is_loopback or address.is_link_local or address.is_multicast
    if special or int(address) < 1 << 24:
        return "local"
    networks = [ip_network(each) for each in _PRIVATE.split()]
    for own in (each for interface in psutil.net_if_addrs().values() for each in interface):
        if own.family in (socket.AF_INET, socket.AF_INET6) and own.netmask:
            bits = int(ip_address(own.netmask)).bit_count()
            networks.append(ip_network((own.address.partition("%")[0], bits), strict=False))
    return "private" if any(address in each for each in networks) else "public"


async def _open(host: str, port: int, addresses: list[str]) -> Streams:
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    theirs = proxies.get("http" if port == 80 else "https")
    if theirs and not proxy_bypass(host):
        return await _tunnel(
            urlsplit(theirs if "://" in theirs else f"http://{theirs}"), host, port
        )
    for address in addresses:
        with suppress(OSError):
            connecting = asyncio.open_connection(address, port)
            return await asyncio.wait_for(connecting, TIMEOUT_SECONDS / 3)
    raise ConnectionError


async def _tunnel(proxy: SplitResult, host: str, port: int) -> Streams:
    """Go through the user's own proxy. In a plain request, a second could name any host."""
    secure = proxy.scheme == "https"
    reader, writer = await asyncio.open_connection(
        proxy.hostname, proxy.port or (443 if secure else 80), ssl=secure or None
    )
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password or ''}")
        head += f"Proxy-Authorization: {_basic(login)}\r\n"
    writer.write(f"{head}\r\n".encode())
    if not re.match(rb"HTTP/\S+ 2", await reader.readuntil(b"\r\n\r\n")):
        writer.close()
        raise _RefusedError(f"502 The user's own proxy refused {host}")
    return reader, writer


def _basic(login: str) -> str:
    return f"Basic {b64encode(login.encode()).decode()}"
