"""Runs the speech service on a socket."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kthulu.config.settings import VoiceSettings
from kthulu.protocol.errors import KthuluError
from kthulu.runtime.guards import own_names
from kthulu.runtime.server import Server, handle_log_and_signals
from kthulu.voice import wire
from kthulu.voice.service import backends, local, models
from kthulu.voice.service.broker import Broker
from kthulu.voice.service.engines import Engines
from kthulu.voice.service.routes import Routes

PING_SECONDS = 10
FAILURE_REPORT_SECONDS = 3
log = logging.getLogger("kthulu.voice")


@asynccontextmanager
async def serving(
    listening: socket.socket, key: str, engines: Engines, settings: VoiceSettings, host: str = ""
) -> AsyncIterator[Routes]:
    broker = Broker(engines, settings.pause_seconds)
    routes = Routes(broker, key, (*own_names(host), *settings.hosts))
    server = Server(
        routes.app,
        ws="websockets-sansio",
        ws_max_size=wire.MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=PING_SECONDS,
        ws_ping_timeout=2 * PING_SECONDS,
        timeout_graceful_shutdown=2,
    )
    answering = asyncio.create_task(server.serve([listening]))
    loading = asyncio.create_task(engines.run())
    try:
        yield routes
    finally:
        server.should_exit = True
        loading.cancel()
        await asyncio.wait([answering, loading])


async def serve(listening: socket.socket, me: local.ServiceState, host: str = "") -> None:
    """Serve until stopped or, if a session started it, idle; the caller holds the lock."""
    stopped = asyncio.Event()
    handle_log_and_signals(log, stopped.set)
    settings = local.user_settings()
    engines = backends.build_engines(settings, models.choose(settings))

    def report() -> None:
        if not engines.failed:  # which is raised
            log.info(engines.status.text or "Ready.")

    engines.watchers.append(report)
    async with serving(listening, me.key, engines, settings, host) as routes:
        while not (stopped.is_set() or engines.failed):
            await asyncio.sleep(0.1)
            idle = routes.idle_seconds > settings.idle_minutes * 60
            if me.automatic and (idle or not local.folder().exists()):
                break
        local.withdraw()
        if engines.failed and me.automatic:  # the session that started it may not be here yet
            await asyncio.sleep(FAILURE_REPORT_SECONDS)
    if engines.failed:
        raise KthuluError(engines.status.text)
