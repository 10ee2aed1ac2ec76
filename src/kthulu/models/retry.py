"""Sends a request again when the failure may pass."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from kthulu.config.settings import ServerSettings
from kthulu.models.failures import SharedCacheFullError, UnparsedCallError
from kthulu.protocol.errors import ModelBusyError, ModelError
from kthulu.protocol.events import Retry
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Chunk, Model, Reply, Request

UNPARSED = (
    "The call was not run: the server could not read it ({}). Send it again, to a listed tool, "
    "with every tag and quote closed. Write a long file in parts."
)


class RetryPolicy:
    """Allows a few retries after a failure, and `loading_seconds` of them for a busy server."""

    def __init__(self, limits: ServerSettings) -> None:
        self._limits = limits
        self._attempts = self._failures = 0
        self._cache_was_full = False
        self._busy_since: float | None = None

    def after(self, error: ModelError) -> Retry:
        """Return when to retry after the error, or raise it if no retries are left."""
        self._attempts += 1
        if isinstance(error, ModelBusyError):
            self._busy_since = self._busy_since or time.monotonic()
            exhausted = time.monotonic() - self._busy_since > self._limits.loading_seconds
        elif isinstance(error, SharedCacheFullError):
            # Once, it may be another client's doing. If it stays, a shorter request is the cure.
            exhausted, self._cache_was_full = self._cache_was_full, True
        else:
            self._failures += 1
            exhausted = not error.transient or self._failures > self._limits.retries
        if exhausted:
            raise error
        return Retry(str(error), self._attempts, min(0.25 * 2 ** min(self._attempts, 5), 5))


class Retrying:
    def __init__(self, inner: Model, limits: ServerSettings) -> None:
        self._inner, self._limits = inner, limits
        self.profile = inner.profile

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        retries, unparsed = RetryPolicy(self._limits), 0
        may_call = bool(request.tools) and request.tool_choice == "auto"
        while True:
            try:
                async with aclosing(self._inner.stream(request)) as stream:
                    async for chunk in stream:
                        yield chunk
                return
            except ModelError as error:
                # A plain retry tends to repeat the mistake, so the model is told of the second.
                unparsed += isinstance(error, UnparsedCallError)
                if may_call and isinstance(error, UnparsedCallError) and unparsed > 1:
                    call = ToolCall("unnamed", {}, fault=UNPARSED.format(error.reason))
                    yield Reply(calls=(call,))
                    return
                retry = retries.after(error)
            yield retry
            await asyncio.sleep(retry.wait_seconds)
