"""The loaded models. Each waits for a lease, loads, serves, and unloads between requests."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss.engines.engine import Engine
from kthulu.boss.engines.launch import ModelSpec
from kthulu.boss.engines.process import OutOfMemoryError
from kthulu.boss.leases.ledger import Ledger, WaitCallback
from kthulu.boss.leases.scheduler import Lease, fits
from kthulu.boss.service.upstream import UpstreamBackend
from kthulu.boss.wire import ModelStatus
from kthulu.config.settings import PRIORITIES, Priority, Upstream
from kthulu.protocol.errors import DoesNotFitError, KthuluError, ModelError

REQUEST_GAP_SECONDS = 1
"""A model is not idle for this long after a request, since a client often asks again at once."""
STEP_GAP_SECONDS = 60
"""A model is not idle for this long during a session's turn, whose tools may be running."""
CLOSING_SECONDS = 50
MAX_PLANS = 4
"""A model whose memory turns out not to be there is planned this many times in all."""
BLOCKED_SECONDS = 5
"""A plan is given up once other programs have held its memory for this long."""
Backend = Engine | UpstreamBackend
Source = ModelSpec | Upstream
log = logging.getLogger("kthulu.boss")


class Requester(Struct, frozen=True):
    priority: Priority
    on_wait: WaitCallback
    session_id: str = ""
    """This is the id of the requester's session lease, if it has one."""


class PooledModel:
    def __init__(self, backend: Backend, lease: str, now: float) -> None:
        self.backend, self.lease, self.used = backend, lease, now
        self.requesters: list[Requester] = []
        self.turns: dict[str, tuple[Priority, float]] = {}
        """Each session in a turn has its priority, and the time until which that counts."""
        self.ready = self.leaving = False
        self.failure: KthuluError | None = None


