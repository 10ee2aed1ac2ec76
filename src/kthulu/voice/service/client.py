"""Speaks or transcribes once, through the running service or else a temporary one."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from kthulu.config import extras
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Ask, Emit, Progress
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.voice import wire
from kthulu.voice.service import local
from kthulu.voice.service.engines import PAUSED

FRAME = 1 << 16


async def say(text: str, emit: Emit, ask: Ask) -> tuple[bytes, int]:
    """Synthesize text, and return the sound and its sample rate."""
    sound, rate = bytearray(), wire.RATE
    async with _connected(wire.TTS, emit, ask) as socket:
        await socket.send(wire.encode(wire.Speak(0, text)))
        while not isinstance(message := await _receive(socket), wire.Mark):
            if isinstance(message, bytes):
                sound += message
            elif isinstance(message, wire.Sound):
                rate = message.rate
    return bytes(sound), rate


async def transcribe(sound: bytes, hints: Sequence[str], emit: Emit, ask: Ask) -> str:
    async with _connected(wire.STT, emit, ask) as socket:
        await socket.send(wire.encode(wire.Hints(tuple(hints))))
        await socket.send(wire.encode(wire.Talk(partials=False)))
        for start in range(0, len(sound), FRAME):
            await socket.send(sound[start : start + FRAME])
        await socket.send(wire.encode(wire.Done()))
        while not isinstance(message := await _receive(socket), wire.Final):
            pass
    return message.text


async def _receive(socket: ClientConnection) -> wire.Message | bytes | None:
    frame = await socket.recv()
    message = frame if isinstance(frame, bytes) else wire.decode(frame)
    if isinstance(message, wire.Problem):
        raise KthuluError(message.text)
    return message


@asynccontextmanager
async def _connected(route: str, emit: Emit, ask: Ask) -> AsyncIterator[ClientConnection]:
    """Connect to a route, and yield once the models are ready."""
    async with AsyncExitStack() as stack:
        service = local.running() or await stack.enter_async_context(
            _temporary_service(route, emit, ask)
        )
        try:
            async with connect(
                service.url + route,
                additional_headers={"Authorization": f"Bearer {service.key}"},
                proxy=None,
                compression=None,
                open_timeout=60,
            ) as socket:
                while (message := await _receive(socket)) != wire.Status(True):
                    if isinstance(message, wire.Status) and message.text.startswith(PAUSED):
                        emit(Progress(message.text))
                yield socket
        except (WebSocketException, OSError):
            raise KthuluError(
                f"The speech service at {service.url} has gone. Run this again."
            ) from None


@asynccontextmanager
async def _temporary_service(route: str, emit: Emit, ask: Ask) -> AsyncIterator[local.ServiceState]:
    """Run a service in this process, with only the model that the route needs."""
    from kthulu.voice.service import backends, models, server

    settings = local.user_settings()
    if route == wire.TTS and not settings.server.url:
        extras.require("tts")
    choice = models.choose(settings, hear=route == wire.STT, speak=route == wire.TTS)
    await models.obtain(choice.all, emit, ask)
    with listen(LOOPBACK, 0) as listening:
        service = local.new_state(listening, os.getpid(), automatic=True)
        engines = backends.build_engines(settings, choice)
        async with server.serving(listening, service.key, engines, settings):
            yield service
