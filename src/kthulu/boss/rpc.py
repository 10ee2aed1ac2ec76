"""Requests to a boss, here or elsewhere."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from kthulu.boss import local
from kthulu.config.settings import ServerSettings
from kthulu.models.failures import error_from_response
from kthulu.models.frames import read_frames
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import DoesNotFitError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.runtime import http

TIMEOUT_SECONDS = 120
"""The boss sends a waiting client a frame every few seconds, well within this."""
LIMITS = ServerSettings()


class BossError(ModelError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, transient=status in (429, 503))
        self.status = status


def endpoint(boss: local.Running, limits: ServerSettings = LIMITS) -> http.Endpoint:
    return http.Endpoint(boss.url, f"Bearer {boss.key}", limits)


async def call(to: http.Endpoint, method: str, route: str, body: object = None) -> Json:
    async with aclosing(frames(to, method, route, body)) as answers:
        return await anext(answers, {})


async def frames(
    to: http.Endpoint, method: str, route: str, body: object = None
) -> AsyncGenerator[Json, None]:
    """Yield the JSON frames of a response, and raise the boss's errors with its messages."""
    data = None if body is None else encoded(body)
    try:
        async with http.send(to, f"{to.url}/{route}", data, method, TIMEOUT_SECONDS) as response:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                if response.status == 401:
                    raise await error_from_response(response)
                if response.status >= 300:
                    raise _error(to, await response.body(), response.status)
            async for frame in read_frames(response.chunks(TIMEOUT_SECONDS, TIMEOUT_SECONDS)):
                if "error" in frame:
                    raise _error(to, encoded(frame), 500)
                yield frame
    except TimeoutError:
        raise ModelError(f"The boss at {to.url} does not answer. Check its log.") from None


class _Error(msgspec.Struct):
    message: str
    status: int


def _error(to: http.Endpoint, body: bytes, status: int) -> Exception:
    try:
        error = msgspec.json.decode(body, type=dict[str, _Error])["error"]
    except (msgspec.DecodeError, KeyError):
        text = f"{to.url} answered {status}, and not as a boss does. Check --base-url."
        return ModelError(text, transient=status >= 500)
    if error.status in (400, 422):
        return (DoesNotFitError if error.status == 422 else UsageError)(error.message)
    return BossError(error.message, error.status)
