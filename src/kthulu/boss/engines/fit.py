"""Chooses the window, the offload and the slots. Pure: the same budgets give the same launch."""

from collections.abc import Mapping, Sequence
from enum import IntEnum

from msgspec.structs import replace

from kthulu.boss.engines import estimate
from kthulu.boss.engines.launch import AMPLE_WINDOW, HOST, MIB, Launch, MemoryBudget, Speculation
from kthulu.boss.engines.shape import Shape
from kthulu.boss.hardware import MIG
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import DoesNotFitError
from kthulu.protocol.text import size

WINDOWS = (131_072, 65_536, 32_768, 16_384, 8_192, 4_096)
ADEQUATE_WINDOW = 16_384
MAX_SLOTS = 4
MAX_CACHE_MIB = 8192
CPU_MICRO_BATCH, GPU_MICRO_BATCH = 128, 512
EXPERTS_MICRO_BATCH = 2048
"""Experts in main memory are copied to the GPU for each micro-batch, so a large one pays."""


class CpuWork(IntEnum):
    """What the processor has to compute."""

    NOTHING = 0
    EXPERTS = 1
    LAYERS = 2


def fit(
    shape: Shape, start: Launch, budgets: Sequence[MemoryBudget], excess: Mapping[str, int] = {}
) -> Launch:
    """Complete the launch `start`, whose window counts only if `window_requested` is set.

    `excess` is by how many MiB each device was last found fuller than estimated.
    """
    fitter = _Fitter(shape, budgets, excess)
    start = replace(start, slots=start.settings.slots or 1, max_window=shape.max_window)
    start = replace(start, speculation=_speculation(shape, start.settings))
    start = replace(start, checkpoints=estimate.MIN_CHECKPOINTS)
    wanted = (start.window,) if start.window_requested else WINDOWS
    windows = dict.fromkeys(min(each, shape.max_window) for each in wanted)
    placed = [fitter.place(replace(start, window=window)) for window in windows]
    if not (fits := [each for each in placed if fitter.fits(each)]):
        raise fitter.does_not_fit(placed[-1])
    return fitter.with_extras(fitter.best(fits))


def cpu_work(shape: Shape, launch: Launch) -> CpuWork:
    if sum(launch.layers) < len(shape.layers):
        return CpuWork.LAYERS
    return CpuWork.EXPERTS if launch.cpu_experts else CpuWork.NOTHING


def needs_flash(shape: Shape, settings: EngineSettings) -> bool:
    return shape.needs_flash or settings.cache_type != "f16"


def _speculation(shape: Shape, settings: EngineSettings) -> Speculation:
    """Return the kind that is set and possible, or else the one that llama.cpp advises.

    Short drafts are often wrong. A mixture then reads experts in vain, and a recurrent model has
    to restore its state and compute the accepted tokens again.
    """
    wanted = settings.speculation
    if wanted != "on" and (wanted != "mtp" or shape.has_draft_head):
        return wanted
    return "long" if any(each.experts or each.state for each in shape.layers) else "short"


def _can_combine(one: MemoryBudget, other: MemoryBudget) -> bool:
    """Return whether one process can use both GPUs. It sees at most one MIG instance."""
    return one.gpu == other.gpu and not any(each.address.startswith(MIG) for each in (one, other))


