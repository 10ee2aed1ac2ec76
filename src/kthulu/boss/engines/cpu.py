"""The processor's instruction sets, as far as they decide llama.cpp's speed or whether it runs."""

import re
from contextlib import suppress
from pathlib import Path

CPUINFO = Path("/proc/cpuinfo")
FAST = {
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


def flags() -> frozenset[str]:
    """Return the instruction sets of this processor, which only Linux lists."""
    with suppress(OSError), CPUINFO.open(errors="replace") as lines:
        for line in lines:
            name, _, words = line.partition(":")
            if name.strip() in ("flags", "Features"):
                return frozenset(filter(_INSTRUCTIONS.fullmatch, words.split())) - {"smep"}
    return frozenset()


def unused(system_info: str) -> list[str]:
    """Return the fast instruction sets of this processor that `system_info` lacks."""
    here = flags()
    return [
        name
        for flag, (name, used) in FAST.items()
        if flag in here and not re.search(rf"\b({used}) = 1", system_info)
    ]
