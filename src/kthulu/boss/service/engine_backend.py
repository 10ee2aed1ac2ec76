"""The backend for models on the boss's own engines."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss.engines.engine import Engine
from kthulu.boss.engines.launch import LaunchOptions
from kthulu.boss.engines.process import ProgressCallback
from kthulu.boss.leases.lease import Memory
from kthulu.boss.wire import ModelStatus
from kthulu.models import discovery
from kthulu.models.discovery import ServedModel
from kthulu.models.proxy import ChatResponse, forward_chat
from kthulu.protocol.errors import ModelError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind


class ModelSpec(Struct, frozen=True):
    """A model file, with the options that it is wanted with."""

    name: str
    path: Path
    options: LaunchOptions
    adapter: str = ""
    memory_mib: int | None = None
    """If this is set, it replaces the estimate."""
    warning: str = ""


class EngineBackend:
    def __init__(self, engine: Engine, memory: Memory, warnings: list[str]) -> None:
        self.warnings = warnings
        self.engine, self.name = engine, engine.launch.name
        self.choices: tuple[Memory, ...] = (memory,)
        self.idle_seconds = engine.launch.settings.idle_minutes * 60
        self._served: ServedModel | None = None

    def serves(self, spec: ModelSpec) -> bool:
        return self.engine.serves(spec.path, spec.options)

    async def load(self) -> None:
        await self.engine.start()

    async def ended(self) -> ModelError | None:
        return await self.engine.ended()

    async def unload(self) -> None:
        await self.engine.stop()

    async def describe(self) -> tuple[ServedModel, ServerKind]:
        if self._served is None:
            await self.engine.start()  # it may be restarting
            server = discovery.Server(self.engine.endpoint, "llama.cpp", ())
            served = await discovery.describe(server, ServedModel(self.name))
            if served.window is None:
                raise ModelError(
                    f"The engine does not answer. See {self.engine.log}.", transient=True
                )
            self._served = replace(served, window=min(served.window, self.engine.launch.window))
        return self._served, "llama.cpp"

    @asynccontextmanager
    async def chat(
        self, body: Json, conversation: str, adapter: str, on_progress: ProgressCallback | None
    ) -> AsyncIterator[ChatResponse]:
        async with (
            self.engine.request(body, conversation, adapter, on_progress) as routed,
            forward_chat(routed.endpoint, routed.body) as response,
        ):
            yield response

    @property
    def is_full(self) -> bool:
        return self.engine.busy >= self.engine.launch.slots

    def pids(self) -> Collection[int]:
        return [self.engine.pid] if self.engine.pid else []

    def status(self) -> ModelStatus:
        engine, launch = self.engine, self.engine.launch
        return ModelStatus(
            name=self.name,
            window=launch.window,
            slots=launch.slots,
            where=launch.program,
            path=launch.path,
            pid=engine.pid,
            restarts=engine.restarts,
            measured_mib=engine.measured(),
            log=str(engine.log),
        )
