"""Plans a model to fit what the devices have to give, and says what that costs it."""

import asyncio
from contextlib import suppress

from kthulu.boss.devices import Device
from kthulu.boss.engines import advice, program
from kthulu.boss.engines.fit import AMPLE
from kthulu.boss.engines.launch import HOST, Launch, Room
from kthulu.boss.engines.yard import Yard
from kthulu.boss.leases.lease import Memory, fits, minus, total
from kthulu.boss.leases.ledger import Ledger
from kthulu.boss.service.own import Order, OwnModel
from kthulu.boss.wire import amount
from kthulu.config.settings import PRIORITIES, Priority
from kthulu.protocol.errors import DoesNotFitError

GPU_MARGIN = 256
"""MiB by which a desktop may grow before a plan stops fitting."""


class Planner:
    def __init__(self, yard: Yard, ledger: Ledger) -> None:
        self._yard, self._ledger = yard, ledger

    async def plan(self, order: Order, priority: Priority) -> OwnModel:
        launch = await self._launch(order, priority)
        memory = launch.memory
        if order.memory_mib:
            main = {at: mib for at, mib in memory.items() if mib and at != HOST} or memory
            share = order.memory_mib / sum(main.values())
            memory = memory | {at: round(mib * share) for at, mib in main.items()}
        runs, machine = launch.program, self._ledger.devices.machine
        warnings = [await asyncio.to_thread(advice.gpu_advice, runs, machine)]
        with suppress(DoesNotFitError):
            warnings.append(await self._shortage(order, launch))
        needed = {at: mib for at, mib in memory.items() if mib}
        return OwnModel(self._yard.engine(launch), needed, [*filter(None, warnings)])

    async def _shortage(self, order: Order, launch: Launch) -> str:
        """What it loses to other leases, to `--memory`, or to other programs if that is much."""
        devices, cure = self._ledger.devices, "`kthulu boss status` shows who holds it."
        if _ability(launch) < _ability(await self._within(order, self._ample())):
            return (
                f"Memory is short, so {order.name} runs more slowly or with a smaller window "
                f"than it could. {cure}"
            )
        whole = {each.id: each.gpu.memory >> 20 for each in devices.here if each.gpu}
        whole[HOST] = devices.machine.memory >> 20
        full = await self._within(order, whole)
        if launch.window < min(full.window, AMPLE):
            loss = f"has a window of {launch.window:,} tokens, not {full.window:,}"
        elif sum(launch.layers) < sum(full.layers) * 3 / 4:
            loss = f"runs slowly, with {sum(launch.layers)} layers on a GPU, not {sum(full.layers)}"
        else:
            return ""
        if devices.budget:
            return (
                f"The boss may hand out only {amount(devices.budget)}, so {order.name} {loss}. "
                "Raise --memory, or memory under [boss]."
            )
        return f"Memory is short, so {order.name} {loss}. {cure}"

    async def _launch(self, order: Order, priority: Priority) -> Launch:
        """Beside the jobs that it cannot displace, if it can be; else for when they are gone."""
        self._ledger.measure()
        devices, leases = self._ledger.devices, self._ledger.leases.values()
        room, rank = devices.room(), PRIORITIES.index(priority)
        firm = total(each for each in leases if not each.is_model and each.rank <= rank)
        ample = self._ample()
        free = minus(ample, total(leases))
        for space in (minus(ample, firm), minus(room, firm), ample, room):
            with suppress(DoesNotFitError):
                best = await self._within(order, space)
                if not fits(best.memory, minus(room, total(leases))):
                    with suppress(DoesNotFitError):  # nobody is evicted for a larger cache
                        modest = await self._within(order, free)
                        if _ability(modest) == _ability(best):
                            return modest
                return best
        # It must wait for strangers, so it asks for as little of what they hold as will do.
        whole = {each.id: each.total for each in devices.here}
        for eighths in range(1, 8):
            with suppress(DoesNotFitError):
                space = {
                    at: room[at] + (mib - room[at]) * eighths // 8 for at, mib in whole.items()
                }
                return await self._within(order, space)
        return await self._within(order, whole | ({HOST: 1 << 30} if order.memory_mib else {}))

    def _ample(self) -> Memory:
        """With no lease held, and leaving the user some for their own work."""
        devices = self._ledger.devices
        return minus(devices.room(), {each.id: self._margin(each) for each in devices.here})

    def _margin(self, device: Device) -> int:
        if device.id != HOST:
            return GPU_MARGIN
        return 0 if self._ledger.devices.taken_as_given else max(device.total // 10, 1024)

    async def _within(self, order: Order, space: Memory) -> Launch:
        devices, runs = self._ledger.devices, order.wishes.settings.program
        usable, rooms = await asyncio.to_thread(program.usable, runs, devices.machine), []
        for each in devices.here:
            mib = max(space[each.id], 0)
            if (gpu := each.gpu) and gpu in usable:
                rooms.append(Room(each.id, mib, gpu.maker, gpu.address, gpu.reach >> 20))
            elif each.id == HOST:
                rooms.append(Room(HOST, mib))
        return await self._yard.plan(order.name, order.path, rooms, order.wishes)


def _ability(launch: Launch) -> tuple[int, ...]:
    return sum(launch.layers), -launch.cpu_experts, launch.window, bool(launch.projector)
