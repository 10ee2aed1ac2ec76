"""The leases as they stand: the scheduler applied to the real clock, devices and processes.

Granted leases of jobs are kept on disk, since jobs outlive a boss. Models do not.
"""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from kthulu.boss.devices import Devices
from kthulu.boss.hardware import Memory
from kthulu.boss.leases import scheduler
from kthulu.boss.leases.scheduler import Lease, SchedulerRules, fits
from kthulu.boss.wire import format_mib, lease_variable
from kthulu.config.home import write_private
from kthulu.protocol.errors import DoesNotFitError, KthuluError, ModelBusyError, ModelError
from kthulu.protocol.text import one_line
from kthulu.runtime.process_set import ProcessSet

MAX_LEASES = 256
WaitCallback = Callable[[str], Awaitable[None]]
"""The callback tells a client what it is waiting for."""
log = logging.getLogger("kthulu.boss")


class _SavedLeases(Struct):
    jobs: list[tuple[Lease, dict[int, float]]]
    other_use: Memory = field(name="strangers")
    format: int = 1


class Ledger:
    def __init__(self, devices: Devices, file: Path) -> None:
        self.devices, self.rules = devices, SchedulerRules()
        self.leases: dict[str, Lease] = {}
        self.pids: dict[str, Callable[[], Collection[int]]] = {}
        """This gives the processes of each model's lease."""
        self.notices = 0
        self._file, self._saved = file, list[tuple[Lease, dict[int, float]]]()
        self._processes: dict[str, ProcessSet] = {}
        self._warned: set[str] = set()
        self._changed = asyncio.Event()
        self._closed = False
        self._restore()

    def enqueue(self, lease: Lease, pids: Collection[int] = ()) -> str:
        """Put the lease in the queue, and return its new id."""
        totals = {device.id: device.total for device in self.devices.all}
        if not any(fits(choice, totals) for choice in lease.choices):
            choice = max(lease.choices, key=lambda each: min(totals[device] for device in each))
            device = next(each for each in choice if choice[each] > totals[each])
            raise DoesNotFitError(
                f"{lease.holder} needs {choice[device]} MiB, and {device} has {totals[device]} MiB "
                "in all, so it can never fit. Ask for less."
            )
        if len(self.leases) >= MAX_LEASES:
            raise ModelBusyError(f"There are {MAX_LEASES} leases already. Try again later.")
        id = os.urandom(8).hex()
        self.leases[id] = replace(lease, id=id, asked=time.monotonic())
        self._track(id, pids)
        self.reschedule()
        return id

    def change(self, id: str, **changes: object) -> None:
        """Change a lease's fields, with effect from the next `reschedule`."""
        if id in self.leases:
            self.leases[id] = replace(self.leases[id], **changes)

    def renew(self, id: str, pids: Collection[int] = ()) -> None:
        self.change(id, renewed=time.monotonic())
        if pids:
            self._track(id, pids)
            self.reschedule()

    def release(self, id: str) -> None:
        self.leases.pop(id, None)
        self.reschedule()
        self.wake()

    def reschedule(self) -> None:
        now, before = time.monotonic(), self.leases
        self._watch_processes(now)
        if any(each.memory is None for each in before.values()):
            self.measure()
        self.leases = scheduler.schedule(before.values(), self.devices.available(), now, self.rules)
        for id, old in before.items():
            new = self.leases.get(id)
            if new is None:
                log.info("The lease of %s ran out", old.holder)
                self.wake()
            elif (new.memory, new.noticed) != (old.memory, old.noticed):
                self._log_change(new)
                self.wake()
        self._processes = {id: each for id, each in self._processes.items() if id in self.leases}
        self._warned &= self.leases.keys()
        self._save()

    def measure(self) -> None:
        pids = {id: get() for id, get in self.pids.items()}
        pids |= {id: each.alive() for id, each in self._processes.items()}
        held = self.leases.values()
        self.devices.measure([(e.memory, pids.get(e.id, ())) for e in held if e.memory])

    def close(self) -> None:
        self._closed = True
        self.wake()

    def raise_if_closed(self) -> None:
        """Send a waiting client away once the boss is stopping, so that it asks the next."""
        if self._closed:
            raise ModelError("The boss is stopping. Try again.", transient=True)

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changed(self, seconds: float = 1) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def describe_wait(self, id: str) -> str:
        """Describe a waiter's place in the queue, and who holds what it wants."""
        line = scheduler.queue(self.leases.values(), self.rules)
        place = next(n for n, each in enumerate(line, 1) if each.id == id)
        choices = self.leases[id].choices
        wanted = {device for choice in choices for device in choice}
        holders = [
            (sum(mib for device, mib in each.memory.items() if device in wanted), each)
            for each in self.leases.values()
            if each.memory and wanted & each.memory.keys()
        ]
        holders.sort(key=lambda pair: -pair[0])
        names = [
            f"{_short(each.holder)} ({format_mib(mib)}, "
            f"{each.priority if each.noticed is None else 'leaving'})"
            for mib, each in holders[:3]
        ]
        names += [f"{len(holders) - 3} more"] if len(holders) > 3 else []
        if not names or not any(fits(choice, self.devices.available()) for choice in choices):
            names.append("other programs")
        size = format_mib(max(choices[0].values(), default=0))
        return f"Waiting for {size}, {place} of {len(line)} in line; held by {', '.join(names)}"

    def _log_change(self, lease: Lease) -> None:
        if lease.noticed is not None:
            self.notices += 1
            log.info("%s must give way to %s", lease.holder, lease.noticed_for)
        elif lease.memory:
            where = ", ".join(f"{format_mib(mib)} of {at}" for at, mib in lease.memory.items())
            log.info("%s holds %s", lease.holder, where)

    def _track(self, id: str, pids: Collection[int]) -> None:
        if pids:
            self._processes.setdefault(id, ProcessSet()).add(set(pids) - {os.getpid()})

    def _watch_processes(self, now: float) -> None:
        """Track each job's processes, and end them if its client died and it is preempted."""
        for id, processes in self._processes.items():
            if (lease := self.leases.get(id)) is None or lease.memory is None:
                continue
            if not processes.alive():
                processes.add_with_variable(lease_variable(id))
            if not processes.alive():
                del self.leases[id]
                self.wake()
                continue
            self.change(id, pinned=True)
            if scheduler.is_expired(lease, now):
                processes.add_descendants()
                if lease.noticed is not None and id not in self._warned:
                    self._warned.add(id)
                    processes.add_with_variable(lease_variable(id))
                    processes.send(signal.SIGTERM)
            if scheduler.is_overdue(lease, now, self.rules):
                processes.send(signal.SIGKILL)

    def _save(self) -> None:
        jobs = [
            (replace(each, renewed=0), self._processes.get(id, ProcessSet()).alive())
            for id, each in self.leases.items()
            if each.memory and not each.is_model
        ]
        if jobs != self._saved:
            self._saved = jobs
            try:
                if jobs:
                    saved = _SavedLeases(jobs, self.devices.other_use)
                    write_private(self._file, msgspec.json.encode(saved))
                else:
                    self._file.unlink(missing_ok=True)
            except (OSError, KthuluError) as error:
                log.warning("Cannot save the leases, so a restart would forget them: %s", error)

    def _restore(self) -> None:
        """Load the saved leases with fresh deadlines, since none could renew meanwhile."""
        try:
            saved = msgspec.json.decode(self._file.read_bytes(), type=_SavedLeases)
        except (OSError, msgspec.DecodeError):
            return
        now, self._saved = time.monotonic(), saved.jobs
        self.devices.other_use |= saved.other_use
        for lease, started in saved.jobs:
            noticed = None if lease.noticed is None else now
            self.leases[lease.id] = replace(
                lease, asked=now, granted=now, renewed=now, noticed=noticed
            )
            if started:
                self._processes[lease.id] = ProcessSet(started)


def _short(holder: str) -> str:
    return one_line(holder if " " in holder else holder.rpartition("/")[2], 32)
