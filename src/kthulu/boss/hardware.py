"""What this machine has to run a model on."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

GIB = 1 << 30
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
DRM = Path("/sys/class/drm")
CPUINFO = Path("/proc/cpuinfo")
FAST_INSTRUCTIONS = {
    "avx2": ("AVX2", "AVX2"),
    "avx_vnni": ("AVX-VNNI", "AVX_VNNI|AVX512_VNNI"),
    "avx512bw": ("AVX-512", "AVX512"),
    "avx512_vnni": ("AVX-512 VNNI", "AVX512_VNNI"),
    "amx_int8": ("AMX", "AMX_INT8"),
    "asimddp": ("dotprod", "DOTPROD"),
    "i8mm": ("i8mm", "MATMUL_INT8"),
}
"""Each Linux flag maps to its usual name, and to llama.cpp's names for it."""
_INSTRUCTIONS = re.compile(
    r"(s?sse|avx|amx|bmi|fma|apx|asimd|sve|sme|i8mm|bf16|fphp|atomics|[iu]?lrcpc|sha).*"
    r"|f16c|movbe|popcnt|abm|adx|gfni|vaes|vpclmulqdq"
)
"""A compiler may use these flags. The others change with the kernel and the hypervisor."""
MIG = "MIG-"
"""The address of an instance of a partitioned NVIDIA card begins with this."""
Maker = Literal["nvidia", "amd", "apple"]
Memory = dict[str, int]
"""This maps each device to a size in MiB."""


class Gpu(Struct, frozen=True):
    maker: Maker
    name: str
    memory: int
    """This is 0 for a GPU that shares main memory."""
    address: str = ""
    """The driver names a GPU by NVIDIA's UUID, or by AMD's index."""
    reach: int = 0
    """The engine says that the GPU may use this many MiB of main memory; 0 means all."""


class Machine(Struct, frozen=True):
    memory: int
    cores: int
    gpus: tuple[Gpu, ...] = ()


def machine() -> Machine:
    import psutil

    cores = psutil.cpu_count(logical=False) or 1
    if sys.platform == "linux":
        cores = min(cores, len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):
        quota, period = map(int, (CGROUPS / "cpu.max").read_text().split())
        cores = min(cores, max(quota // period, 1))
    return Machine(main_memory()[0], cores, (*_nvidia(), *_amd(), *_apple()))


def cpu_flags() -> frozenset[str]:
    """Return the instruction sets of this processor, which only Linux lists."""
    with suppress(OSError), CPUINFO.open(errors="replace") as lines:
        for line in lines:
            name, _, words = line.partition(":")
            if name.strip() in ("flags", "Features"):
                return frozenset(filter(_INSTRUCTIONS.fullmatch, words.split())) - {"smep"}
    return frozenset()


def main_memory() -> tuple[int, int]:
    """Return the total and the available bytes, within this process's cgroup limits."""
    import psutil

    whole = psutil.virtual_memory()
    memory, available = whole.total, whole.available
    if platform.system() == "Darwin":
        # psutil counts only free and inactive pages. Active ones are files, which macOS drops on
        # demand, or programs' data, which it compresses; it is taken to free half of them.
        available += whole.active // 2
    for folder, limit_file, use_file, prefix in _memory_groups():
        with suppress(OSError, ValueError, KeyError):
            if (limit := int((folder / limit_file).read_text())) < whole.total:
                memory = min(memory, limit)
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = sum(int(stat[f"{prefix}{kind}_file"]) for kind in ("active", "inactive"))
                available = min(available, limit - int((folder / use_file).read_text()) + cache)
    return memory, max(min(available, memory), 0)


def gpu_use(gpu: Gpu) -> int | None:
    """Return the bytes in use on a GPU, if its driver says."""
    if gpu.maker == "amd":
        with suppress(OSError, ValueError, IndexError):
            return int((_amd_cards()[int(gpu.address)] / "mem_info_vram_used").read_text())
        return None
    import pynvml

    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(gpu.address))
        return int(memory.total - memory.free)
    return None


def gpu_processes(maker: str, address: str) -> dict[int, int]:
    """Return each process's bytes on an NVIDIA GPU. WSL and containers may hide them."""
    if maker == "nvidia":
        import pynvml

        with suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByUUID(address)
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            return {each.pid: each.usedGpuMemory or 0 for each in users}
    return {}


def visibility_variables(given: Iterable[tuple[str, str]], makers: Iterable[str]) -> dict[str, str]:
    """Return variables that hide these makers' GPUs, except the (maker, address) pairs given."""
    names, given = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "HIP_VISIBLE_DEVICES"}, list(given)
    # Not an empty list, which HIP takes for no limit.
    return {names[m]: ",".join(at for maker, at in given if maker == m) or "-1" for m in makers}