class _Fitter:
    def __init__(
        self, shape: Shape, budgets: Sequence[MemoryBudget], excess: Mapping[str, int]
    ) -> None:
        self._shape, self._excess = shape, excess
        self._budget = {HOST: 0} | {budget.device: budget.mib for budget in budgets}
        gpus = sorted((b for b in budgets if b.gpu), key=lambda b: (-b.mib, b.device))
        gpus = [replace(budget, mib=min(budget.mib, budget.reach or budget.mib)) for budget in gpus]
        self._gpus = gpus[:1] + [budget for budget in gpus[1:] if _can_combine(budget, gpus[0])]

    def fits(self, launch: Launch) -> bool:
        return all(mib <= self._budget[device] for device, mib in launch.memory.items())

    def place(self, launch: Launch) -> Launch:
        """Place the launch, and enlarge its micro-batch as far as that keeps it on the GPUs."""
        settings = launch.settings
        # On a processor, writing is faster without flash attention.
        on_gpu = bool(settings.gpu_layers or (self._gpus and settings.gpu_layers is None))
        flash = on_gpu if settings.flash_attention is None else settings.flash_attention
        usual = GPU_MICRO_BATCH if on_gpu else CPU_MICRO_BATCH
        launch = replace(launch, flash=flash or needs_flash(self._shape, settings))
        placed = self._place(replace(launch, micro_batch=min(settings.micro_batch or usual, usual)))
        work = self._cpu_work(placed)
        wanted = settings.micro_batch or (EXPERTS_MICRO_BATCH if work == CpuWork.EXPERTS else usual)
        while wanted > placed.micro_batch:
            larger = self._place(replace(launch, micro_batch=wanted))
            if self.fits(larger) and self._cpu_work(larger) == work:
                return larger
            wanted //= 2
        return placed

    def best(self, fits: list[Launch]) -> Launch:
        """Return the launch with the largest window that costs little speed and memory."""
        ample = next((each for each in fits if each.window <= AMPLE_WINDOW), fits[-1])
        enough = next((each for each in fits if each.window <= ADEQUATE_WINDOW), fits[-1])
        standard = ample if self._cpu_work(ample) < CpuWork.LAYERS else enough
        work = self._cpu_work(standard)
        for each in fits:
            too_long = work == CpuWork.LAYERS and each.window > AMPLE_WINDOW
            as_fast = self._cpu_work(each) <= work and each.micro_batch >= standard.micro_batch
            if as_fast and not too_long and self._is_modest(each):
                return each
        return enough

    def with_extras(self, launch: Launch) -> Launch:
        """Add more slots where they cost no speed, more checkpoints, and a prompt cache."""
        if launch.settings.slots is None and self._cpu_work(launch) == CpuWork.NOTHING:
            for slots in range(MAX_SLOTS, 1, -1):
                more = self.place(replace(launch, slots=slots))
                on_gpu = self._cpu_work(more) == CpuWork.NOTHING
                same = on_gpu and len(more.gpus) == len(launch.gpus)
                if same and self.fits(more) and self._cache(more) <= self._spare(more) // 2:
                    launch = more
                    break
        room = (self._budget[HOST] - launch.memory[HOST]) * MIB // 2
        checkpoints = estimate.checkpoints(self._shape, launch, room)
        launch = self._sized(replace(launch, checkpoints=checkpoints))
        if launch.adapters:  # the server's prompt cache would mix up their prompts
            return launch
        useful = 2 * estimate.prompt(self._shape, launch, launch.window) // MIB + 1
        spare = (self._budget[HOST] - launch.memory[HOST]) // 4
        return self._sized(replace(launch, cache_mib=min(useful, spare, MAX_CACHE_MIB)))

    def does_not_fit(self, launch: Launch) -> DoesNotFitError:
        short = " and ".join(
            f"{size(mib * MIB)} {'of main memory' if device == HOST else f'on {device}'}, "
            f"where {size(max(self._budget[device], 0) * MIB)} can be had"
            for device, mib in launch.memory.items()
            if mib > self._budget[device]
        )
        cures = ["a smaller model or quant"]
        cures += ["a smaller --context-window"] if launch.window_requested else []
        for key in ("slots", "gpu_layers"):
            cures += [f"fewer {key} under [engine]"] if getattr(launch.settings, key) else []
        return DoesNotFitError(
            f"{launch.name} does not fit: with a window of {launch.window:,} tokens it needs "
            f"{short}. Use {', or '.join(cures)}."
        )

    def _place(self, launch: Launch) -> Launch:
        """Return the fastest placement that fits, on the fewest GPUs, or else the nearest."""
        layers, settings = self._shape.layers, launch.settings
        wanted = len(layers) if settings.gpu_layers is None else settings.gpu_layers
        wanted = min(wanted, len(layers))
        if not self._gpus or not wanted:
            return self._sized(launch)
        launch = replace(launch, gpus=tuple(self._gpus))
        moved = [number + 1 for number, layer in enumerate(layers) if layer.experts]
        moved = moved[-1:] if settings.cpu_moe and moved else [0, *moved]
        tries = [(moved[0], count) for count in range(1, len(self._gpus))]
        for experts, count in (*tries, *((each, len(self._gpus)) for each in moved)):
            launch = replace(launch, cpu_experts=experts)
            counts = self._spread(launch, self._gpus[:count], wanted)
            if sum(counts) == wanted:
                break
        if settings.gpu_layers is not None:
            counts[0] += wanted - sum(counts)
        # The first GPU was filled first, and layers are given out from the last backwards.
        used = [(gpu, n) for gpu, n in zip(self._gpus, counts, strict=False) if n][::-1]
        gpus, held = tuple(gpu for gpu, _ in used), tuple(n for _, n in used)
        if not gpus:  # it is planned as for a machine without any
            on_host = _Fitter(self._shape, [MemoryBudget(HOST, self._budget[HOST])], self._excess)
            return on_host.place(replace(launch, gpus=(), layers=(), cpu_experts=0))
        return self._sized(replace(launch, gpus=gpus, layers=held))

    def _spread(self, launch: Launch, gpus: Sequence[MemoryBudget], wanted: int) -> list[int]:
        """Return how many of the last layers each GPU takes, filling them in order."""
        left = list(enumerate(self._shape.layers))[-wanted:]
        counts, overhead = [], estimate.gpu_overhead(self._shape, launch)
        for gpu in gpus:
            free, before = (gpu.mib - self._excess.get(gpu.device, 0)) * MIB - overhead, len(left)
            while left:
                number, layer = left[-1]
                free -= layer.weights + estimate.cache(layer, launch)
                free -= layer.experts if number >= launch.cpu_experts else 0
                if free < 0:
                    break
                left.pop()
            counts.append(before - len(left))
        return counts

    def _sized(self, launch: Launch) -> Launch:
        # Weights that llama.cpp repacks or copies would be resident twice. Metal uses them as they
        # are, but takes in the whole file, with what should stay off the GPU.
        on_apple = any(gpu.gpu == "apple" for gpu in launch.gpus)
        launch = replace(launch, mapped=on_apple and self._cpu_work(launch) == CpuWork.NOTHING)
        need = estimate.estimate(self._shape, launch).items()
        return replace(launch, memory={at: mib + self._excess.get(at, 0) for at, mib in need})

    def _cpu_work(self, launch: Launch) -> CpuWork:
        return cpu_work(self._shape, launch)

    def _cache(self, launch: Launch) -> int:
        return sum(estimate.cache(layer, launch) for layer in self._shape.layers)

    def _spare(self, launch: Launch) -> int:
        """Return the bytes left beside the weights, on the devices that hold them."""
        devices = {gpu.device for gpu in launch.gpus}
        devices |= {HOST} if self._cpu_work(launch) > CpuWork.NOTHING else set()
        return sum(self._budget[device] for device in devices) * MIB - self._shape.weights

    def _is_modest(self, launch: Launch) -> bool:
        """Return whether the cache is small enough. Only a large model may fill a device."""
        if launch.window <= ADEQUATE_WINDOW:
            return True
        if self._cpu_work(launch) == CpuWork.EXPERTS:  # the cache pushes experts off the GPU
            return self._cache(launch) <= sum(gpu.mib for gpu in launch.gpus) * MIB // 3
        return self._cache(launch) <= max(self._spare(launch), self._shape.weights) // 2
