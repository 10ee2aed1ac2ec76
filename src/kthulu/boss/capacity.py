"""Which of the catalogue's models this machine can run now, by the planner's own arithmetic."""

import asyncio
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss import hardware, local, rpc
from kthulu.boss.catalogue import AUTOMATIC, LAST_RESORT, CatalogueEntry
from kthulu.boss.devices import Devices
from kthulu.boss.engines import advice, locate, program
from kthulu.boss.engines.fit import CpuWork, cpu_work, fit
from kthulu.boss.engines.launch import AMPLE_WINDOW, Launch, MemoryBudget
from kthulu.boss.engines.shape import Layer, Shape
from kthulu.boss.wire import Status
from kthulu.config.settings import Settings
from kthulu.config.sizes import mebibytes
from kthulu.protocol.errors import DoesNotFitError, KthuluError

CORES_PER_BILLION = 0.8
"""Without a GPU, fewer cores than this for each billion active parameters is too slow to use."""
STATUS_SECONDS = 10
_ROUNDING = 1.03
"""The catalogue's sizes are rounded, so a file may be this much larger."""
_BYTES_PER_EMBEDDING = 0.8
_RECURRENT_STATE = 2_195_456
"""Each recurrent layer of the catalogue's hybrid models keeps this many bytes."""


class Capacity(Struct, frozen=True):
    """The memory that a model can have now, on the devices that the engine can use."""

    budgets: list[MemoryBudget]
    tight_budgets: list[MemoryBudget]
    """These leave the user no margin. The planner resorts to them if it must."""
    cores: int
    settings: Settings = Settings()
    warning: str = ""
    """This is set if the engine cannot use the machine's GPU."""

    def plan(self, entry: CatalogueEntry, *, tight: bool = False) -> Launch | None:
        with suppress(DoesNotFitError):
            window = self.settings.for_model(entry.name).context_window or 0
            start = Launch(entry.name, "", window, settings=self.settings.engine)
            start = replace(start, window_requested=bool(window))
            return fit(expected_shape(entry), start, self.tight_budgets if tight else self.budgets)
        return None

    def suits(self, entry: CatalogueEntry) -> bool:
        """Return whether the model would get an ample window, and be quick enough."""
        if (launch := self.plan(entry)) is None:
            return False
        if not launch.window_requested and launch.window < min(AMPLE_WINDOW, launch.max_window):
            return False
        # With a GPU for the rest, the few active experts of a mixture are quick on any processor.
        on_gpu = cpu_work(expected_shape(entry), launch) < CpuWork.LAYERS
        return on_gpu or self.cores >= entry.active_billions * CORES_PER_BILLION

    def choices(self) -> list[CatalogueEntry]:
        """Return the entries that suit, best first, or else the smallest with tools if it runs."""
        entries = [entry for entry in AUTOMATIC if self.suits(entry)]
        smallest = [entry for entry in AUTOMATIC[-1:] if self.plan(entry, tight=True)]
        return [*(entries or smallest), LAST_RESORT]

    def smaller_than(self, size: int) -> list[CatalogueEntry]:
        """Return the choices that fit, and are clearly smaller than a model of `size` bytes."""
        smaller = (e for e in self.choices() if e.weights_gib * hardware.GIB < 0.9 * size)
        return [entry for entry in smaller if self.plan(entry, tight=True)]


async def measure(settings: Settings) -> Capacity:
    """Measure the machine. What a running boss has leased out counts as free, as in its plans."""
    machine, runs = await asyncio.to_thread(hardware.machine), locate.find(settings.engine)
    devices, memory = Devices(machine), settings.boss.memory
    devices.configure(None if memory is None else mebibytes(memory, "memory under [boss]"), {})
    devices.measure([])
    available = devices.available()
    with suppress(KthuluError, TimeoutError, msgspec.ValidationError):
        if boss := local.running():
            asking = rpc.call(rpc.endpoint(boss), "GET", "status")
            status = msgspec.convert(await asyncio.wait_for(asking, STATUS_SECONDS), Status)
            available = {each.id: each.total_mib - each.strangers_mib for each in status.devices}
    usable = await asyncio.to_thread(program.usable, runs, machine)
    budgets = devices.budgets(devices.less_margins(available), usable)
    tight, warning = devices.budgets(available, usable), advice.gpu_advice(runs, machine)
    return Capacity(budgets, tight, machine.cores, settings, warning)


def expected_shape(entry: CatalogueEntry) -> Shape:
    """Return about the shape that the model's file will have."""
    layout, size = entry.layout, entry.weights_gib * hardware.GIB * _ROUNDING
    embeddings = int(layout.vocabulary * layout.width * _BYTES_PER_EMBEDDING)
    experts = int(size * layout.expert_share / layout.layers)
    weights = int(size - embeddings * (1 if layout.tied else 2)) // layout.layers - experts
    layers = [
        Layer(weights, experts, state=_RECURRENT_STATE)
        if layout.hybrid and number % 4 < 3
        else Layer(weights, experts, layout.values, 0 if number % 2 else layout.sliding_window)
        for number in range(layout.layers)
    ]
    # Each active expert also has an input and an output of its own; there are at most ten.
    copies = 24 if experts else 4
    return Shape(
        (*layers, Layer(embeddings)),
        embeddings,
        max_window=layout.max_window,
        vocabulary=layout.vocabulary,
        width=layout.width,
        widest=copies * layout.width + max(3 * layout.active_width, 49_152 * layout.hybrid),
        heads=layout.heads,
        needs_flash=False,
    )
