"""A wanted model, its memory budget, and the launch that is planned from them."""

from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from kthulu.boss.engines.shape import EXPERTS
from kthulu.config.settings import EngineSettings

HOST = "cpu"
"""This device stands for main memory."""
MIB = 1 << 20
AMPLE_WINDOW = 32_768
"""This many tokens are enough for real work."""
Speculation = Literal["off", "short", "long", "mtp"]
MTP_DRAFT = 3
"""A model's own draft head guesses this many tokens, which is llama.cpp's default."""


class MemoryBudget(Struct, frozen=True):
    """The most that one engine may take of one device."""

    device: str
    mib: int
    gpu: Literal["", "nvidia", "amd", "apple"] = ""
    """This is the GPU's maker. HOST has one only if a GPU shares main memory."""
    address: str = ""
    """The driver names a GPU by NVIDIA's UUID, or by AMD's index."""
    reach: int = 0
    """A GPU may use this many MiB of the main memory that it shares; 0 means all."""


class ModelSpec(Struct, frozen=True):
    """A model that is wanted. What is set here is honoured or refused; the rest is chosen."""

    name: str
    path: Path
    settings: EngineSettings = EngineSettings()
    window: int | None = None
    adapters: tuple[str, ...] = ()
    """The engine loads these LoRA files, and each request may switch on one."""
    adapter: str = ""
    memory_mib: int | None = None
    """If this is set, it replaces the estimate."""
    warning: str = ""


class SpeculationMethod(Struct, frozen=True):
    """One of llama.cpp's types of speculation, with its `--spec-GROUP-KEY` flags."""

    name: str
    group: str
    sizes: dict[str, int]


class Launch(Struct, frozen=True):
    """One way to run a model. Equal launches can share an engine."""

    name: str
    path: str
    """For a split model, this is the first part."""
    window: int
    """Each slot has a window of this many tokens."""
    slots: int = 1
    memory: dict[str, int] = field(default_factory=dict)
    """The engine leases this many MiB on each device."""
    gpus: tuple[MemoryBudget, ...] = ()
    """The engine sees only these GPUs."""
    layers: tuple[int, ...] = ()
    """Each of `gpus` holds this many layers, the output layer included."""
    cpu_experts: int = 0
    """This many of the first layers keep their experts in main memory."""
    cache_mib: int = 0
    """This part of `memory` holds the prompts that are in no slot."""
    checkpoints: int = 0
    """Each slot keeps this many copies of the state that cannot be rewound."""
    threads: int = 1
    micro_batch: int = 128
    """At most this many tokens are computed at once."""
    speculation: Speculation = "off"
    flash: bool = True
    """Flash attention is allowed."""
    mapped: bool = False
    """The weights are memory-mapped instead of read."""
    adapters: tuple[str, ...] = ()
    projector: str = ""
    projector_on_cpu: bool = False
    max_window: int = 0
    window_requested: bool = False
    program: str = ""
    stamp: str = ""
    """The stamp changes when the program or one of the files does."""
    settings: EngineSettings = EngineSettings()

    @property
    def batch(self) -> int:
        """The number of prompt tokens between two progress reports, or chances to cancel."""
        return max(self.micro_batch, 2048 if self.gpus else 0)

    @property
    def gpu_layers(self) -> int:
        """The planned GPU layers, or those asked for on a GPU that Kthulu cannot see."""
        return sum(self.layers) or self.settings.gpu_layers or 0

    @property
    def speculation_method(self) -> SpeculationMethod | None:
        draft = 16 if self.gpu_layers else 4  # on a processor, each wrong token costs time
        short, long = {"size-n": 4, "size-m": draft}, {"n-match": 24, "n-min": 48, "n-max": 64}
        return {
            "short": SpeculationMethod("ngram-simple", "ngram-simple", short),
            "long": SpeculationMethod("ngram-mod", "ngram-mod", long),
            "mtp": SpeculationMethod("draft-mtp", "draft", {"n-max": MTP_DRAFT}),
        }.get(self.speculation)

    @property
    def overrides(self) -> str:
        layers = "|".join(map(str, range(self.cpu_experts)))
        return rf"blk\.({layers}){EXPERTS}=CPU" if layers else ""
