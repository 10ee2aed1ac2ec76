"""Models on other servers, and how each kind of server is made to free its memory."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

import msgspec
from msgspec.structs import replace

from kthulu.boss.engines.process import ProgressCallback
from kthulu.boss.hardware import Memory
from kthulu.boss.rpc import LIMITS
from kthulu.boss.wire import ModelStatus
from kthulu.config.settings import Upstream
from kthulu.models import discovery
from kthulu.models.discovery import ServedModel
from kthulu.models.failures import error_from_response
from kthulu.models.proxy import ChatResponse, forward_chat, forward_to_ollama
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind
from kthulu.runtime import http

UNLOADING_SECONDS = 120
MLX_OUTPUT_TOKENS = 16_384
COOLDOWN_SECONDS = 10
MAX_CONVERSATIONS = 10_000
log = logging.getLogger("kthulu.boss")


class UpstreamBackend:
    """A model on another server. With `memory` set, it holds a lease and can be unloaded."""

    pid = None

    def __init__(self, upstream: Upstream, memory: Memory, idle_seconds: float) -> None:
        self.upstream, self.name = upstream, upstream.model
        self.memory, self.idle_seconds = memory, idle_seconds
        self._to = http.endpoint(upstream.url, upstream.api_key, LIMITS)
        self._served = ServedModel(upstream.model)
        self._kind: ServerKind | None = None

    def serves(self, source: object) -> bool:
        return source == self.upstream

    async def load(self) -> None:
        server = await self._identify()
        if self.upstream.memory:
            await self._wake()
        window = self.upstream.context_window
        is_sized = bool(window or self.upstream.memory)  # a larger window would outgrow its lease
        served = await discovery.describe(server, self._served, window_is_set=is_sized)
        if window and (server.kind == "ollama" or not served.window or window < served.window):
            served = replace(served, window=window)
        self._served = served

    async def reclaim(self) -> None:
        """Free the memory of a server that was left loaded, as by an earlier boss."""
        await self._identify()
        await self.unload()

    async def ended(self) -> None:
        await asyncio.Future[None]()

    async def unload(self) -> None:
        """Free the server's memory. This retries, keeping the lease, while the server is up."""
        while self.upstream.memory:
            try:
                async with asyncio.timeout(UNLOADING_SECONDS):
                    await self._free()
                return
            except (http.UnreachableError, UsageError):
                return
            except (ModelError, TimeoutError) as error:
                log.warning("%s is still loaded at %s: %r", self.name, self._to.url, error)
            await asyncio.sleep(5)

    async def describe(self) -> tuple[ServedModel, ServerKind]:
        if self._kind == "ollama":  # the gateway speaks OpenAI's format for it
            return replace(self._served, slots=1), "openai"
        return self._served, self._kind or "openai"

    def chat(
        self, body: Json, conversation: str, adapter: str, on_progress: ProgressCallback | None
    ) -> AbstractAsyncContextManager[ChatResponse]:
        to, body = self._to, body | {"model": self._served.name}
        if self._kind == "ollama":
            return forward_to_ollama(to, body, self._served)
        if self._kind == "mlx":  # without a limit, it ends a reply at 512 tokens
            body["max_tokens"] = body.get("max_tokens") or MLX_OUTPUT_TOKENS
        return forward_chat(to, body)

    def status(self) -> ModelStatus:
        window, slots = self._served.window, self._served.slots
        return ModelStatus(name=self.name, window=window, slots=slots, where=self._to.url)

    async def _identify(self) -> discovery.Server:
        server = await discovery.probe(self._to)
        if server.is_boss:
            raise UsageError(f"The upstream {self._to.url} is a boss. Name a model server.")
        self._served = server.choose(self.upstream.served_as or self.name)
        self._kind = server.kind
        return server

    async def _wake(self) -> None:
        if self._kind not in ("vllm", "ollama", "lmstudio"):
            raise UsageError(
                f"Only vLLM, Ollama and LM Studio can be made to free their memory, and "
                f"{self._to.url} is none of them. Remove memory from its [[boss.upstreams]]."
            )
        if self._kind == "vllm" and await self._is_asleep():
            await self._post("wake_up")
        elif self._kind == "lmstudio" and not self._served.loaded:
            # Not left to a first request: its user may have turned that off.
            wanted: Json = {"model": self._served.name}
            if window := self.upstream.context_window:
                wanted["context_length"] = window
            await self._post("api/v1/models/load", wanted)
            await self._identify()

    async def _free(self) -> None:
        name = self._served.name
        if self._kind == "vllm" and not await self._is_asleep():
            await self._post("sleep?level=1")
        elif self._kind == "ollama":
            await self._post("api/chat", {"model": name, "messages": [], "keep_alive": 0})
            # It answers before the memory is free.
            while (await discovery.probe(self._to)).choose(name).loaded:
                await asyncio.sleep(0.1)
        elif self._kind == "lmstudio" and (await discovery.probe(self._to)).choose(name).loaded:
            await self._post("api/v1/models/unload", {"instance_id": name})

    async def _is_asleep(self) -> bool:
        _, body = await http.fetch(self._to, f"{self._to.root}/is_sleeping")
        try:
            return bool(msgspec.json.decode(body, type=Json)["is_sleeping"])
        except (msgspec.DecodeError, KeyError):
            raise UsageError(
                f"{self._to.url} cannot be put to sleep. Start vLLM with VLLM_SERVER_DEV_MODE=1 "
                "and --enable-sleep-mode, or remove memory from its [[boss.upstreams]]."
            ) from None

    async def _post(self, route: str, body: Json | None = None) -> None:
        async with http.send(self._to, f"{self._to.root}/{route}", encoded(body or {})) as response:
            if response.status != 200:
                raise await error_from_response(response)


class Replicas:
    """Chooses which of several servers with one model a conversation goes to."""

    def __init__(self) -> None:
        self.requests = Counter[Upstream]()
        self._assigned: dict[tuple[str, str], Upstream] = {}
        self._failed: dict[Upstream, float] = {}
        self._last_assigned: dict[Upstream, float] = {}

    def ranked(self, replicas: Sequence[Upstream], conversation: str) -> list[Upstream]:
        """Order replicas: the conversation's own, then the least busy and least recent."""
        home, now = self._assigned.get((replicas[0].model, conversation)), time.monotonic()

        def rank(each: Upstream) -> tuple[float, ...]:
            cooling_down = each in self._failed and now < self._failed[each] + COOLDOWN_SECONDS
            assigned = self._last_assigned.get(each, -1)
            return cooling_down, each != home, self.requests[each], assigned

        return sorted(replicas, key=rank)

    def assign(self, replica: Upstream, conversation: str) -> None:
        key = replica.model, conversation
        if self._assigned.pop(key, None) != replica:
            self._last_assigned[replica] = time.monotonic()
        self._assigned[key] = replica
        if len(self._assigned) > MAX_CONVERSATIONS:
            del self._assigned[next(iter(self._assigned))]

    def mark_failed(self, replica: Upstream) -> None:
        self._failed[replica] = time.monotonic()
