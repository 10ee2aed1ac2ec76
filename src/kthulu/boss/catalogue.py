"""The models that Kthulu offers by itself, the most capable first."""

from msgspec import Struct


class Layout(Struct, frozen=True, kw_only=True):
    """What a model's file would say of its size, so that it can be planned before a download."""

    layers: int
    width: int
    heads: int
    values: int
    """A layer that attends caches this many numbers for each token."""
    active_width: int
    """The feed-forward networks that one token passes have this width together."""
    vocabulary: int
    max_window: int = 262_144
    expert_share: float = 0
    """This part of the file is experts."""
    tied: bool = False
    """The output layer is a copy of the embeddings, which the file does not hold."""
    hybrid: bool = False
    """Three layers in four are recurrent."""
    sliding_window: int = 0
    """Every other layer looks back only this far."""


class CatalogueEntry(Struct, frozen=True):
    name: str
    download_gib: float
    weights_gib: float
    active_billions: float
    about: str
    layout: Layout


AUTOMATIC = (
    CatalogueEntry(
        "unsloth/Qwen3-Coder-Next-GGUF:Q4_K_M", 45, 45, 3, "made for coding agents",
        Layout(layers=48, width=2048, heads=16, values=1024, active_width=5632,
               vocabulary=151_936, expert_share=0.96, hybrid=True),
    ),
    CatalogueEntry(
        "unsloth/Qwen3.6-35B-A3B-GGUF:UD-Q4_K_XL", 22, 21, 3, "a strong coder that reasons",
        Layout(layers=40, width=2048, heads=16, values=1024, active_width=4608,
               vocabulary=248_320, expert_share=0.88, hybrid=True),
    ),
    CatalogueEntry(
        "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M", 17, 17, 3.3, "a quick coder",
        Layout(layers=48, width=2048, heads=32, values=1024, active_width=6144,
               vocabulary=151_936, expert_share=0.94),
    ),
    CatalogueEntry(
        "ggml-org/gpt-oss-20b-GGUF:MXFP4", 11, 11, 3.6, "reasons, and is good with tools",
        Layout(layers=24, width=2880, heads=64, values=1024, active_width=11_520,
               vocabulary=201_088, max_window=131_072, expert_share=0.84, sliding_window=128),
    ),
    CatalogueEntry(
        "unsloth/Qwen3.5-9B-GGUF:Q4_K_M", 6.2, 5.3, 9, "for an 8 GiB GPU",
        Layout(layers=32, width=4096, heads=16, values=2048, active_width=12_288,
               vocabulary=248_320, hybrid=True),
    ),
    CatalogueEntry(
        "unsloth/Qwen3.5-4B-GGUF:Q4_K_M", 3.2, 2.6, 4, "for small tasks",
        Layout(layers=32, width=2560, heads=16, values=2048, active_width=9216,
               vocabulary=248_320, tied=True, hybrid=True),
    ),
)  # fmt: skip
SMOLLM3 = CatalogueEntry(
    "HuggingFaceTB/SmolLM3-3B:Q4_0", 5.7, 1.7, 3.1, "calls tools; small changes, and only by name",
    Layout(layers=36, width=2048, heads=16, values=1024, active_width=11_008,
           vocabulary=128_256, max_window=65_536, tied=True),
)  # fmt: skip
"""SmolLM3 is never picked automatically, since Qwen3.5-4B needs less memory."""
LAST_RESORT = CatalogueEntry(
    "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0", 3.2, 1.0, 1.7,
    "very limited: small, plainly stated changes to one file, and often wrong",
    Layout(layers=24, width=2048, heads=32, values=4096, active_width=8192,
           vocabulary=49_152, max_window=8192, tied=True),
)  # fmt: skip
ENTRIES = (*AUTOMATIC, SMOLLM3, LAST_RESORT)


def entry_for(name: str) -> CatalogueEntry | None:
    return next((entry for entry in ENTRIES if entry.name.lower() == name.lower()), None)
