"""Stores training runs in `KTHULU_HOME/training/runs/NAME`."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from kthulu.evaluation.storage import Run

COMPLETE = "whole"
"""This file appears in a checkpoint's folder once all of it is on the disk."""
STOP, FINISHED, FAILURE = "stop", "finished", "failure.txt"
"""The worker and its supervisor signal each other through these files."""
OVERFITTED = 1.1
"""A checkpoint has overfitted when its held-back loss exceeds the lowest by this factor."""


class AdapterBase(Struct, frozen=True):
    """Identifies the model that sessions run."""

    name: str
    file: str
    fingerprint: str


class Recipe(Struct, frozen=True, kw_only=True):
    """Holds the settings that determine the adapter."""

    weights: str
    quantize: bool
    rank: int
    alpha: float
    modules: tuple[str, ...]
    learning_rate: float
    epochs: float
    max_steps: int | None
    batch: int
    max_tokens: int
    seed: int


class Data(Struct, frozen=True, kw_only=True):
    source: str
    """The source is `sessions`, or the digest of the given files."""
    digest: str
    examples: int
    training: int
    held_back: int
    tokens: int
    dropped: dict[str, int]
    held_out_tasks: int


class StoredRun(Run, kw_only=True):
    PARENT = "training/runs"
    LISTED_BY = "kthulu train status"
    MAX_NAME_LENGTH = 60

    base: AdapterBase
    recipe: Recipe
    weights: str
    """This is the folder of the unquantised weights."""
    modules: tuple[str, ...]
    data: Data
    state: Literal["waiting", "training", "failed", "trained"] = "waiting"
    detail: str = ""


class WorkerConfig(Struct, frozen=True, kw_only=True):
    run: str
    devices: int
    """Each process has this many GPUs; 0 means the CPU."""
    row: int
    recompute: bool
    checkpoint_seconds: float
    keep_checkpoints: int
    launch: tuple[str, ...] = ()
    """These are the arguments for `accelerate launch`."""


class CurveEntry(Struct, frozen=True, omit_defaults=True):
    """Holds one line of `curve.jsonl`."""

    step: int
    steps: int = 0
    """A worker sets this as it starts, voiding what an earlier one logged beyond `step`."""
    loss: float | None = None
    held_back: float | None = None
    saved: bool = False


class Curve(Struct):
    steps: int = 0
    step: int = 0
    starts: list[int] = field(default_factory=list)
    """The workers began at these steps."""
    loss: dict[int, float] = field(default_factory=dict)
    held_back: dict[int, float] = field(default_factory=dict)
    saved: set[int] = field(default_factory=set)

    def add(self, entry: CurveEntry) -> None:
        self.step = entry.step
        if entry.steps:
            self.steps = entry.steps
            self.starts.append(entry.step)
            self.loss = {at: loss for at, loss in self.loss.items() if at <= entry.step}
            self.held_back = {at: loss for at, loss in self.held_back.items() if at <= entry.step}
            self.saved = {at for at in self.saved if at <= entry.step}
        if entry.loss is not None:
            self.loss[entry.step] = entry.loss
        if entry.held_back is not None:
            self.held_back[entry.step] = entry.held_back
        if entry.saved:
            self.saved.add(entry.step)

    @property
    def best(self) -> int:
        """Returns the latest checkpoint that has not overfitted, or 0 if there is none."""
        judged = {at: loss for at, loss in self.held_back.items() if at in self.saved}
        limit = min(judged.values(), default=0) * OVERFITTED + 0.01
        return max([at for at, loss in judged.items() if loss <= limit] or self.saved, default=0)


def curve(folder: Path) -> Curve:
    found = Curve()
    with suppress(OSError):
        for line in (folder / "curve.jsonl").read_bytes().splitlines():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # torn by a kill
                found.add(msgspec.json.decode(line, type=CurveEntry))
    return found


def checkpoint(folder: Path, step: int) -> Path:
    return folder / "checkpoints" / f"checkpoint-{step}"


def checkpoints(folder: Path) -> list[int]:
    """Returns the steps of the complete checkpoints, in order."""
    steps = (path.parent.name[11:] for path in folder.glob(f"checkpoints/checkpoint-*/{COMPLETE}"))
    return sorted(int(step) for step in steps if step.isdecimal())
