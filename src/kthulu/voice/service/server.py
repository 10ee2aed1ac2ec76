"""Runs the speech service, and checks each connection's host, origin, token and count."""

import asyncio
import json
import logging
import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from starlette.datastructures import Headers
from websockets.asyncio.server import ServerConnection
from websockets.asyncio.server import serve as serve_websockets
from websockets.http11 import Request, Response

from kthulu.config.settings import VoiceSettings
from kthulu.protocol.errors import KthuluError
from kthulu.runtime.daemon import DaemonState
from kthulu.runtime.guards import bearer, check_origin, is_same_secret, own_names
from kthulu.runtime.http_errors import HttpError
from kthulu.runtime.server import handle_log_and_signals
from kthulu.runtime.tokens import api_token
from kthulu.voice import wire
from kthulu.voice.connection import Connection
from kthulu.voice.service import local, models
from kthulu.voice.service.broker import Broker
from kthulu.voice.service.direct import serve_stt, serve_tts
from kthulu.voice.service.engines import Engines, build_engines
from kthulu.voice.service.local import SERVICE

MAX_CONNECTIONS = 64
GREETING_SECONDS = PING_SECONDS = 10
FAILURE_REPORT_SECONDS = 3
log = logging.getLogger("kthulu.voice")


class Service:
    def __init__(self, engines: Engines, key: str, settings: VoiceSettings, host: str = "") -> None:
        self._engines, self._key, self._names = engines, key, (*own_names(host), *settings.hosts)
        self._broker = Broker(engines, settings.pause_seconds)
        self._open: list[str] = []
        self._last_used = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        """Return the time since the last use, not counting daemons, which reconnect anyway."""
        return 0 if set(self._open) - {wire.DAEMON} else time.monotonic() - self._last_used

    @asynccontextmanager
    async def running(self, listening: socket.socket) -> AsyncIterator[None]:
        loading = asyncio.create_task(self._engines.run())
        try:
            async with serve_websockets(
                self._connection,
                sock=listening,
                process_request=self._answer_http,
                max_size=wire.MAX_FRAME_BYTES,
                compression=None,
                ping_interval=PING_SECONDS,
                close_timeout=2,
            ):
                yield
        finally:
            loading.cancel()
            await asyncio.wait([loading])

    def _answer_http(self, socket: ServerConnection, request: Request) -> Response | None:
        """Answer the health check or refuse the request; None lets it become a WebSocket."""
        if (path := request.path.partition("?")[0]) == wire.HEALTH:
            ready = self._engines.status.ready
            health = {"service": "kthulu-voice", "version": wire.VERSION, "ready": ready}
            response = socket.respond(200, json.dumps(health, separators=(",", ":")))
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = "application/json"
            return response
        try:
            self._authorize(path, Headers(dict(request.headers.raw_items())))
        except KthuluError as error:
            return socket.respond(error.status if isinstance(error, HttpError) else 500, str(error))
        return None

    def _authorize(self, path: str, headers: Headers) -> None:
        if path not in (wire.DAEMON, wire.SESSION, wire.STT, wire.TTS):
            raise HttpError(404, "The speech service has no such route.")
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

    async def _connection(self, socket: ServerConnection) -> None:
        assert socket.request
        self._open.append(path := socket.request.path.partition("?")[0])
        with closing(Connection(socket)) as peer:
            try:
                await self._serve(path, peer)
            except TimeoutError:  # no greeting came, so it is worth reconnecting
                pass
            except KthuluError as error:
                peer.send(wire.Problem(str(error), fatal=True))
                await socket.wait_closed()
            finally:
                self._open.remove(path)
                self._last_used = self._last_used if path == wire.DAEMON else time.monotonic()

    async def _serve(self, path: str, peer: Connection) -> None:
        engines, broker = self._engines, self._broker
        first = await _greeting(path, peer) if path in (wire.DAEMON, wire.SESSION) else None

        def report() -> None:
            peer.send(engines.status)
            if engines.failed and path != wire.DAEMON:
                peer.send(wire.Problem(engines.status.text, fatal=True))

        peer.send(wire.Welcome())
        report()
        engines.watchers.append(report)
        try:
            if first:
                await broker.serve(peer, first)
            elif path == wire.STT:
                await serve_stt(engines, broker.pause_seconds, peer)
            else:
                await serve_tts(engines, peer)
        finally:
            engines.watchers.remove(report)


async def _greeting(path: str, peer: Connection) -> wire.Hello | wire.Link:
    expected = wire.Hello if path == wire.DAEMON else wire.Link
    first = await asyncio.wait_for(anext(peer, None), GREETING_SECONDS)
    if not (isinstance(first, wire.Hello | wire.Link) and isinstance(first, expected)):
        raise KthuluError(f"The first message on {path} must be {expected.__name__.lower()}.")
    if first.version != wire.VERSION:
        raise KthuluError(
            f"The speech service speaks version {wire.VERSION}, not {first.version}. "
            "Upgrade the older Kthulu, and start the service again."
        )
    return first


async def serve(listening: socket.socket, me: DaemonState, host: str = "") -> None:
    """Serve until stopped or, if a session started it, idle; the caller holds the lock."""
    stopped = asyncio.Event()
    handle_log_and_signals(log, stopped.set)
    settings = local.user_settings()
    engines = build_engines(settings, models.choose(settings))

    def report() -> None:
        if not engines.failed:  # which is raised
            log.info(engines.status.text or "Ready.")

    engines.watchers.append(report)
    service = Service(engines, me.key, settings, host)
    async with service.running(listening):
        while not (stopped.is_set() or engines.failed):
            await asyncio.sleep(0.1)
            idle = service.idle_seconds > settings.idle_minutes * 60
            if me.automatic and (idle or not local.folder().exists()):
                break
        SERVICE.withdraw()
        if engines.failed and me.automatic:  # the session that started it may not be here yet
            await asyncio.sleep(FAILURE_REPORT_SECONDS)
    if engines.failed:
        raise KthuluError(engines.status.text)


if __name__ == "__main__":
    try:
        asyncio.run(serve(*SERVICE.inherit()))
    except KthuluError as error:
        sys.exit(str(error))
