"""Training runs as they are stored, in `KTHULU_HOME/training/runs/NAME`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from kthulu.config.home import home, write_private
from kthulu.evaluation.versioned import read_versioned
from kthulu.protocol.errors import KthuluError, UsageError

FORMAT = 1
COMPLETE = "whole"
"""In a checkpoint's folder once all of it is on the disk."""
STOP, FINISHED, FAILURE = "stop", "finished", "failure.txt"
"""Files by which the worker and the command that watches it speak."""
OVERFITTED = 1.1
"""Held-back loss, over its lowest, from which an earlier checkpoint is the better one."""


class Base(Struct, frozen=True):
    """The model that sessions run."""

    name: str
    file: str
    fingerprint: str


class Recipe(Struct, frozen=True, kw_only=True):
    """The settings that decide the adapter."""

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
    """`sessions`, or the files' digest."""
    digest: str
    examples: int
    training: int
    held_back: int
    tokens: int
    dropped: dict[str, int]
    held_out_tasks: int


class Run(Struct, kw_only=True):
    version: int = FORMAT
    name: str
    started: float
    base: Base
    recipe: Recipe
    weights: str
    """Their folder."""
    modules: tuple[str, ...]
    data: Data
    state: Literal["waiting", "training", "failed", "trained"] = "waiting"
    detail: str = ""

    @property
    def folder(self) -> Path:
        return folder_of(self.name)

    def save(self) -> None:
        write_private(self.folder / "run.json", msgspec.json.format(msgspec.json.encode(self)))


class WorkerConfig(Struct, frozen=True, kw_only=True):
    """For one start of the worker."""

    run: str
    devices: int
    """The GPUs of each process; 0 on the processor."""
    row: int
    recompute: bool
    checkpoint_seconds: float
    keep_checkpoints: int
    launch: tuple[str, ...] = ()
    """Arguments for `accelerate launch`."""


class CurveEntry(Struct, frozen=True, omit_defaults=True):
    """A line of `curve.jsonl`."""

    step: int
    steps: int = 0
    """Set when a worker begins. What an earlier one logged beyond its step was lost."""
    loss: float | None = None
    held_back: float | None = None
    saved: bool = False


class Curve(Struct):
    steps: int = 0
    step: int = 0
    starts: list[int] = field(default_factory=list)
    """The step at which each worker began."""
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
        """The latest checkpoint that has not overfitted; 0 if there is none."""
        judged = {at: loss for at, loss in self.held_back.items() if at in self.saved}
        limit = min(judged.values(), default=0) * OVERFITTED + 0.01
        return max([at for at, loss in judged.items() if loss <= limit] or self.saved, default=0)


def root() -> Path:
    return home() / "training"


def folder_of(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.+=-]{0,59}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a run. Use up to 60 letters, digits, . and -.")
    return root() / "runs" / name


def load(name: str) -> Run:
    if not (path := folder_of(name) / "run.json").exists():
        raise UsageError(f"There is no run {name!r}. `kthulu train status` names them.")
    run = read_versioned(path, Run, FORMAT, "Remove its folder.")
    return msgspec.structs.replace(run, name=name)


def stored(problems: list[str] | None = None) -> list[Run]:
    """The latest first."""
    found = []
    for path in (root() / "runs").glob("*/run.json"):
        try:
            found.append(load(path.parent.name))
        except KthuluError as error:
            if problems is not None:
                problems.append(str(error))
    return sorted(found, key=lambda run: run.started, reverse=True)


def entries(data: bytes) -> Iterator[CurveEntry]:
    for line in data.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # torn by a kill
            yield msgspec.json.decode(line, type=CurveEntry)


def curve(folder: Path) -> Curve:
    found = Curve()
    with suppress(OSError):
        for entry in entries((folder / "curve.jsonl").read_bytes()):
            found.add(entry)
    return found


def checkpoint(folder: Path, step: int) -> Path:
    return folder / "checkpoints" / f"checkpoint-{step}"


def checkpoints(folder: Path) -> list[int]:
    """The steps of the whole ones, in order."""
    steps = (path.parent.name[11:] for path in folder.glob(f"checkpoints/checkpoint-*/{COMPLETE}"))
    return sorted(int(step) for step in steps if step.isdecimal())
