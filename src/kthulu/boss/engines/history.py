"""What earlier loads showed of each model's memory, which corrects the next plan."""

import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from kthulu.boss.engines.estimate import estimate
from kthulu.boss.engines.launch import HOST, Launch
from kthulu.boss.engines.shape import Shape
from kthulu.boss.hardware import Memory
from kthulu.config.home import home, write_private
from kthulu.protocol.errors import KthuluError

LIMIT_SECONDS = 7 * 86_400
"""A limit lapses after this long, since its cause may have been another program."""
MAX_STEP_MIB = 2048
_MAX_MEASUREMENTS = 200


class _Stored(Struct):
    excess: dict[str, Memory] = field(default_factory=dict)
    """For each launch stamp, this has the MiB by which each device's estimate fell short."""
    limits: dict[str, tuple[float, Memory]] = field(default_factory=dict)
    """For each model file that ran out of memory, this has the time and the MiB to stay in."""
    format: int = 1


class History:
    def __init__(self) -> None:
        self.file = home() / "engines" / "measured.json"

    def excess(self, stamp: str) -> Memory:
        return self._read().excess.get(stamp, {})

    def limits(self, path: str) -> Memory:
        return self._read().limits.get(path, (0, {}))[1]

    def record_use(self, launch: Launch, shape: Shape, measured: Memory) -> None:
        """Record only a shortfall, since buffers that are still unused do not show."""
        expected, stored = estimate(shape, replace(launch, cache_mib=0)), self._read()
        over = {at: mib - expected[at] for at, mib in measured.items() if mib > expected[at]}
        if stored.excess.pop(launch.stamp, None) or over:
            earlier = list(stored.excess.items())[-_MAX_MEASUREMENTS:]
            self._write(replace(stored, excess=dict(earlier) | {launch.stamp: over}))

    def record_shortage(self, launch: Launch, devices: Sequence[str]) -> None:
        """Allow the model less of these devices than the launch that ran out of memory."""
        stored, limits = self._read(), self.limits(launch.path)
        for device in devices:
            taken = launch.memory.get(device, 0) - (launch.cache_mib if device == HOST else 0)
            limits[device] = taken - min(taken // 8, MAX_STEP_MIB)
        stored.limits[launch.path] = time.time(), limits
        self._write(stored)

    def forget_limits(self, path: str) -> None:
        stored = self._read()
        stored.limits.pop(path, None)
        self._write(stored)

    def _read(self) -> _Stored:
        try:
            stored = msgspec.json.decode(self.file.read_bytes(), type=_Stored)
        except (OSError, msgspec.DecodeError):
            return _Stored()
        oldest = time.time() - LIMIT_SECONDS
        return replace(stored, limits={k: v for k, v in stored.limits.items() if v[0] > oldest})

    def _write(self, stored: _Stored) -> None:
        with suppress(OSError, KthuluError):
            write_private(self.file, msgspec.json.encode(stored))
