"""The boss's parts, put together and kept in step with the clock and the user's settings."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from msgspec import Struct

from kthulu.boss import local
from kthulu.boss.devices import Devices
from kthulu.boss.engines.launch import ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.boss.hardware import Machine
from kthulu.boss.leases import scheduler
from kthulu.boss.leases.ledger import Ledger
from kthulu.boss.leases.scheduler import Lease, SchedulerRules, total
from kthulu.boss.rpc import LIMITS
from kthulu.boss.service.planner import Planner
from kthulu.boss.service.pool import Backend, ModelPool, PooledModel, Requester, Source
from kthulu.boss.service.targets import Target
from kthulu.boss.service.upstream import Replicas, UpstreamBackend
from kthulu.boss.wire import SESSION_TTL, DeviceStatus, Join, LeaseStatus, SessionStatus, Status
from kthulu.config.home import home
from kthulu.config.load import read_file
from kthulu.config.settings import Priority, Settings, Upstream
from kthulu.config.sizes import mebibytes
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.version import VERSION
from kthulu.runtime import http

log = logging.getLogger("kthulu.boss")


def user_settings() -> Settings:
    path = home() / "config.toml"
    settings = msgspec.convert(read_file(path) if path.exists() else {}, Settings)
    for each in settings.boss.upstreams:
        if not (each.model and each.url):
            raise UsageError(f"In {path}: each [[boss.upstreams]] needs a model and a url.")
        http.endpoint(each.url, each.api_key, LIMITS)
    return settings


class SessionLease(Struct):
    """A session's lease: a share in its model's memory, at the session's priority."""

    id: str
    join: Join
    target: Target
    renewed: float
    working: bool = False


class Boss:
    def __init__(self, machine: Machine, memory_mib: int | None = None) -> None:
        self.ledger = Ledger(Devices(machine), local.folder() / "leases.json")
        self.pool = ModelPool(self.ledger, self._plan)
        self.replicas = Replicas()
        self.sessions: dict[str, SessionLease] = {}  # by key
        self.last_guest = -math.inf
        """This is when a client without a session last got a reply."""
        self.settings = Settings()
        self._memory_mib, self._settings_mtime = memory_mib, -1
        self.read_settings()
        self._engines = EngineManager(self.settings.engine)
        self._planner = Planner(self._engines, self.ledger)
        self._last_active = time.monotonic()
        self._reclaiming: dict[Upstream, asyncio.Task[None]] = {}

    async def start(self) -> None:
        await asyncio.to_thread(self._engines.sweep)
        self.ledger.reschedule()
        for each in self.settings.boss.upstreams:
            if each.memory:
                self._reclaiming[each] = asyncio.create_task(self._reclaim(each))

    def read_settings(self) -> None:
        """Reload the user's settings if they changed. A project's come with its sessions."""
        path = home() / "config.toml"
        changed = path.stat().st_mtime_ns if path.exists() else 0
        if changed == self._settings_mtime:
            return
        self._settings_mtime = changed
        own = (settings := user_settings()).boss
        budget = None if own.memory is None else mebibytes(own.memory, "memory under [boss]")
        others = {id: mebibytes(size, f"boss.devices.{id}") for id, size in own.devices.items()}
        self.ledger.devices.configure(self._memory_mib or budget, others)
        self.ledger.rules = SchedulerRules(own.ageing_seconds, own.turn_seconds, own.grace_seconds)
        self.settings = settings

    def tick(self) -> None:
        now = time.monotonic()
        try:
            self.read_settings()
        except (KthuluError, OSError) as error:
            log.warning("Keeping the settings as they were. %s", error)
        for key, session in list(self.sessions.items()):
            if now >= session.renewed + SESSION_TTL:
                self.end_session(key)
        self.pool.update()
        self.ledger.reschedule()
        self.pool.update()
        for each in self.ledger.leases.values():
            used = now if each.idle_since is None else each.idle_since
            self._last_active = max(self._last_active, used)

    @property
    def is_idle(self) -> bool:
        """Whether no lease has been held for `idle_minutes`."""
        idle_for = time.monotonic() - self._last_active
        return not self.ledger.leases and idle_for >= max(self.settings.engine.idle_minutes * 60, 2)

    def end_session(self, key: str) -> None:
        if session := self.sessions.pop(key, None):
            self.pool.end_turn(session.id)

    @asynccontextmanager
    async def use(self, source: Source, requester: Requester) -> AsyncIterator[PooledModel]:
        self._last_active = time.monotonic()
        if isinstance(source, Upstream) and source in self._reclaiming:
            await asyncio.wait([self._reclaiming[source]])
        async with self.pool.use(source, requester) as model:
            yield model

    def status(self) -> Status:
        ledger, devices = self.ledger, self.ledger.devices
        self.tick()
        ledger.measure()
        leased, available = total(ledger.leases.values()), devices.available()
        return Status(
            version=VERSION,
            pid=os.getpid(),
            devices=[
                DeviceStatus(
                    id=each.id,
                    name=each.name,
                    total_mib=each.total,
                    leased_mib=leased.get(each.id, 0),
                    strangers_mib=devices.used_by_others(each),
                    free_mib=max(available[each.id] - leased.get(each.id, 0), 0),
                )
                for each in devices.all
            ],
            leases=[self._row(each) for each in ledger.leases.values() if each.memory],
            queue=[*map(self._row, scheduler.queue(ledger.leases.values(), ledger.rules))],
            models=self.pool.status(),
            sessions=[
                SessionStatus(
                    session=each.join.session,
                    model=each.join.model,
                    priority=each.join.priority,
                    working=each.working,
                )
                for each in self.sessions.values()
            ],
        )

    def _row(self, lease: Lease) -> LeaseStatus:
        row = LeaseStatus(
            id=lease.id,
            holder=lease.holder,
            kind="model" if lease.is_model else "job",
            priority=lease.priority,
            memory_mib=lease.memory or lease.choices[0],
            state="held" if lease.idle_since is None else "idle",
            seconds=int(time.monotonic() - (lease.granted if lease.memory else lease.asked)),
        )
        if lease.memory is None or lease.noticed is not None:
            row.state = "waiting" if lease.memory is None else "leaving"
        return row

    async def _plan(self, source: Source, priority: Priority) -> Backend:
        if isinstance(source, ModelSpec):
            return await self._planner.plan(source, priority)
        return self._upstream(source)

    def _upstream(self, upstream: Upstream) -> UpstreamBackend:
        memory = {}
        if upstream.memory:
            mib = mebibytes(upstream.memory, f"memory of the upstream {upstream.model}")
            memory = self.ledger.devices.choices(mib, upstream.devices)[0]
        return UpstreamBackend(upstream, memory, self.settings.engine.idle_minutes * 60)

    async def _reclaim(self, upstream: Upstream) -> None:
        with suppress(KthuluError):  # one that is down holds nothing
            await self._upstream(upstream).reclaim()
