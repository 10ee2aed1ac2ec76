"""The engine that `kthulu engine install` put in KTHULU_HOME. Read at start-up, so it is light.

`current` is a link to a folder that holds the program and its record, so one rename switches both.
The program's path stays the same, and a running boss notices that the file behind it is new.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.boss.hardware import cpu_flags
from kthulu.config.home import home

RELEASE = 11445
"""This is the pinned build number of llama.cpp's own releases."""
SOURCE_RELEASE = 11549
"""This is the build number of the source in the pinned xllamacpp, which Kthulu compiles."""
PROGRAM, RECORD = "llama-server", "engine.json"
BACKENDS = {"cuda": "CUDA", "rocm": "ROCm", "vulkan": "Vulkan", "metal": "Metal", "cpu": "the CPU"}


class Record(Struct, frozen=True):
    """A build of llama.cpp, and what a machine needs to run it."""

    backend: str
    release: int
    compiled: bool
    system: str
    glibc: tuple[int, ...] = ()
    cpu_flags: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()
    """It runs only on the cards with these names, if there are any."""
    format: int = 1

    def __str__(self) -> str:
        how = "compiled" if self.compiled else "prebuilt"
        return f"llama.cpp b{self.release} for {BACKENDS.get(self.backend, self.backend)}, {how}"

    @property
    def is_outdated(self) -> bool:
        return self.release < (SOURCE_RELEASE if self.compiled else RELEASE)

    def mismatch(self) -> str:
        """Return why the build cannot run here, as after copying KTHULU_HOME, or ""."""
        if self.system != system():
            return f"is for {self.system}, not {system()}"
        if self.glibc > glibc():
            return f"needs glibc {'.'.join(map(str, self.glibc))} or later"
        if lacking := self.cpu_flags and sorted(set(self.cpu_flags) - cpu_flags()):
            return f"was compiled for another processor, one with {lacking[0]}"
        return ""


def folder() -> Path:
    return home() / "llama.cpp"


def path() -> Path:
    return folder() / "current" / PROGRAM


def record() -> Record | None:
    with suppress(OSError, msgspec.DecodeError):
        if os.access(path(), os.X_OK):
            return msgspec.json.decode(path().with_name(RECORD).read_bytes(), type=Record)
    return None


def program() -> str | None:
    """Return the installed engine's path, if this machine can run it."""
    found = record()
    return str(path()) if found and not found.mismatch() else None


def system() -> str:
    return f"{os.uname().sysname} {os.uname().machine}"


def glibc() -> tuple[int, ...]:
    """Return glibc's version, which is empty on a system with another C library."""
    with suppress(ValueError, OSError):
        version = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
        return tuple(map(int, version.split(".")[:2]))
    return ()
