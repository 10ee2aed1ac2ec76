"""The HTTP client for model servers and Kthulu's own services, on h11 and asyncio.

A full client would double the start-up time; httpx2 is kept for downloads and the web.
Proxy variables are ignored and redirects are not followed, so a prompt goes only where the user
pointed it.
"""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import SplitResult, quote, unquote, urlsplit

import h11
from msgspec import Struct

from kthulu.config.settings import ServerSettings
from kthulu.protocol.errors import ModelError, UsageError
from kthulu.protocol.version import VERSION

MAX_BODY_BYTES = 16 << 20


class TransportError(ModelError):
    """No whole answer arrived. `cause` is the message without the cure."""

    def __init__(self, cause: str, cure: str, *, transient: bool = False) -> None:
        super().__init__(f"{cause}. {cure}", transient=transient)
        self.cause = cause


class UnreachableError(TransportError):
    """Nothing accepted the connection."""


class Endpoint(Struct, frozen=True):
    url: str
    """The address, without credentials or a trailing slash."""
    authorization: str = ""
    limits: ServerSettings = ServerSettings()
    headers: tuple[tuple[str, str], ...] = ()

    @property
    def root(self) -> str:
        """The address under which a server keeps the routes that are not OpenAI's."""
        return self.url.removesuffix("/v1")


def parse_address(written: str) -> SplitResult | None:
    """Parse an address as people type it, perhaps with no scheme. Return None if it is unusable."""
    try:
        parts = urlsplit(written if "://" in written else f"http://{written}")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    host = parts.netloc.rpartition("@")[2]
    return parts if usable and host.isascii() and host.isprintable() and " " not in host else None


def endpoint(written: str, key: str | None, limits: ServerSettings) -> Endpoint:
    """Return the model server at an address in which the scheme and `/v1` may be missing."""
    if (parts := parse_address(written.strip())) is None:
        shown = written.strip().rpartition("@")[2]
        raise UsageError(f"{shown!r} is not a server's address. Write it as http://HOST:PORT/v1.")
    host = parts.netloc.rpartition("@")[2]
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/api") or "/v1"
    authorization = f"Bearer {key.strip()}" if key else ""
    if parts.username is not None and not key:
        from base64 import b64encode

        pair = unquote(f"{parts.username}:{parts.password or ''}")
        authorization = f"Basic {b64encode(pair.encode()).decode()}"
    if not (authorization.isascii() and authorization.isprintable()):
        raise UsageError("The API key holds a line break or a non-ASCII character. Copy it again.")
    return Endpoint(f"{parts.scheme}://{host}{quote(path, safe='/%:@')}", authorization, limits)


class Response:
    def __init__(self, url: str, reader: asyncio.StreamReader, connection: h11.Connection) -> None:
        self.url = url
        self.status = 0
        self.location = ""
        self._reader, self._connection = reader, connection

    async def read_head(self) -> None:
        while not isinstance(event := await self._event(), h11.Response):
            if isinstance(event, h11.ConnectionClosed):
                raise self._broken()
        self.status = event.status_code
        self.location = dict(event.headers).get(b"location", b"").decode("latin-1")

    async def chunks(
        self, first_timeout: float | None = None, timeout: float | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Yield the body as it arrives. The timeouts are for the first chunk and each later one."""
        seconds = first_timeout
        while True:
            async with asyncio.timeout(seconds):
                event = await self._event()
            if not isinstance(event, h11.Data):
                return
            yield bytes(event.data)
            seconds = timeout

    async def body(self) -> bytes:
        data = bytearray()
        while len(data) < MAX_BODY_BYTES and isinstance(event := await self._event(), h11.Data):
            data += event.data
        return bytes(data)

    async def _event(self) -> object:
        try:
            while (event := self._connection.next_event()) is h11.NEED_DATA:
                self._connection.receive_data(await self._reader.read(1 << 16))
        except (OSError, h11.RemoteProtocolError):
            raise self._broken() from None
        return event

    def _broken(self) -> TransportError:
        return TransportError(
            f"The connection to {self.url} broke before the answer was whole",
            "Check the server's log, and whether it wants https.",
            transient=True,
        )


@asynccontextmanager
async def send(
    to: Endpoint,
    url: str,
    body: bytes | None = None,
    method: str = "",
    timeout: float | None = None,
) -> AsyncIterator[Response]:
    """Send a request, and wait up to `timeout` seconds for the response's status.

    It is by default a POST if there is a body, else a GET. Leaving the block closes the connection,
    which stops a generation.
    """
    parts = urlsplit(url)
    headers = [("Host", parts.netloc), ("User-Agent", f"kthulu/{VERSION}")]
    headers += [("Accept-Encoding", "identity"), ("Connection", "close"), *to.headers]
    if to.authorization:
        headers.append(("Authorization", to.authorization))
    if body is not None:
        headers += [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    connection = h11.Connection(h11.CLIENT)
    method = method or ("GET" if body is None else "POST")
    head = h11.Request(method=method, target=target, headers=headers)
    data = connection.send(head) + (connection.send(h11.Data(body)) if body else b"")
    reader, writer = await _connect(to, url)
    try:
        writer.write(data + connection.send(h11.EndOfMessage()))
        response = Response(to.url, reader, connection)
        async with asyncio.timeout(timeout):
            await response.read_head()
        yield response
    finally:
        writer.transport.abort()


async def fetch(to: Endpoint, url: str, body: bytes | None = None) -> tuple[int, bytes]:
    """Send a request, and return the status and the whole body of its response."""
    async with send(to, url, body) as response:
        return response.status, await response.body()


async def _connect(to: Endpoint, url: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    try:
        async with asyncio.timeout(to.limits.connect_seconds):
            reader, writer = await asyncio.open_connection(
                parts.hostname, parts.port or (443 if secure else 80), ssl=secure or None
            )
    except (OSError, UnicodeError) as error:
        raise _unreachable(to, error) from None
    # The first token may take an hour; this notices a machine that went away meanwhile.
    sock = writer.get_extra_info("socket")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 6)):
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return reader, writer


def _unreachable(to: Endpoint, error: Exception) -> UnreachableError:
    import ssl

    cure = "Start the server, or correct --base-url."
    if isinstance(error, ssl.SSLCertVerificationError):
        return UnreachableError(
            f"The certificate of {to.url} is not trusted: {error.verify_message}",
            "Name your authority's certificate in SSL_CERT_FILE.",
        )
    if isinstance(error, ssl.SSLError):
        return UnreachableError(f"{to.url} does not speak TLS", "Try http:// instead.")
    if isinstance(error, TimeoutError):
        cause = f"no answer in {to.limits.connect_seconds:g} s"
    elif isinstance(error, socket.gaierror | UnicodeError):
        cause = "the host name is unknown"
    else:
        number = getattr(error, "errno", None)
        cause = os.strerror(number).lower() if number else "connection refused"
    return UnreachableError(f"Cannot reach {to.url}: {cause}", cure, transient=True)
