"""Checks that Kthulu's HTTP services make of every request."""

import asyncio
import hmac
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Receive

from kthulu.protocol.text import size
from kthulu.runtime.http_errors import HttpError


def own_names(host: str) -> tuple[str, ...]:
    machine = socket.gethostname()
    return "localhost", host, machine, f"{machine}.local", machine.partition(".")[0]


def check_origin(headers: Headers, names: Iterable[str], table: str) -> None:
    """Refuse an unknown Host name or a foreign Origin, which guards against DNS rebinding.

    The port is free, as it differs behind `ssh -L`. `table` is the service's name in the settings.
    """
    host, name = headers.get("host", ""), ""
    known = {each.lower() for each in names}
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        ipaddress.ip_address(name)
        known.add(name)
    if not name or name not in known:
        text = f"The {table} does not go by the name {name[:100]!r}."
        raise HttpError(403, f"{text} Add it to hosts under [{table}].")
    if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        raise HttpError(403, f"Pages of other origins may not use the {table}.")


def bearer(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def is_same_secret(key: str, secret: str) -> bool:
    return hmac.compare_digest(key.encode(), secret.encode())


async def read_body(headers: Headers, receive: Receive, max_bytes: int) -> bytes | None:
    """Return the request's body, or None if the client disconnected."""
    body, more = bytearray(), True
    while more:
        if max(len(body), int(headers.get("content-length", 0))) > max_bytes:
            raise HttpError(413, f"The body is larger than {size(max_bytes)}. Send less.")
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        body += message["body"]
        more = message["more_body"] or len(body) > max_bytes
    return bytes(body)


async def cancel_on(
    leaving: Awaitable[object], work: Awaitable[None], finished: Callable[[], bool] = bool
) -> None:
    """Run `work`, and cancel it when `leaving` completes, unless it has `finished` replying."""
    working, left = asyncio.ensure_future(work), asyncio.ensure_future(leaving)
    try:
        await asyncio.wait([working, left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        if not finished():
            working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()
