"""Defines the service's routes, and checks each connection's host, origin, token and count."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Protocol

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from kthulu.protocol.errors import KthuluError
from kthulu.runtime.guards import bearer, cancel_on, check_origin, is_same_secret
from kthulu.runtime.http_errors import HttpError
from kthulu.runtime.tokens import api_token
from kthulu.voice import wire
from kthulu.voice.service import local
from kthulu.voice.service.broker import Broker, DaemonClient, SessionClient
from kthulu.voice.service.client_socket import ClientSocket
from kthulu.voice.service.direct import SttClient, TtsClient

MAX_CONNECTIONS = 64
GREETING_SECONDS = 10
WEBSOCKET_PATHS = (wire.DAEMON, wire.SESSION, wire.STT, wire.TTS)
Frames = AsyncIterator[wire.Message | bytes]


class Client(Protocol):
    def receive(self, message: wire.Message | bytes) -> None: ...

    def paused(self) -> None:
        """Finish any work in progress, since the models are about to be unloaded."""

    def leave(self) -> None: ...


class Routes:
    def __init__(self, broker: Broker, key: str, names: Sequence[str]) -> None:
        self._broker, self._key, self._names = broker, key, names
        self._open: list[str] = []
        self._last_used = time.monotonic()
        sockets = (WebSocketRoute(path, self._connection) for path in WEBSOCKET_PATHS)
        self.app = Starlette(routes=[Route(wire.HEALTH, self._health), *sockets])

    @property
    def idle_seconds(self) -> float:
        """Return the time since the last use, not counting daemons, which reconnect anyway."""
        return 0 if set(self._open) - {wire.DAEMON} else time.monotonic() - self._last_used

    async def _health(self, request: Request) -> Response:
        ready = self._broker.engines.status.ready
        return JSONResponse({"service": "kthulu-voice", "version": wire.VERSION, "ready": ready})

    def _authorize(self, path: str, headers: Headers) -> None:
        if "origin" in headers:
            raise HttpError(403, "Web pages may not use the speech service.")
        check_origin(headers, self._names, "voice")
        key = bearer(headers)
        if not (is_same_secret(key, self._key) or is_same_secret(key, api_token())):
            if not is_same_secret(key, local.pairing_token()):
                text = "The token is missing or wrong. `kthulu voice token` on the server shows it."
                raise HttpError(401, text)
            if path == wire.SESSION:
                raise HttpError(403, "The pairing token is for daemons, not for sessions.")
        if self._open.count(path) >= MAX_CONNECTIONS:
            raise HttpError(429, f"{path} has {MAX_CONNECTIONS} clients already. Close some.")

    async def _connection(self, socket: WebSocket) -> None:
        path = socket.scope["path"]
        try:
            self._authorize(path, socket.headers)
        except KthuluError as error:
            status = error.status if isinstance(error, HttpError) else 500
            return await socket.send_denial_response(PlainTextResponse(str(error), status))
        self._open.append(path)
        try:
            await socket.accept()
            peer = ClientSocket(socket)
            await cancel_on(
                peer.stuck.wait(), cancel_on(peer.write(), self._serve_or_report(path, peer))
            )
        finally:
            self._open.remove(path)
            self._last_used = self._last_used if path == wire.DAEMON else time.monotonic()

    async def _serve_or_report(self, path: str, peer: ClientSocket) -> None:
        try:
            with suppress(StopAsyncIteration):
                await self._serve(path, peer, aiter(peer))
        except KthuluError as error:
            peer.send(wire.Problem(str(error), fatal=True))
            await asyncio.sleep(GREETING_SECONDS)  # cut short once that has been written

    async def _serve(self, path: str, peer: ClientSocket, frames: Frames) -> None:
        engines, client = self._broker.engines, None
        first = await _greeting(path, frames) if path in (wire.DAEMON, wire.SESSION) else None

        def report() -> None:
            peer.send(engines.status)
            if engines.failed and path != wire.DAEMON:
                peer.send(wire.Problem(engines.status.text, fatal=True))
            elif engines.unavailable and client:
                client.paused()

        peer.send(wire.Welcome())
        report()
        client = self._client(path, peer, first)
        engines.watchers.append(report)
        try:
            async for message in frames:
                client.receive(message)
        finally:
            engines.watchers.remove(report)
            client.leave()

    def _client(
        self, path: str, peer: ClientSocket, first: wire.Hello | wire.Link | None
    ) -> Client:
        if isinstance(first, wire.Hello):
            return DaemonClient(self._broker, peer, first)
        if isinstance(first, wire.Link):
            return SessionClient(self._broker, peer, first)
        return SttClient(self._broker, peer) if path == wire.STT else TtsClient(self._broker, peer)


async def _greeting(path: str, frames: Frames) -> wire.Hello | wire.Link:
    expected = wire.Hello if path == wire.DAEMON else wire.Link
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            first = await anext(frames)
    except TimeoutError:  # a network that stalled, so it is worth reconnecting
        raise StopAsyncIteration from None
    if not (isinstance(first, wire.Hello | wire.Link) and isinstance(first, expected)):
        raise KthuluError(f"The first message on {path} must be {expected.__name__.lower()}.")
    if first.version != wire.VERSION:
        raise KthuluError(
            f"The speech service speaks version {wire.VERSION}, not {first.version}. "
            "Upgrade the older Kthulu, and start the service again."
        )
    return first
