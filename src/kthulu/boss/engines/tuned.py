"""The settings that `kthulu engine tune` found fastest for a model, an engine and a machine."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss.engines.installed import SOURCE_RELEASE
from kthulu.boss.library import stamps
from kthulu.config.home import home, write_private
from kthulu.config.settings import EngineSettings

TUNABLE = ("speculation", "threads", "micro_batch", "flash_attention")
_DEFAULTS = EngineSettings()


class _Stored(Struct):
    settings: EngineSettings
    format: int = 1


def unset(settings: EngineSettings) -> list[str]:
    """Return the tunable settings that the user leaves to Kthulu."""
    return [key for key in TUNABLE if getattr(settings, key) == getattr(_DEFAULTS, key)]


def apply(settings: EngineSettings, model: Path) -> EngineSettings:
    """Fill in what the user has left unset. `settings.program` must have been located."""
    with suppress(OSError, msgspec.DecodeError):
        best = msgspec.json.decode(_file(settings, model).read_bytes(), type=_Stored).settings
        return replace(settings, **{key: getattr(best, key) for key in unset(settings)})
    return settings


def save(settings: EngineSettings, model: Path, changes: dict[str, object]) -> Path:
    """Keep these changes in place of any earlier ones, and return their file."""
    file = _file(settings, model)
    if changes:
        write_private(file, msgspec.json.encode({"settings": changes, "format": 1}))
    else:
        file.unlink(missing_ok=True)
    return file


def _file(settings: EngineSettings, model: Path) -> Path:
    """Name the file by all that the timings depended on. Machines may share a KTHULU_HOME."""
    files = stamps.stamp([settings.program, str(model)]), SOURCE_RELEASE
    placement = settings.gpu_layers, settings.cpu_moe, settings.cache_type
    machine = os.uname().machine, os.cpu_count(), os.sysconf("SC_PHYS_PAGES") >> 18
    return home() / "engines" / "tuned" / f"{stamps.digest(files, placement, machine)}.json"
