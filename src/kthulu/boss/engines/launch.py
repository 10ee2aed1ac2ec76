"""What is wished of an engine, the room there is for it, and how it is then started. Data only."""

from typing import Literal

from msgspec import Struct, field

from kthulu.config.settings import EngineSettings

HOST = "cpu"
"""The device that stands for main memory."""
MIB = 1 << 20


class MemoryBudget(Struct, frozen=True):
    """The most that one engine may take of one device."""

    device: str
    mib: int
    gpu: Literal["", "nvidia", "amd", "apple"] = ""
    """Empty for HOST, unless a GPU shares main memory: then HOST has its maker here."""
    address: str = ""
    """How the driver names a GPU: NVIDIA's UUID, or AMD's index."""
    reach: int = 0
    """The most MiB that a GPU may use of the main memory it shares; 0 for all."""


class LaunchOptions(Struct, frozen=True):
    """Whatever is set here is kept, or refused with the sizes. The rest is chosen to fit."""

    window: int | None = None
    adapters: tuple[str, ...] = ()
    """LoRA files, which each request may switch on."""
    settings: EngineSettings = EngineSettings()


class Launch(Struct, frozen=True):
    """One way to run a model. Equal launches can share an engine."""

    name: str
    path: str
    """Of a split model, the first part."""
    window: int
    """Of each slot."""
    slots: int = 1
    """How many requests run at once."""
    memory: dict[str, int] = field(default_factory=dict)
    """MiB on each device: the size of its lease."""
    gpus: tuple[MemoryBudget, ...] = ()
    """The only ones that it sees."""
    layers: tuple[int, ...] = ()
    """How many each of those holds, the output layer included."""
    cpu_experts: int = 0
    """The first layers, so many, keep their experts in main memory."""
    cache_mib: int = 0
    """Main memory for the prompts that are in no slot. It is part of `memory`."""
    flash: bool = True
    """Whether flash attention is allowed."""
    mapped: bool = False
    """Whether the weights are used where they lie in the file cache, not read."""
    adapters: tuple[str, ...] = ()
    projector: str = ""
    max_window: int = 0
    """The window that the model was trained for."""
    window_requested: bool = False
    """Whether the window was asked for."""
    program: str = ""
    stamp: str = ""
    """Changes when the program or one of the files does."""
    settings: EngineSettings = EngineSettings()

    @property
    def batch(self) -> int:
        """Tokens of the prompt between two reports of progress, and two chances to stop."""
        return 2048 if self.gpus else 128
