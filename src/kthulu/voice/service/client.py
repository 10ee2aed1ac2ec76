"""Speaks or transcribes once, through the running service or else a temporary one."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from kthulu.config import extras
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Ask, Emit, Progress
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.voice import wire
from kthulu.voice.connection import Connection, ConnectionLostError, open_connection
from kthulu.voice.service import local, models
from kthulu.voice.service.engines import PAUSED, build_engines
from kthulu.voice.service.local import SERVICE
from kthulu.voice.service.server import Service

FRAME = 1 << 16


async def say(text: str, emit: Emit, ask: Ask) -> tuple[bytes, int]:
    """Synthesize text, and return the sound and its sample rate."""
    sound, rate = bytearray(), wire.RATE
    async with _connected(wire.TTS, emit, ask) as service:
        service.send(wire.Speak(0, text))
        while not isinstance(message := await _receive(service), wire.Mark):
            if isinstance(message, bytes):
                sound += message
            elif isinstance(message, wire.Sound):
                rate = message.rate
    return bytes(sound), rate


async def transcribe(sound: bytes, hints: Sequence[str], emit: Emit, ask: Ask) -> str:
    async with _connected(wire.STT, emit, ask) as service:
        service.send(wire.Hints(tuple(hints)))
        service.send(wire.Talk(partials=False))
        for start in range(0, len(sound), FRAME):
            service.send(sound[start : start + FRAME])
        service.send(wire.Done())
        while not isinstance(message := await _receive(service), wire.Final):
            pass
    return message.text


async def _receive(service: Connection) -> wire.Message | bytes:
    if isinstance(message := await service.receive(), wire.Problem):
        raise KthuluError(message.text)
    return message


@asynccontextmanager
async def _connected(route: str, emit: Emit, ask: Ask) -> AsyncIterator[Connection]:
    """Connect to a route, and yield once the models are ready."""
    async with AsyncExitStack() as stack:
        if (state := SERVICE.running()) is None:  # run one here, with only the route's model
            settings = local.user_settings()
            if route == wire.TTS and not settings.server.url:
                extras.require("tts")
            choice = models.choose(settings, hear=route == wire.STT, speak=route == wire.TTS)
            await models.obtain(choice.all, emit, ask)
            listening = stack.enter_context(listen(LOOPBACK, 0))
            state = SERVICE.new_state(listening, os.getpid(), automatic=True)
            temporary = Service(build_engines(settings, choice), state.key, settings)
            await stack.enter_async_context(temporary.running(listening))
        try:
            async with open_connection(state.url + route, state.key) as service:
                while (message := await _receive(service)) != wire.Status(True):
                    if isinstance(message, wire.Status) and message.text.startswith(PAUSED):
                        emit(Progress(message.text))
                yield service
        except ConnectionLostError:
            problem = f"The speech service at {state.url} has gone."
            raise KthuluError(f"{problem} Run this again.") from None
