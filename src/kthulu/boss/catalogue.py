"""The models that Kthulu offers by itself, the most capable first."""

from msgspec import Struct

from kthulu.boss.hardware import GIB, Machine

WINDOW_ALLOWANCE = 2 * GIB
SPLIT_SHARE = 0.07
"""A model that spills from a GPU needs this share of its weights again as working space."""
CORES_PER_BILLION = 0.8
"""Without a GPU, fewer cores than this for each billion active parameters is too slow to use."""


class CatalogueEntry(Struct, frozen=True):
    name: str
    download_gib: float
    weights_gib: float
    active_billions: float
    about: str

    def fits(self, machine: Machine) -> bool:
        needed = self.weights_gib * GIB + WINDOW_ALLOWANCE
        on_gpu = any(not gpu.memory for gpu in machine.gpus) or needed <= machine.gpu_memory
        if machine.gpus and not on_gpu:
            needed += self.weights_gib * GIB * SPLIT_SHARE
        # With a GPU for the rest, the few active experts of a mixture are quick on any processor.
        offloaded = bool(machine.gpus) and self.active_billions < 4
        quick = on_gpu or offloaded or machine.cores >= self.active_billions * CORES_PER_BILLION
        return needed <= machine.usable_memory and quick


LAST_RESORT = CatalogueEntry(
    "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0",
    3.2,
    1.0,
    1.7,
    "very limited: small, plainly stated changes to one file, and often wrong",
)
SMOLLM3 = CatalogueEntry(
    "HuggingFaceTB/SmolLM3-3B:Q4_0", 5.7, 1.7, 3.1, "calls tools; small changes, and only by name"
)
"""SmolLM3 is never picked automatically: it solves no more than LAST_RESORT in guided mode."""
_AUTOMATIC = (
    CatalogueEntry("unsloth/Qwen3-Coder-Next-GGUF:Q4_K_M", 45, 45, 3, "made for coding agents"),
    CatalogueEntry(
        "unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_XL", 21, 21, 3, "a strong coder that reasons"
    ),
    CatalogueEntry(
        "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M", 17, 17, 3.3, "a quick coder"
    ),
    CatalogueEntry(
        "ggml-org/gpt-oss-20b-GGUF:MXFP4", 11, 11, 3.6, "reasons, and is good with tools"
    ),
    CatalogueEntry("unsloth/Qwen3.5-9B-GGUF:Q4_K_M", 5.3, 5.3, 9, "for an 8 GiB GPU"),
    CatalogueEntry("unsloth/Qwen3.5-4B-GGUF:Q4_K_M", 2.6, 2.6, 4, "for small tasks"),
)
ENTRIES = (*_AUTOMATIC, SMOLLM3, LAST_RESORT)


def fitting(machine: Machine) -> list[CatalogueEntry]:
    """Return the entries that suit the machine, best first, or else the smallest with tools."""
    entries = [entry for entry in _AUTOMATIC if entry.fits(machine)]
    if not entries and _AUTOMATIC[-1].weights_gib * GIB + WINDOW_ALLOWANCE <= machine.usable_memory:
        entries = [_AUTOMATIC[-1]]
    return [*entries, LAST_RESORT]


def entry_for(name: str) -> CatalogueEntry | None:
    return next((entry for entry in ENTRIES if entry.name.lower() == name.lower()), None)
