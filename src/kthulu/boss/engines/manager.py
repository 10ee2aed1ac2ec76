"""Plans and creates a boss's engines, which share a disk cache and past measurements."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from kthulu.boss.engines import files, locate, process
from kthulu.boss.engines.disk_cache import DiskCache
from kthulu.boss.engines.engine import Engine, launch_stamp
from kthulu.boss.engines.estimate import estimate
from kthulu.boss.engines.fit import fit
from kthulu.boss.engines.launch import MIB, Launch, LaunchOptions, MemoryBudget
from kthulu.boss.engines.shape import Shape, shape_of
from kthulu.boss.library import stamps
from kthulu.boss.library.names import parts_of
from kthulu.config.home import home, write_private
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import DoesNotFitError, KthuluError

PROJECTOR_SPACE = 512 * MIB
_MAX_MEASUREMENTS = 200


class _Measured(Struct):
    excess: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each launch stamp, this has the MiB by which each device's estimate fell short."""
    format: int = 1


class EngineManager:
    def __init__(self, settings: EngineSettings) -> None:
        self.folder = home() / "engines"
        self.disk = DiskCache(self.folder / "saved", settings.saved_cache_mib * MIB)
        self._measured = _Measured()
        with suppress(OSError, msgspec.DecodeError):
            data = (self.folder / "measured.json").read_bytes()
            self._measured = msgspec.json.decode(data, type=_Measured)

    async def sweep(self) -> int:
        """Kill the engines that an earlier boss left, and return their number."""
        ended = await process.sweep(self.folder / "running")
        self.disk.remove_leftovers()
        return ended

    async def plan(
        self, name: str, path: Path, budgets: Sequence[MemoryBudget], options: LaunchOptions
    ) -> Launch:
        """Return the best launch, or raise UsageError if the model is unusable or too large."""
        return await asyncio.to_thread(self._plan, name, path, budgets, options)

    def engine(self, launch: Launch) -> Engine:
        shape = _shape(launch)

        def loaded(engine: Engine) -> None:
            self._record_measurement(launch, shape, engine.measured())

        return Engine(launch, shape, self.disk, loaded)

    def _plan(
        self, name: str, path: Path, budgets: Sequence[MemoryBudget], options: LaunchOptions
    ) -> Launch:
        path = parts_of(path.absolute())[0]
        start = Launch(
            name,
            str(path),
            options.window or 0,
            window_requested=options.window is not None,
            adapters=tuple(sorted({str(Path(each).absolute()) for each in options.adapters})),
            program=locate.find(options.settings),
            settings=options.settings,
        )
        for adapter in start.adapters:
            files.check_adapter(Path(adapter), path)
        if options.settings.projector and (found := files.projector_for(path, _shape(start).width)):
            with suppress(DoesNotFitError):
                return self._fitted(replace(start, projector=str(found)), budgets)
        return self._fitted(start, budgets)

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
                write_private(self.folder / "measured.json", msgspec.json.encode(self._measured))


def _shape(launch: Launch) -> Shape:
    extras = PROJECTOR_SPACE if launch.projector else 0
    for path in filter(None, (launch.projector, *launch.adapters)):
        with suppress(OSError):
            extras += Path(path).stat().st_size
    return replace(_read(launch.path, stamps.stamp([launch.path])), extras=extras)


@lru_cache(maxsize=32)
def _read(path: str, _stamp: str) -> Shape:
    return shape_of(Path(path))