class ModelPool:
    def __init__(
        self, ledger: Ledger, plan: Callable[[Source, Priority], Awaitable[Backend]]
    ) -> None:
        self.all: dict[PooledModel, asyncio.Task[None]] = {}
        self.loads = 0
        self._ledger, self._plan = ledger, plan
        self._planning = asyncio.Lock()

    @asynccontextmanager
    async def use(self, source: Source, requester: Requester) -> AsyncIterator[PooledModel]:
        """Yield a loaded model for the source, which stays loaded until the block is left."""
        for _ in range(MAX_PLANS):
            async with self._requesting(source, requester) as model:
                while not (model.ready or model.leaving):
                    self._ledger.raise_if_closed()
                    await self._ledger.changed(0.2)
                    if not (model.ready or model.leaving):
                        await requester.on_wait(self._describe_wait(model))
                if model.ready:
                    yield model
                    return
            if not isinstance(model.failure, OutOfMemoryError):
                raise model.failure or ModelError("It was unloaded.", transient=True)
        raise DoesNotFitError(str(model.failure))

    def end_turn(self, session_id: str) -> None:
        for each in self.all:
            each.turns.pop(session_id, None)

    def retire(self, model: PooledModel, why: str) -> None:
        """Give the model no new request, and unload it after those that it has."""
        self._ledger.change(model.lease, noticed=time.monotonic(), noticed_for=why)
        self.update()

    def update(self) -> None:
        """Tell the ledger how each model is used, and unload the idle and the preempted."""
        now = time.monotonic()
        for each in self.all:
            if each.leaving:
                continue
            lease = self._ledger.leases[each.lease]
            each.turns = {id: turn for id, turn in each.turns.items() if now < turn[1]}
            wanted = {c.priority for c in each.requesters} | {p for p, _ in each.turns.values()}
            idle = not wanted and now >= each.used + REQUEST_GAP_SECONDS
            self._ledger.change(
                each.lease,
                priority=min(wanted, key=PRIORITIES.index, default=lease.priority),
                idle_since=each.used if idle else None,
                granted=lease.granted if each.ready else now,  # its turn starts once it is loaded
            )
            unwanted = lease.memory is None or lease.noticed is not None
            if not each.requesters and (unwanted or now >= each.used + each.backend.idle_seconds):
                self._unload(each)

    async def close(self) -> None:
        for each in self.all:
            self._unload(each)
        if self.all:
            await asyncio.wait(self.all.values(), timeout=CLOSING_SECONDS)

    def status(self) -> list[ModelStatus]:
        now, found = time.monotonic(), []
        for each in self.all:
            lease, status = self._ledger.leases[each.lease], each.backend.status()
            if each.leaving or lease.noticed is not None:
                status.state = "leaving"
            elif not each.ready:
                status.state = "waiting" if lease.memory is None else "loading"
            elif each.requesters or each.turns:
                status.state = "working"
            idle = 0 if each.requesters else int(now - each.used)
            found.append(replace(status, requests=len(each.requesters), idle_seconds=idle))
        return found

    @asynccontextmanager
    async def _requesting(self, source: Source, requester: Requester) -> AsyncIterator[PooledModel]:
        if (model := self.find(source)) is None:
            async with self._planning:
                model = self.find(source) or await self._add(source, requester.priority)
        model.requesters.append(requester)
        try:
            self.update()
            yield model
        finally:
            model.requesters.remove(requester)
            model.used = time.monotonic()
            if requester.session_id:
                until = model.used + STEP_GAP_SECONDS
                model.turns[requester.session_id] = requester.priority, until
            self.update()

    def find(self, source: Source) -> PooledModel | None:
        for each in self.all:
            staying = not each.leaving and self._ledger.leases[each.lease].noticed is None
            if staying and each.backend.serves(source):
                return each
        return None

    async def _add(self, source: Source, priority: Priority) -> PooledModel:
        backend = await self._plan(source, priority)
        wanted = Lease(holder=backend.name, choices=(backend.memory,), priority=priority)
        lease = self._ledger.enqueue(replace(wanted, is_model=True, pinned=True))
        self._ledger.pids[lease] = lambda: [backend.pid] if backend.pid else []
        earlier = [task for each, task in self.all.items() if each.backend.serves(source)]
        model = PooledModel(backend, lease, time.monotonic())
        self.all[model] = asyncio.create_task(self._run(model, earlier))
        return model

    def _unload(self, model: PooledModel) -> None:
        if not model.leaving:
            model.leaving = True
            self.all[model].cancel()

    async def _run(self, model: PooledModel, earlier: list[asyncio.Task[None]]) -> None:
        """Serve a model until it fails or this is cancelled, and then free its memory."""
        backend, ledger = model.backend, self._ledger
        try:
            await self._wait_for_lease(model)
            if earlier:  # the same model on its way out, which may be saving its caches
                await asyncio.wait(earlier)
            await backend.load()
            self.loads += 1
            model.ready = True
            ledger.wake()
            await backend.ended()
        except KthuluError as error:
            log.warning("%s", error)
            model.failure = error
        except Exception as error:
            log.exception("Loading %s went wrong", backend.name)
            model.failure = ModelError(f"Loading {backend.name} went wrong: {error!r}.")
        finally:
            model.leaving = True
            ledger.wake()
            if (lease := ledger.leases[model.lease]).memory and lease.noticed is None:
                ledger.change(lease.id, noticed=time.monotonic())
            try:
                await backend.unload()
            finally:
                del self.all[model], ledger.pids[model.lease]
                ledger.release(model.lease)

    async def _wait_for_lease(self, model: PooledModel) -> None:
        """Wait behind other leases, but not for other programs, which may never leave."""
        ledger, backend, possible_at = self._ledger, model.backend, time.monotonic()
        while ledger.leases[model.lease].memory is None:
            if fits(backend.memory, ledger.devices.available()):
                possible_at = time.monotonic()
            elif time.monotonic() > possible_at + BLOCKED_SECONDS:
                text = f"{backend.name} does not fit now: {ledger.devices.describe_other_use()}."
                raise OutOfMemoryError(f"{text} Close some of them, or use a smaller model.", ())
            await ledger.changed()

    def _describe_wait(self, model: PooledModel) -> str:
        if self._ledger.leases[model.lease].memory is None:
            return self._ledger.describe_wait(model.lease)
        return f"Loading {model.backend.name}"
