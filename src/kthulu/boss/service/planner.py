"""Fits a model into the available memory, and warns if that makes it slower or smaller."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from kthulu.boss.devices import Device
from kthulu.boss.engines import advice, program
from kthulu.boss.engines.engine import Engine
from kthulu.boss.engines.fit import AMPLE_WINDOW
from kthulu.boss.engines.launch import HOST, Launch, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.boss.hardware import Memory
from kthulu.boss.leases.ledger import Ledger
from kthulu.boss.leases.scheduler import fits, minus, total
from kthulu.boss.wire import format_mib
from kthulu.config.settings import PRIORITIES, Priority
from kthulu.protocol.errors import DoesNotFitError

GPU_MARGIN = 256
"""A desktop's GPU use may grow by this many MiB before a plan stops fitting."""


class Planner:
    def __init__(self, manager: EngineManager, ledger: Ledger) -> None:
        self._engines, self._ledger = manager, ledger

    async def plan(self, spec: ModelSpec, priority: Priority) -> Engine:
        launch = await self._launch(spec, priority)
        memory = launch.memory
        if spec.memory_mib:
            main = {at: mib for at, mib in memory.items() if mib and at != HOST} or memory
            share = spec.memory_mib / sum(main.values())
            memory = memory | {at: round(mib * share) for at, mib in main.items()}
        needed = {at: mib for at, mib in memory.items() if mib}
        machine = self._ledger.devices.machine
        warnings = [await asyncio.to_thread(advice.gpu_advice, launch.program, machine)]
        with suppress(DoesNotFitError):
            warnings.append(await self._shortage_warning(spec, launch))
        engine = self._engines.engine(replace(launch, memory=needed))
        engine.warnings += filter(None, warnings)
        return engine

    async def _shortage_warning(self, spec: ModelSpec, launch: Launch) -> str:
        """Describe what the model loses to other leases, `--memory` or other programs."""
        devices, cure = self._ledger.devices, "`kthulu boss status` shows who holds it."
        ample = await self._plan_within(spec, self._ample_budget())
        if _capability(launch) < _capability(ample):
            return (
                f"Memory is short, so {spec.name} runs more slowly or with a smaller window "
                f"than it could. {cure}"
            )
        whole = {each.id: each.gpu.memory >> 20 for each in devices.local_devices if each.gpu}
        whole[HOST] = devices.machine.memory >> 20
        full = await self._plan_within(spec, whole)
        if launch.window < min(full.window, AMPLE_WINDOW):
            loss = f"has a window of {launch.window:,} tokens, not {full.window:,}"
        elif sum(launch.layers) < sum(full.layers) * 3 / 4:
            loss = f"runs slowly, with {sum(launch.layers)} layers on a GPU, not {sum(full.layers)}"
        else:
            return ""
        if devices.budget:
            return (
                f"The boss may hand out only {format_mib(devices.budget)}, so {spec.name} {loss}. "
                "Raise --memory, or memory under [boss]."
            )
        return f"Memory is short, so {spec.name} {loss}. {cure}"

    async def _launch(self, spec: ModelSpec, priority: Priority) -> Launch:
        """Plan to run beside jobs that cannot be preempted, or else for when they are gone."""
        self._ledger.measure()
        devices, leases = self._ledger.devices, self._ledger.leases.values()
        available, rank = devices.available(), PRIORITIES.index(priority)
        fixed = total(each for each in leases if not each.is_model and each.rank <= rank)
        ample = self._ample_budget()
        free = minus(ample, total(leases))
        whole = {each.id: each.total for each in devices.local_devices}
        # If it must wait for other programs, it asks for as little of what they hold as will do.
        later = [
            {at: available[at] + (mib - available[at]) * eighths // 8 for at, mib in whole.items()}
            for eighths in range(8)
        ]
        for space in (minus(ample, fixed), minus(available, fixed), ample, *later):
            with suppress(DoesNotFitError):
                best = await self._plan_within(spec, space)
                if not fits(best.memory, minus(available, total(leases))):
                    with suppress(DoesNotFitError):  # nobody is evicted for a larger cache
                        smaller = await self._plan_within(spec, free)
                        if _capability(smaller) == _capability(best):
                            return smaller
                return best
        return await self._plan_within(spec, whole | ({HOST: 1 << 30} if spec.memory_mib else {}))

    def _ample_budget(self) -> Memory:
        """Return the memory with no lease held, less a margin for the user's own work."""
        devices = self._ledger.devices
        margins = {each.id: self._margin(each) for each in devices.local_devices}
        return minus(devices.available(), margins)

    def _margin(self, device: Device) -> int:
        if device.id != HOST:
            return GPU_MARGIN
        return 0 if self._ledger.devices.ignores_other_use else max(device.total // 10, 1024)

    async def _plan_within(self, spec: ModelSpec, space: Memory) -> Launch:
        devices, executable = self._ledger.devices, spec.settings.program
        usable, budgets = await asyncio.to_thread(program.usable, executable, devices.machine), []
        for each in devices.local_devices:
            mib = max(space[each.id], 0)
            if (gpu := each.gpu) and gpu in usable:
                budgets.append(MemoryBudget(each.id, mib, gpu.maker, gpu.address, gpu.reach >> 20))
            elif each.id == HOST:
                budgets.append(MemoryBudget(HOST, mib))
        return await asyncio.to_thread(self._engines.plan, spec, budgets)


def _capability(launch: Launch) -> tuple[int, ...]:
    return sum(launch.layers), -launch.cpu_experts, launch.window, bool(launch.projector)
