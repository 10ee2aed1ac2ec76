"""The boss's parts, put together and kept in step with the clock and the user's settings."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from msgspec import Struct

from kthulu.boss import local
from kthulu.boss.calls import LIMITS
from kthulu.boss.devices import Devices
from kthulu.boss.engines.yard import Yard
from kthulu.boss.hardware import Machine
from kthulu.boss.leases import scheduler
from kthulu.boss.leases.lease import Lease, Rules, total
from kthulu.boss.leases.ledger import Ledger
from kthulu.boss.service.backend import Backend
from kthulu.boss.service.offers import Offer
from kthulu.boss.service.own import Order, OwnModel
from kthulu.boss.service.planner import Planner
from kthulu.boss.service.replicas import Replicas
from kthulu.boss.service.residents import Client, Resident, Residents
from kthulu.boss.service.upstream import UpstreamModel
from kthulu.boss.wire import SESSION_TTL, DeviceStatus, Join, LeaseStatus, SessionStatus, Status
from kthulu.config.home import home
from kthulu.config.load import read_file
from kthulu.config.settings import Settings, Upstream
from kthulu.config.sizes import mebibytes
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.version import VERSION
from kthulu.runtime import http

log = logging.getLogger("kthulu.boss")


def users_settings() -> Settings:
    path = home() / "config.toml"
    settings = msgspec.convert(read_file(path) if path.exists() else {}, Settings)
    for each in settings.boss.upstreams:
        if not (each.model and each.url):
            raise UsageError(f"In {path}: each [[boss.upstreams]] needs a model and a url.")
        http.endpoint(each.url, each.api_key, LIMITS)
    return settings


class Seat(Struct):
    """A session's lease: a share in its model's memory, at the session's priority."""

    id: str
    join: Join
    offer: Offer
    renewed: float
    working: bool = False


class Boss:
    def __init__(self, machine: Machine, memory_mib: int | None = None) -> None:
        self.ledger = Ledger(Devices(machine), local.folder() / "leases.json")
        self.residents = Residents(self.ledger)
        self.replicas = Replicas(self.ledger.clock)
        self.seats: dict[str, Seat] = {}
        """By their keys."""
        self.settings = Settings()
        self._memory_mib, self._read = memory_mib, -1
        self.read_settings()
        self._yard = Yard(self.settings.engine)
        self._planner = Planner(self._yard, self.ledger)
        self._active = self.ledger.clock()
        self._reclaiming: dict[Upstream, asyncio.Task[None]] = {}

    async def start(self) -> None:
        if ended := await self._yard.sweep():
            log.info("Ended %d engines that an earlier boss left", ended)
        self.ledger.settle()
        for each in self.settings.boss.upstreams:
            if each.memory:
                self._reclaiming[each] = asyncio.create_task(self._reclaim(each))

    def read_settings(self) -> None:
        """The user's own, whenever they have changed. A project's come with its sessions."""
        path = home() / "config.toml"
        changed = path.stat().st_mtime_ns if path.exists() else 0
        if changed == self._read:
            return
        self._read = changed
        own = (settings := users_settings()).boss
        budget = None if own.memory is None else mebibytes(own.memory, "memory under [boss]")
        others = {id: mebibytes(size, f"boss.devices.{id}") for id, size in own.devices.items()}
        self.ledger.devices.configure(self._memory_mib or budget, others)
        self.ledger.rules = Rules(own.ageing_seconds, own.turn_seconds, own.grace_seconds)
        self.settings = settings

    def tick(self) -> None:
        now = self.ledger.clock()
        try:
            self.read_settings()
        except (KthuluError, OSError) as error:
            log.warning("Keeping the settings as they were. %s", error)
        for key, seat in list(self.seats.items()):
            if now >= seat.renewed + SESSION_TTL:
                self.unseat(key)
        self.residents.review()
        self.ledger.settle()
        self.residents.review()
        for each in self.ledger.leases.values():
            self._active = max(self._active, now if each.idle_since is None else each.idle_since)

    @property
    def is_idle(self) -> bool:
        """And has been for `idle_minutes`."""
        rested = self.ledger.clock() - self._active
        return not self.ledger.leases and rested >= max(self.settings.engine.idle_minutes * 60, 2)

    def unseat(self, key: str) -> None:
        if seat := self.seats.pop(key, None):
            self.residents.rest(seat.id)

    @asynccontextmanager
    async def use(self, source: Order | Upstream, by: Client) -> AsyncIterator[Resident]:
        def suits(backend: Backend) -> bool:
            if isinstance(source, Upstream):
                return isinstance(backend, UpstreamModel) and backend.upstream == source
            return isinstance(backend, OwnModel) and backend.engine.serves(
                source.path, source.wishes
            )

        async def make() -> Backend:
            if isinstance(source, Order):
                return await self._planner.plan(source, by.priority)
            return self._upstream(source)

        self._active = self.ledger.clock()
        if isinstance(source, Upstream) and source in self._reclaiming:
            await asyncio.wait([self._reclaiming[source]])
        async with self.residents.use(suits, make, by) as resident:
            yield resident

    def status(self) -> Status:
        ledger, devices = self.ledger, self.ledger.devices
        self.tick()
        ledger.measure()
        leased, room = total(ledger.leases.values()), devices.room()
        return Status(
            version=VERSION,
            pid=os.getpid(),
            devices=[
                DeviceStatus(
                    id=each.id,
                    name=each.name,
                    total_mib=each.total,
                    leased_mib=leased.get(each.id, 0),
                    strangers_mib=devices.held_by_strangers(each),
                    free_mib=max(room[each.id] - leased.get(each.id, 0), 0),
                )
                for each in devices.all
            ],
            leases=[self._row(each) for each in ledger.leases.values() if each.memory],
            queue=[*map(self._row, scheduler.queue(ledger.leases.values(), ledger.rules))],
            models=self.residents.status(),
            sessions=[
                SessionStatus(
                    session=each.join.session,
                    model=each.join.model,
                    priority=each.join.priority,
                    working=each.working,
                )
                for each in self.seats.values()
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
            seconds=int(self.ledger.clock() - (lease.granted if lease.memory else lease.asked)),
        )
        if lease.memory is None or lease.noticed is not None:
            row.state = "waiting" if lease.memory is None else "leaving"
        return row

    def _upstream(self, upstream: Upstream) -> UpstreamModel:
        choices: tuple[dict[str, int], ...] = ({},)
        if upstream.memory:
            mib = mebibytes(upstream.memory, f"memory of the upstream {upstream.model}")
            choices = self.ledger.devices.choices(mib, upstream.devices)[:1]
        return UpstreamModel(upstream, choices, self.settings.engine.idle_minutes * 60)

    async def _reclaim(self, upstream: Upstream) -> None:
        with suppress(KthuluError):  # one that is down holds nothing
            await self._upstream(upstream).reclaim()
