"""What a boss's engines share: their folder, the saved caches, and what earlier loads took."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from kthulu.boss.engines import files, locate, process
from kthulu.boss.engines.engine import Engine, stamp_of
from kthulu.boss.engines.estimate import estimate
from kthulu.boss.engines.fit import fit
from kthulu.boss.engines.launch import MIB, Launch, Room, Wishes
from kthulu.boss.engines.saved import Saved
from kthulu.boss.engines.shape import Shape, shape_of
from kthulu.boss.library.names import parts_of
from kthulu.config.home import home, write_private
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import DoesNotFitError, KthuluError

PROJECTOR_SPACE = 512 * MIB
_MOST_MEASURED = 200


class _Measured(Struct):
    excess: dict[str, dict[str, int]] = field(default_factory=dict)
    """For a program and a model: the MiB by which each device's estimate fell short."""
    format: int = 1


class Yard:
    def __init__(self, settings: EngineSettings) -> None:
        self.folder = home() / "engines"
        self.saved = Saved(self.folder / "saved", settings.saved_cache_mib * MIB)
        self._measured = _Measured()
        with suppress(OSError, msgspec.DecodeError):
            data = (self.folder / "measured.json").read_bytes()
            self._measured = msgspec.json.decode(data, type=_Measured)

    async def sweep(self) -> int:
        """Ends the engines that an earlier boss left, and counts them. Call it first."""
        ended = await process.sweep(self.folder / "running")
        self.saved.tidy()
        return ended

    async def plan(self, name: str, path: Path, rooms: Sequence[Room], wishes: Wishes) -> Launch:
        """Raises DoesNotFitError, or UsageError for a file or a program that cannot be used."""
        return await asyncio.to_thread(self._plan, name, path, rooms, wishes)

    def engine(self, launch: Launch) -> Engine:
        shape = _shape(launch)

        def loaded(engine: Engine) -> None:
            self._remember(launch, shape, engine.measured())

        return Engine(launch, shape, self.saved, loaded)

    def _plan(self, name: str, path: Path, rooms: Sequence[Room], wishes: Wishes) -> Launch:
        path = parts_of(path.absolute())[0]
        start = Launch(
            name,
            str(path),
            wishes.window or 0,
            wished=wishes.window is not None,
            adapters=tuple(sorted({str(Path(each).absolute()) for each in wishes.adapters})),
            program=locate.find(wishes.settings),
            settings=wishes.settings,
        )
        for adapter in start.adapters:
            files.check_adapter(Path(adapter), path)
        if wishes.settings.projector and (found := files.projector_for(path, _shape(start).width)):
            with suppress(DoesNotFitError):
                return self._fitted(replace(start, projector=str(found)), rooms)
        return self._fitted(start, rooms)

    def _fitted(self, start: Launch, rooms: Sequence[Room]) -> Launch:
        start = replace(start, stamp=stamp_of(start))
        return fit(_shape(start), start, rooms, self._measured.excess.get(start.stamp, {}))

    def _remember(self, launch: Launch, shape: Shape, measured: dict[str, int]) -> None:
        """Only a shortfall: buffers that are not used yet do not show in a measurement."""
        expected = estimate(shape, replace(launch, cache_mib=0))
        over = {at: mib - expected[at] for at, mib in measured.items() if mib > expected[at]}
        known = self._measured.excess
        if known.pop(launch.stamp, None) or over:
            known = dict(list(known.items())[-_MOST_MEASURED:]) | {launch.stamp: over}
            self._measured = _Measured(known)
            with suppress(OSError, KthuluError):
                write_private(self.folder / "measured.json", msgspec.json.encode(self._measured))


def _shape(launch: Launch) -> Shape:
    extras = PROJECTOR_SPACE if launch.projector else 0
    for path in filter(None, (launch.projector, *launch.adapters)):
        with suppress(OSError):
            extras += Path(path).stat().st_size
    return replace(_read(launch.path, files.stamp([launch.path])), extras=extras)


@lru_cache(maxsize=32)
def _read(path: str, _stamp: str) -> Shape:
    return shape_of(Path(path))
