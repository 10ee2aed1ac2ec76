"""The devices that leases are taken on, and how much of each other programs use."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from kthulu.boss import hardware
from kthulu.boss.engines.launch import HOST, MemoryBudget
from kthulu.boss.hardware import Gpu, Memory
from kthulu.boss.wire import format_mib
from kthulu.protocol.errors import UsageError

GPU_MARGIN = 256
"""A desktop's GPU use may grow by this many MiB before a plan stops fitting."""


class Device(Struct, frozen=True):
    id: str
    name: str
    total: int
    gpu: Gpu | None = None


class Devices:
    def __init__(self, machine: hardware.Machine) -> None:
        self.machine = machine
        self.other_use: Memory = {}
        self.configure(None, {})

    def configure(self, budget: int | None, elsewhere: Memory) -> None:
        """`budget` is the size of each GPU, or of main memory where there is none."""
        cards = [gpu for gpu in self.machine.gpus if gpu.memory]
        shared = next((gpu for gpu in self.machine.gpus if not gpu.memory), None)
        self.budget = budget
        self.ignores_other_use = bool(budget and not cards)
        memory = budget if budget and not cards else self.machine.memory >> 20
        self._gpus = [
            Device(f"gpu{n}", gpu.name, min(gpu.memory >> 20, budget or gpu.memory), gpu)
            for n, gpu in enumerate(cards)
        ]
        self.local_devices = [*self._gpus, Device(HOST, "main memory", memory, shared)]
        names = {each.id for each in self.local_devices}
        others = [Device(id, "elsewhere", mib) for id, mib in elsewhere.items() if id not in names]
        self.all = [*self.local_devices, *others]

    def available(self) -> Memory:
        return {each.id: each.total - self.used_by_others(each) for each in self.all}

    def used_by_others(self, device: Device) -> int:
        """Return the MiB of the device's budget that other programs use, beyond the rest."""
        if device.id == HOST and self.ignores_other_use:
            return 0
        beyond = (device.gpu.memory >> 20) - device.total if device.gpu else 0
        return min(max(self.other_use.get(device.id, 0) - max(beyond, 0), 0), device.total)

    def describe_other_use(self) -> str:
        parts = (
            f"{format_mib(used)} of the {format_mib(each.total)} of "
            f"{'main memory' if each.id == HOST else each.id}"
            for each in self.local_devices
            if (used := self.used_by_others(each))
        )
        return f"other programs use {' and '.join(parts) or 'the memory'}"

    def less_margins(self, available: Memory) -> Memory:
        """Return what a model should stay within, so that the user's own work can grow."""
        host = 0 if self.ignores_other_use else max(self.local_devices[-1].total // 10, 1024)
        return {id: mib - (host if id == HOST else GPU_MARGIN) for id, mib in available.items()}

    def budgets(self, space: Memory, usable: Sequence[Gpu]) -> list[MemoryBudget]:
        """Return the budgets for a plan within `space`, on an engine that can use these GPUs."""
        found, by_address = [], {(gpu.maker, gpu.address): gpu for gpu in usable}
        for each in self.local_devices:
            mib = max(space.get(each.id, 0), 0)
            if each.gpu and (gpu := by_address.get((each.gpu.maker, each.gpu.address))):
                found.append(MemoryBudget(each.id, mib, gpu.maker, gpu.address, gpu.reach))
            elif each.id == HOST:
                found.append(MemoryBudget(HOST, mib))
        return found

    def choices(self, mib: int, named: Sequence[str]) -> tuple[Memory, ...]:
        """Return the ways to place `mib`: on each named device, any one GPU, or main memory."""
        known = [each.id for each in self.all]
        if unknown := [name for name in named if name not in known]:
            raise UsageError(f"There is no device {unknown[0]!r}. Name one of: {', '.join(known)}.")
        if named:
            return (dict.fromkeys(named, mib),)
        return tuple({each.id: mib} for each in self._gpus) or ({HOST: mib},)

    def environment(self, memory: Memory) -> dict[str, str]:
        """Return the variables that show a program only the GPUs of its lease."""
        gpus = {each.id: each.gpu for each in self._gpus if each.gpu}
        given = ((gpu.maker, gpu.address) for id, gpu in gpus.items() if id in memory)
        return hardware.visibility_variables(given, {gpu.maker for gpu in gpus.values()})

    def measure(self, holders: Sequence[tuple[Memory, Collection[int]]]) -> None:
        """Find what other programs use, given each lease's memory and processes."""
        for device in self.local_devices:
            ours = [(memory[device.id], pids) for memory, pids in holders if device.id in memory]
            gpu = device.gpu
            by_pid = Counter(hardware.gpu_processes(gpu.maker, gpu.address) if gpu else {})
            if device.id == HOST:  # what a process takes through a GPU is not in its own size
                memory, available = hardware.main_memory()
                used: int | None = memory - available
                by_pid.update({pid: _resident(pid) for _, pids in ours for pid in pids})
            else:
                used = hardware.gpu_use(gpu) if gpu else None
            if used is not None:
                uses = [(mib, sum(by_pid[pid] for pid in pids) >> 20) for mib, pids in ours]
                before = self.other_use.get(device.id, 0)
                self.other_use[device.id] = other_use(used >> 20, uses, before)


def other_use(used: int, holders: Sequence[tuple[int, int]], before: int) -> int:
    """Return the MiB that no lease explains. `holders` pairs leased with measured MiB.

    One that is seen to use nothing may only be out of sight: it named no process, or the driver
    numbers processes as another namespace does. Growth within its lease is taken to be its own.
    """
    unexplained = max(used - sum(min(lease, seen) for lease, seen in holders), 0)
    unseen = sum(lease for lease, seen in holders if not seen)
    return min(max(before, unexplained - unseen), unexplained)


def _resident(pid: int) -> int:
    """Return a process's resident bytes, without mapped files, which count as available.

    psutil's `shared` would leave out pinned memory too, where a GPU build keeps its experts.
    """
    size = 0
    with suppress(psutil.Error, OSError):
        size = psutil.Process(pid).memory_info().rss
        status = Path(f"/proc/{pid}/status").read_bytes()
        if files := re.search(rb"^RssFile:\s*(\d+)", status, re.M):
            size -= int(files[1]) << 10
    return size
