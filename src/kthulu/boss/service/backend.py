"""What runs a model: an engine of the boss's own, or another server."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

from msgspec import Struct

from kthulu.boss.engines.process import Reading
from kthulu.boss.leases.lease import Memory
from kthulu.boss.wire import ModelStatus
from kthulu.models.discovery import Served
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind
from kthulu.runtime import http


class Answer(Struct, frozen=True):
    """In OpenAI's format."""

    status: int
    chunks: AsyncGenerator[bytes, None]


@asynccontextmanager
async def chat_at(to: http.Endpoint, body: Json) -> AsyncIterator[Answer]:
    async with http.send(to, f"{to.url}/chat/completions", encoded(body)) as response:
        await response.start()
        yield Answer(response.status, response.chunks())


class Backend(Protocol):
    name: str
    choices: tuple[Memory, ...]
    idle_seconds: float

    async def load(self) -> None: ...

    async def ended(self) -> ModelError | None:
        """Returns when it can serve no longer."""

    async def unload(self) -> None:
        """Its memory is free afterwards, whether or not it was loaded."""

    async def describe(self) -> tuple[Served, ServerKind]: ...

    def chat(
        self, body: Json, conversation: str, adapter: str, reading: Reading | None
    ) -> AbstractAsyncContextManager[Answer]: ...

    def pids(self) -> Collection[int]: ...

    def status(self) -> ModelStatus:
        """As far as it knows: its use is filled in by others."""
