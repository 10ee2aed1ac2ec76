"""Plans and creates a boss's engines, which share a disk cache and past measurements."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kthulu.boss.engines import disk_cache, locate
from kthulu.boss.engines.disk_cache import DiskCache
from kthulu.boss.engines.engine import Engine, engine_mark, launch_stamp
from kthulu.boss.engines.fit import fit
from kthulu.boss.engines.header import facts
from kthulu.boss.engines.history import History
from kthulu.boss.engines.launch import AMPLE_WINDOW, MIB, Launch, MemoryBudget, ModelSpec
from kthulu.boss.engines.shape import Shape, shape_of
from kthulu.boss.hardware import machine
from kthulu.boss.library.names import family, parts_of, quant_of
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import DoesNotFitError, UsageError
from kthulu.runtime import processes

PROJECTOR_SPACE = 512 * MIB


class EngineManager:
    def __init__(self, settings: EngineSettings) -> None:
        self.disk = DiskCache(disk_cache.folder(), settings.saved_cache_mib * MIB)
        self.history = History()

    def sweep(self) -> None:
        """Kill the engines that an earlier boss left, and remove their unfinished files."""
        processes.end(engine_mark(), [], 0)
        self.disk.remove_leftovers()

    def plan(self, spec: ModelSpec, budgets: Sequence[MemoryBudget]) -> Launch:
        """Return the best launch, or raise UsageError if the model is unusable or too large."""
        path = parts_of(spec.path.absolute())[0]
        start = Launch(
            spec.name,
            str(path),
            spec.window or 0,
            window_requested=spec.window is not None,
            adapters=tuple(sorted({str(Path(each).absolute()) for each in spec.adapters})),
            threads=spec.settings.threads or machine().cores,
            program=locate.find(spec.settings),
            settings=spec.settings,
        )
        for adapter in start.adapters:
            check_adapter(Path(adapter), path)
        plain = self._fitted(start, budgets)
        if spec.settings.projector and (found := projector_for(path, shape_of(path).width)):
            for on_cpu in (False, True):
                with suppress(DoesNotFitError):
                    seeing = replace(start, projector=str(found), projector_on_cpu=on_cpu)
                    if _is_as_good(seeing := self._fitted(seeing, budgets), plain):
                        return seeing
        return plain

    def engine(self, launch: Launch) -> Engine:
        disk = self.disk if launch.settings.saved_cache_mib else DiskCache(self.disk.folder, 0)
        return Engine(launch, _shape(launch), disk, self.history)

    def _fitted(self, start: Launch, budgets: Sequence[MemoryBudget]) -> Launch:
        start, limits = replace(start, stamp=launch_stamp(start)), self.history.limits(start.path)
        budgets = [replace(b, mib=min(b.mib, limits.get(b.device, b.mib))) for b in budgets]
        return fit(_shape(start), start, budgets, self.history.excess(start.stamp))


def _is_as_good(launch: Launch, other: Launch) -> bool:
    """Return whether a launch has an ample window, or the other's, and is about as fast."""
    return (
        launch.window >= min(other.window, AMPLE_WINDOW)
        and sum(launch.layers) >= sum(other.layers)
        and bool(launch.cpu_experts) <= bool(other.cpu_experts)
        and launch.micro_batch >= other.micro_batch
    )


def _shape(launch: Launch) -> Shape:
    projector = PROJECTOR_SPACE + _size(launch.projector) if launch.projector else 0
    adapters = sum(map(_size, launch.adapters))
    return replace(shape_of(Path(launch.path)), adapters=adapters, projector=projector)


def _size(path: str) -> int:
    with suppress(OSError):
        return Path(path).stat().st_size
    return 0


def check_adapter(adapter: Path, model: Path) -> None:
    own = facts(adapter)
    if own.get("adapter.type") != "lora":
        raise UsageError(f"{adapter} is not a LoRA adapter. Name one in GGUF format.")
    made, used = own.get("general.architecture"), facts(model).get("general.architecture")
    if made != used:
        raise UsageError(f"{adapter} is for a {made} model, not a {used} one. Name another.")


def projector_for(model: Path, width: int) -> Path | None:
    """Return a vision projector in the model's folder that surely belongs to the model."""
    files = sorted(model.parent.glob("*.[gG][gG][uU][fF]"))
    projectors = [file for file in files if "mmproj" in file.name.lower()]
    alone = {family(file) for file in files if file not in projectors} == {family(model)}
    for file in sorted(projectors, key=lambda file: quant_of(file.name) != "F16"):
        with suppress(UsageError):
            named = alone or family(model) in family(file)
            if named and facts(file).get("vision.projection_dim") == width:
                return file
    return None
