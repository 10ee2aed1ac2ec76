"""Fits a model into the available memory, and warns if that makes it slower or smaller."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from kthulu.boss.engines import advice, program
from kthulu.boss.engines.engine import Engine
from kthulu.boss.engines.launch import AMPLE_WINDOW, HOST, Launch, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.boss.hardware import Memory
from kthulu.boss.leases.ledger import Ledger
from kthulu.boss.leases.scheduler import fits, minus, total
from kthulu.boss.library.names import parts_of
from kthulu.boss.wire import format_mib
from kthulu.config.settings import PRIORITIES, Priority
from kthulu.protocol.errors import DoesNotFitError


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
        if self._engines.history.limits(launch.path):
            warnings.append(
                f"{spec.name} ran out of memory, so for a week it gets less. "
                f"Deleting {self._engines.history.file} undoes that."
            )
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
        for space in (minus(ample, fixed), minus(available, fixed), ample, available):
            with suppress(DoesNotFitError):
                best = await self._plan_within(spec, space)
                if not fits(best.memory, minus(available, total(leases))):
                    with suppress(DoesNotFitError):  # nobody is evicted for a larger cache
                        smaller = await self._plan_within(spec, free)
                        if _capability(smaller) == _capability(best):
                            return smaller
                return best
        if spec.memory_mib:  # the user's figure counts, whatever the estimate
            return await self._plan_within(spec, available | {HOST: 1 << 30})
        raise await self._refusal(spec)

    async def _refusal(self, spec: ModelSpec) -> DoesNotFitError:
        """Say why no plan fits: an earlier load, other programs, or the machine itself."""
        devices, path = self._ledger.devices, str(parts_of(spec.path.absolute())[0])
        if self._engines.history.limits(path):
            self._engines.history.forget_limits(path)  # or it could never be tried again
            return DoesNotFitError(
                f"{spec.name} ran out of memory, and cannot run in less. Close other programs, "
                "or use a smaller model or --context-window."
            )
        await self._plan_within(spec, {each.id: each.total for each in devices.local_devices})
        return DoesNotFitError(
            f"{spec.name} does not fit now: {devices.describe_other_use()}. Close some of them, "
            f"or use a smaller model{' or --context-window' * bool(spec.window)}."
        )

    def _ample_budget(self) -> Memory:
        """Return the memory with no lease held, less a margin for the user's own work."""
        return self._ledger.devices.less_margins(self._ledger.devices.available())

    async def _plan_within(self, spec: ModelSpec, space: Memory) -> Launch:
        devices = self._ledger.devices
        usable = await asyncio.to_thread(program.usable, spec.settings.program, devices.machine)
        return await asyncio.to_thread(self._engines.plan, spec, devices.budgets(space, usable))


def _capability(launch: Launch) -> tuple[int, ...]:
    placement = sum(launch.layers), -launch.cpu_experts
    return *placement, launch.window, launch.micro_batch, bool(launch.projector)