def _memory_groups() -> Iterator[tuple[Path, str, str, str]]:
    """Yield each cgroup from this process's own up to the root, in either version."""
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield CGROUPS / group, "memory.max", "memory.current", ""
            elif "memory" in controllers.split(","):
                folder = CGROUPS / "memory" / group
                yield folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"


def _nvidia() -> list[Gpu]:
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    found: list[tuple[int | None, Gpu]] = []
    for index in range(count):
        with suppress(pynvml.NVMLError):  # one that has failed, or is not ours to use
            parts = map(_nvidia_gpu, _mig_instances(pynvml.nvmlDeviceGetHandleByIndex(index)))
            found += [(None if n else index, gpu) for n, gpu in enumerate(parts)]
    names = [(index, gpu.address) for index, gpu in found]
    return [found[n][1] for n in _visible(names, os.environ.get("CUDA_VISIBLE_DEVICES"))]


def _mig_instances(card: Any) -> list[Any]:
    """Return the card itself, or the instances that MIG has divided it into."""
    import pynvml

    divided, parts = False, []
    with suppress(pynvml.NVMLError):  # most cards know nothing of MIG
        divided = pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    if not divided:
        return [card]
    for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(pynvml.NVMLError):  # a place that is empty, or another container's
            parts.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, number))
    return parts


def _nvidia_gpu(handle: Any) -> Gpu:
    import pynvml

    name, memory = "an NVIDIA GPU", 0
    with suppress(pynvml.NVMLError, UnicodeError):  # some drivers under WSL garble it
        name = pynvml.nvmlDeviceGetName(handle)
    with suppress(pynvml.NVMLError_NotSupported):  # it shares main memory
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    return Gpu("nvidia", name, memory, pynvml.nvmlDeviceGetUUID(handle))


def _visible(names: Sequence[tuple[int | None, str]], listed: str | None) -> list[int]:
    """Return the GPUs that a variable lists by index or UUID prefix, up to its first mistake."""
    if listed is None:
        return list(range(len(names)))
    chosen: list[int] = []
    for word in map(str.strip, listed.split(",")):
        is_uuid = word.startswith(("GPU-", MIG))
        meant = [
            n
            for n, (index, uuid) in enumerate(names)
            if (uuid.startswith(word) if is_uuid else word.isdecimal() and int(word) == index)
        ]
        if len(meant) != 1 or meant[0] in chosen:
            break
        chosen += meant
    return chosen


def _amd_cards() -> list[Path]:
    """Return the cards as HIP numbers them, which is after ROCR_VISIBLE_DEVICES has chosen."""
    cards = sorted({path.parent.resolve() for path in DRM.glob("card*/device/mem_info_vram_total")})
    names = [(index, _amd_uuid(card)) for index, card in enumerate(cards)]
    return [cards[n] for n in _visible(names, os.environ.get("ROCR_VISIBLE_DEVICES"))]


def _amd_uuid(card: Path) -> str:
    with suppress(OSError):
        return f"GPU-{(card / 'unique_id').read_text().strip()}"
    return ""


def _amd() -> list[Gpu]:
    cards, found = _amd_cards(), []
    names = [(index, _amd_uuid(card)) for index, card in enumerate(cards)]
    listed = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    for index in _visible(names, listed):
        with suppress(OSError, ValueError):
            size = int((cards[index] / "mem_info_vram_total").read_text())
            found.append(Gpu("amd", "an AMD GPU", size, str(index)))
    return [gpu for gpu in found if gpu.memory > 2 * GIB]


def _apple() -> list[Gpu]:
    is_apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    return [Gpu("apple", "the Apple GPU", 0)] if is_apple else []
