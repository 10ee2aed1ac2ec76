"""Plans and creates a boss's engines, which share a disk cache and past measurements."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from kthulu.boss.engines import disk_cache, locate
from kthulu.boss.engines.disk_cache import DiskCache
from kthulu.boss.engines.engine import Engine, engine_mark, launch_stamp
from kthulu.boss.engines.estimate import estimate
from kthulu.boss.engines.fit import fit
from kthulu.boss.engines.header import facts
from kthulu.boss.engines.launch import MIB, Launch, MemoryBudget, ModelSpec
from kthulu.boss.engines.shape import Shape, shape_of
from kthulu.boss.hardware import machine
from kthulu.boss.library.names import parts_of, quant_of
from kthulu.config.home import home, write_private
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import DoesNotFitError, KthuluError, UsageError
from kthulu.runtime import processes

PROJECTOR_SPACE = 512 * MIB
_MAX_MEASUREMENTS = 200


class _Measured(Struct):
    excess: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each launch stamp, this has the MiB by which each device's estimate fell short."""
    format: int = 1


class EngineManager:
    def __init__(self, settings: EngineSettings) -> None:
        self._file = home() / "engines" / "measured.json"
        self.disk = DiskCache(disk_cache.folder(), settings.saved_cache_mib * MIB)
        self._measured = _Measured()
        with suppress(OSError, msgspec.DecodeError):
            self._measured = msgspec.json.decode(self._file.read_bytes(), type=_Measured)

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
        if spec.settings.projector and (found := projector_for(path, shape_of(path).width)):
            with suppress(DoesNotFitError):
                return self._fitted(replace(start, projector=str(found)), budgets)
        return self._fitted(start, budgets)

    def engine(self, launch: Launch) -> Engine:
        shape = _shape(launch)
        return Engine(launch, shape, self.disk, partial(self._record_measurement, launch, shape))

    def _fitted(self, start: Launch, budgets: Sequence[MemoryBudget]) -> Launch:
        start = replace(start, stamp=launch_stamp(start))
        return fit(_shape(start), start, budgets, self._measured.excess.get(start.stamp, {}))

    def _record_measurement(self, launch: Launch, shape: Shape, measured: dict[str, int]) -> None:
        """Record only a shortfall, since buffers that are still unused do not show."""
        expected = estimate(shape, replace(launch, cache_mib=0))
        over = {at: mib - expected[at] for at, mib in measured.items() if mib > expected[at]}
        known = self._measured.excess
        if known.pop(launch.stamp, None) or over:
            known = dict(list(known.items())[-_MAX_MEASUREMENTS:]) | {launch.stamp: over}
            self._measured = _Measured(known)
            with suppress(OSError, KthuluError):
                write_private(self._file, msgspec.json.encode(self._measured))


def _shape(launch: Launch) -> Shape:
    extras = PROJECTOR_SPACE if launch.projector else 0
    for path in filter(None, (launch.projector, *launch.adapters)):
        with suppress(OSError):
            extras += Path(path).stat().st_size
    return replace(shape_of(Path(launch.path)), extras=extras)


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
    alone = {_family(file) for file in files if file not in projectors} == {_family(model)}
    for file in sorted(projectors, key=lambda file: quant_of(file.name) != "F16"):
        with suppress(UsageError):
            named = alone or _family(model) in _family(file)
            if named and facts(file).get("vision.projection_dim") == width:
                return file
    return None


def _family(file: Path) -> str:
    name = parts_of(file)[0].name.upper().replace(quant_of(file.name), "")
    return re.sub(r"-\d{5}-OF-\d{5}|\.GGUF$|[\W_]", "", name)
