"""Each model's stay in memory: it waits for a lease, loads, serves, and leaves between requests."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss.leases.lease import Lease
from kthulu.boss.leases.ledger import Ledger, Tell
from kthulu.boss.service.backend import Backend
from kthulu.boss.wire import ModelStatus
from kthulu.config.settings import PRIORITIES, Priority
from kthulu.protocol.errors import KthuluError, ModelError

BETWEEN_REQUESTS = 1
"""Seconds for which a model is not yet idle, since a client often asks again at once."""
BETWEEN_STEPS = 60
"""The same for a session in the middle of a turn, whose tools may be running."""
CLOSING_SECONDS = 50
log = logging.getLogger("kthulu.boss")


class Client(Struct, frozen=True):
    priority: Priority
    tell: Tell
    seat: str = ""
    """The id of its session's lease, while that session is in a turn."""


class Resident:
    def __init__(self, backend: Backend, lease: str, now: float) -> None:
        self.backend, self.lease, self.used = backend, lease, now
        self.clients: list[Client] = []
        self.turns: dict[str, tuple[Priority, float]] = {}
        """By seat: its priority, and until when it counts."""
        self.ready = self.leaving = False
        self.failure: KthuluError | None = None
        self.dismissed = asyncio.Event()


class Residents:
    def __init__(self, ledger: Ledger) -> None:
        self.all: dict[Resident, asyncio.Task[None]] = {}
        self.loads = 0
        self._ledger = ledger
        self._planning = asyncio.Lock()

    @asynccontextmanager
    async def use(
        self, suits: Callable[[Backend], bool], make: Callable[[], Awaitable[Backend]], by: Client
    ) -> AsyncIterator[Resident]:
        """A loaded one, which stays until this is left."""
        if (resident := self._open(suits)) is None:
            async with self._planning:
                resident = self._open(suits) or self._admit(await make(), suits, by.priority)
        resident.clients.append(by)
        try:
            self.review()
            while not resident.ready:
                if resident.leaving:
                    raise resident.failure or ModelError("It was unloaded.", transient=True)
                self._ledger.check_open()
                await self._ledger.changed(0.2)
                if not (resident.ready or resident.leaving):
                    await by.tell(self._waiting_words(resident))
            yield resident
        finally:
            resident.clients.remove(by)
            resident.used = self._ledger.clock()
            if by.seat:
                resident.turns[by.seat] = by.priority, resident.used + BETWEEN_STEPS
            self.review()

    def rest(self, seat: str) -> None:
        for each in self.all:
            each.turns.pop(seat, None)

    def retire(self, resident: Resident, why: str) -> None:
        """It takes no new request, and leaves after those that it has."""
        self._ledger.change(resident.lease, noticed=self._ledger.clock(), noticed_for=why)
        self.review()

    def review(self) -> None:
        """Tells the ledger how each is used, and sends away those whose time has come."""
        now = self._ledger.clock()
        for each in self.all:
            if each.leaving:
                continue
            lease = self._ledger.leases[each.lease]
            each.turns = {seat: turn for seat, turn in each.turns.items() if now < turn[1]}
            wanted = {c.priority for c in each.clients} | {p for p, _ in each.turns.values()}
            idle = not wanted and now >= each.used + BETWEEN_REQUESTS
            self._ledger.change(
                each.lease,
                priority=min(wanted, key=PRIORITIES.index, default=lease.priority),
                idle_since=each.used if idle else None,
                granted=lease.granted if each.ready else now,  # its turn starts once it is loaded
            )
            unwanted = lease.memory is None or lease.noticed is not None
            if not each.clients and (unwanted or now >= each.used + each.backend.idle_seconds):
                each.leaving = True
                each.dismissed.set()

    async def close(self) -> None:
        for each in self.all:
            each.dismissed.set()
        if self.all:
            await asyncio.wait(self.all.values(), timeout=CLOSING_SECONDS)

    def status(self) -> list[ModelStatus]:
        now, found = self._ledger.clock(), []
        for each in self.all:
            lease, status = self._ledger.leases[each.lease], each.backend.status()
            if each.leaving or lease.noticed is not None:
                status.state = "leaving"
            elif not each.ready:
                status.state = "waiting" if lease.memory is None else "loading"
            elif each.clients or each.turns:
                status.state = "working"
            idle = 0 if each.clients else int(now - each.used)
            found.append(replace(status, requests=len(each.clients), idle_seconds=idle))
        return found

    def _open(self, suits: Callable[[Backend], bool]) -> Resident | None:
        for each in self.all:
            staying = not each.leaving and self._ledger.leases[each.lease].noticed is None
            if staying and suits(each.backend):
                return each
        return None

    def _admit(
        self, backend: Backend, suits: Callable[[Backend], bool], priority: Priority
    ) -> Resident:
        wanted = Lease(id="", holder=backend.name, choices=backend.choices, priority=priority)
        lease = self._ledger.ask(replace(wanted, is_model=True, pinned=True))
        self._ledger.pids[lease] = backend.pids
        earlier = [task for each, task in self.all.items() if suits(each.backend)]
        resident = Resident(backend, lease, self._ledger.clock())
        self.all[resident] = asyncio.create_task(self._stay(resident, earlier))
        return resident

    async def _stay(self, resident: Resident, earlier: list[asyncio.Task[None]]) -> None:
        serving = asyncio.create_task(self._serve(resident, earlier))
        serving.add_done_callback(lambda _: resident.dismissed.set())
        await resident.dismissed.wait()
        resident.leaving = True
        self._ledger.wake()
        if (lease := self._ledger.leases[resident.lease]).memory and lease.noticed is None:
            self._ledger.change(lease.id, noticed=self._ledger.clock())
        serving.cancel()
        try:
            await asyncio.wait([serving])
            await resident.backend.unload()
        finally:
            del self.all[resident], self._ledger.pids[resident.lease]
            self._ledger.release(resident.lease)

    async def _serve(self, resident: Resident, earlier: list[asyncio.Task[None]]) -> None:
        backend = resident.backend
        while self._ledger.leases[resident.lease].memory is None:
            await self._ledger.changed()
        if earlier:  # the same model on its way out, which may be saving its caches
            await asyncio.wait(earlier)
        try:
            await backend.load()
            self.loads += 1
            resident.ready = True
            self._ledger.wake()
            resident.failure = await backend.ended()
        except KthuluError as error:
            resident.failure = error
        except Exception as error:
            log.exception("Loading %s went wrong", backend.name)
            resident.failure = ModelError(f"Loading {backend.name} went wrong: {error!r}.")
        if resident.failure:
            log.warning("%s", resident.failure)

    def _waiting_words(self, resident: Resident) -> str:
        if self._ledger.leases[resident.lease].memory is None:
            return self._ledger.waiting_words(resident.lease)
        return f"Loading {resident.backend.name}"
