"""The builds of llama.cpp that Kthulu can get, and which suit a machine, the best first."""

import os
from contextlib import suppress

from msgspec import Struct

from kthulu.boss.engines import installed
from kthulu.boss.engines.installed import RELEASE, SOURCE_RELEASE, Record
from kthulu.boss.hardware import Machine, cpu_flags
from kthulu.runtime import programs

SOURCE_VERSION = f"2026.10.{SOURCE_RELEASE}"


class Archive(Struct, frozen=True):
    name: str
    size: int
    sha256: str


class Build(Struct, frozen=True):
    record: Record
    archives: tuple[Archive, ...]
    unmet_requirement: str = ""
    """This says what the machine lacks, with the cure. It is empty if the build can be tried."""


SOURCE = Archive(
    f"xllamacpp-{SOURCE_VERSION}.tar.gz",
    37_722_765,
    "c17ee1163006f70726abb9f72137830818f3d8cb60bfc34cb232d08428eaa22b",
)


def _release(kind: str, size: int, sha256: str, prefix: str = "") -> Archive:
    return Archive(f"{prefix}llama-b{RELEASE}-bin-ubuntu-{kind}.tar.gz", size, sha256)


PREBUILT: dict[tuple[str, str], tuple[tuple[int, int], tuple[Archive, ...]]] = {
    ("Linux x86_64", "cpu"): ((2, 35), (
        _release("x64", 17_692_925,
                 "9895c1de3a7dd734ae4ed143041b7b6a7e5033a7d2c40f262bf50925cc14aa8b"),
    )),
    ("Linux aarch64", "cpu"): ((2, 39), (
        _release("arm64", 13_682_046,
                 "bc718fc37a363d8659ff0e040e1e0cf3f4db01b3bc14b734f331a533f32bebd1"),
    )),
    ("Linux x86_64", "vulkan"): ((2, 35), (
        _release("vulkan-x64", 31_637_791,
                 "dd98daa1df6ae680e69a0b5e27789b00d90715e712d007bd14c2c35d3841faf6"),
    )),
    ("Linux aarch64", "vulkan"): ((2, 39), (
        _release("vulkan-arm64", 24_844_937,
                 "195d4e301d9fb0e8a09702ac4ee753c774e1e84805791a6fd479e6686eb8d80e"),
    )),
    # Not CUDA 13, which leaves out cards before Turing and needs a much newer driver.
    ("Linux x86_64", "cuda"): ((2, 39), (
        _release("cuda-12.8-x64", 171_643_444,
                 "b8005fd35d216a46bb8b7e6a39f1c59fc64dc79d8c9990933274b926b84e42a3"),
        _release("cuda-12.8-x64", 594_377_578,
                 "3712a43f753259a74455f22b5ddae3e5d2fa26d7f2993537fc726cce58e4c585", "cudart-"),
    )),
    ("Linux aarch64", "cuda"): ((2, 39), (
        _release("cuda-13.4-arm64", 147_608_325,
                 "4f28b621deed48e7085794948a64b7cb13b7441f9f96487d8af494d872863aea"),
        _release("cuda-13.4-arm64", 552_521_396,
                 "561dd7d4c139f621527210689fcb91050902e894ac1c7069d1ce93ec8b588ace", "cudart-"),
    )),
}  # fmt: skip
"""Each system and backend has the glibc that it was built with, and its archives.

Each picks its processor code when it starts. `cudart` is NVIDIA's runtime, so a driver is enough.
"""
_FOR_MAKER = {"nvidia": ("cuda", "vulkan"), "amd": ("rocm", "vulkan"), "apple": ("metal",)}
_TOOLKITS = {
    "cuda": ("nvcc", "CUDA_PATH", "/usr/local/cuda", "Install the CUDA Toolkit."),
    "rocm": ("hipconfig", "ROCM_PATH", "/opt/rocm", "Install ROCm with its HIP SDK."),
    "vulkan": ("glslc", "VULKAN_SDK", "/usr", "Install the Vulkan SDK."),
}
"""Each backend has a program to look for, its folder's variable and default, and a cure."""


def candidates(machine: Machine, backend: str | None = None, *, compile: bool) -> list[Build]:
    """Return the builds to try. With a GPU there is no CPU build, which would hide a fault."""
    backends = _FOR_MAKER[machine.gpus[0].maker] if machine.gpus else ("cpu",)
    present = installed.record()
    if present and present.backend == "vulkan" and not machine.gpus and not present.mismatch():
        backends = ("vulkan",)  # it was asked for, for a GPU that Kthulu does not detect
    found = []
    for each in (backend,) if backend else backends:
        if not compile and (installed.system(), each) in PREBUILT:
            found.append(_prebuilt(each))
        found.append(_from_source(each, machine))
    return found


def toolkit(backend: str) -> str | None:
    name, variable, usual, _ = _TOOLKITS[backend]
    beside = os.path.join(os.environ.get(variable) or usual, "bin", name)
    return programs.program(name) or (beside if os.access(beside, os.X_OK) else None)


def _prebuilt(backend: str) -> Build:
    glibc, archives = PREBUILT[installed.system(), backend]
    record = Record(backend, RELEASE, False, installed.system(), glibc)
    unmet = record.mismatch() and f"It {record.mismatch()}."
    needed = 13 if record.system.endswith("aarch64") else 12
    if backend == "cuda" and _driver_cuda_version() < needed:
        unmet = f"It needs an NVIDIA driver for CUDA {needed} or later. Install one."
    return Build(record, archives, unmet)


def _from_source(backend: str, machine: Machine) -> Build:
    cards = sorted({gpu.name for gpu in machine.gpus}) if backend in ("cuda", "rocm") else ()
    needs = installed.system(), installed.glibc(), tuple(sorted(cpu_flags())), tuple(cards)
    return Build(Record(backend, SOURCE_RELEASE, True, *needs), (SOURCE,), _missing_tools(backend))


def _missing_tools(backend: str) -> str:
    on_mac = installed.system().startswith("Darwin")
    if backend == "metal" and not on_mac:
        return "Metal needs a Mac."
    if backend in _TOOLKITS and not toolkit(backend):
        return f"There is no {_TOOLKITS[backend][0]}. {_TOOLKITS[backend][3]}"
    tools = {
        "C++ compiler": os.environ.get("CXX")
        or any(map(programs.program, ("c++", "g++", "clang++"))),
        "cmake": programs.program("cmake"),
        "make": programs.program("ninja") or programs.program("make"),
    }
    if not (missing := [name for name, found in tools.items() if not found]):
        return ""
    how = "sudo apt install build-essential cmake"
    how = "xcode-select --install && brew install cmake" if on_mac else how
    return f"There is no {' and no '.join(missing)}. Install what is missing, as with `{how}`."


def _driver_cuda_version() -> int:
    """Return the driver's major CUDA version, or 0 without a driver."""
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return int(pynvml.nvmlSystemGetCudaDriverVersion()) // 1000
    return 0
