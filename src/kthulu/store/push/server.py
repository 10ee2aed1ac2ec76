"""Talks to the team's server, ignoring proxies and redirects so that a log goes nowhere else."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec
from msgspec import Struct

from kthulu.config.settings import ServerSettings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line, printable, size
from kthulu.runtime import http

if TYPE_CHECKING:
    from kthulu.store.wire import Push, Receipt

CONNECT_SECONDS, RESPONSE_SECONDS = 5, 30
_TOKEN = "what `kthulu serve --show-push-token` prints on the server"


class OutageError(KthuluError):
    """The server cannot be reached now, and a retry may succeed."""


class PushRefusedError(KthuluError):
    """No push will succeed until the settings or the server are changed."""


class TeamServer(Struct, frozen=True):
    url: str
    token: str

    @classmethod
    def at(cls, url: str, token: str | None) -> "TeamServer":
        """Accepts the server's address in the forms that people type or paste."""
        parts, token = http.parse_address(url.strip()), (token or "").strip()
        if parts is None or "@" in parts.netloc:
            raise UsageError("Write service.push_url (KTHULU_PUSH_URL) as http://HOST:PORT.")
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(f"Set service.push_token (KTHULU_PUSH_TOKEN) to {_TOKEN}.")
        path = parts.path.rstrip("/").removesuffix("/api/push").removesuffix("/api")
        path = quote(path, "/%", errors="replace")
        return cls(f"{parts.scheme}://{parts.netloc.lower()}{path}", token)

    def send(self, push: "Push") -> "Receipt":
        from kthulu.store import wire

        body = msgspec.json.encode(push)
        if len(body) > wire.MAX_BODY_BYTES:
            raise KthuluError(f"A line of its log is over {size(wire.MAX_BODY_BYTES * 3 // 4)}.")
        status, answer = asyncio.run(self._post(wire.ROUTE, body))
        if status == 200:
            with suppress(ValueError, msgspec.DecodeError):
                return msgspec.json.decode(answer, type=wire.Receipt)
        if status == 409:
            raise wire.conflict()
        said = f"{self.url} answered {status}{_reason(answer)}."
        if status in (408, 429) or status > 500:
            raise OutageError(said)
        if status == 401:
            raise PushRefusedError(
                f"{self.url} refused the token. Set service.push_token to {_TOKEN}."
            )
        if status in (400, 413, 422, 500):  # it may take other sessions
            raise KthuluError(said)
        raise PushRefusedError(f"{said} Check that service.push_url names `kthulu serve`.")

    async def _post(self, route: str, body: bytes) -> tuple[int, bytes]:
        limits = ServerSettings(connect_seconds=CONNECT_SECONDS)
        to = http.Endpoint(self.url, f"Bearer {self.token}", limits)
        try:
            async with asyncio.timeout(RESPONSE_SECONDS + len(body) / 100_000):
                return await http.fetch(to, self.url + route, body)
        except TimeoutError:
            raise OutageError(f"{self.url} did not answer in time.") from None
        except http.TransportError as error:
            raise OutageError(f"{error.cause}.") from None


def _reason(answer: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError, RecursionError, msgspec.DecodeError):
        message = str(msgspec.json.decode(answer)["error"]["message"])
        return f": {printable(one_line(message, 200)).rstrip('.')}"
    return ""
