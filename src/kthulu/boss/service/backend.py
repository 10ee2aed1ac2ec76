"""What runs a model: an engine of the boss's own, or another server."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from kthulu.boss.engines.process import ProgressCallback
from kthulu.boss.leases.lease import Memory
from kthulu.boss.wire import ModelStatus
from kthulu.models.discovery import ServedModel
from kthulu.models.proxy import ChatResponse
from kthulu.protocol.errors import ModelError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind


class Backend(Protocol):
    name: str
    choices: tuple[Memory, ...]
    idle_seconds: float

    async def load(self) -> None: ...

    async def ended(self) -> ModelError | None:
        """Wait until the backend can no longer serve, and return the failure if there is one."""

    async def unload(self) -> None:
        """Free the backend's memory, whether or not it was loaded."""

    async def describe(self) -> tuple[ServedModel, ServerKind]: ...

    def chat(
        self, body: Json, conversation: str, adapter: str, on_progress: ProgressCallback | None
    ) -> AbstractAsyncContextManager[ChatResponse]: ...

    def pids(self) -> Collection[int]: ...

    def status(self) -> ModelStatus:
        """Return the status, without the fields on its use, which the pool fills in."""
