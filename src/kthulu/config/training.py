"""`[training]`: what is collected, trained and deployed."""

from typing import Annotated

from msgspec import Meta

from kthulu.config.boss import Priority
from kthulu.config.kinds import Count, Seconds, Section, Whole

Grade = Annotated[float, Meta(ge=1, le=5)]


class TrainingSettings(Section, frozen=True):
    # What is collected.
    min_correctness: Grade = 4
    min_completeness: Grade = 4
    min_code_quality: Grade = 3
    min_efficiency: Grade = 3
    teacher: str | None = None
    teacher_base_url: str | None = None
    # What decides the adapter.
    weights: str = ""
    quantize: bool = True
    rank: Annotated[int, Meta(ge=1, le=512)] = 16
    alpha: Annotated[float, Meta(gt=0, le=4096)] = 32
    modules: tuple[str, ...] = ()
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 2e-4
    epochs: Annotated[float, Meta(gt=0, le=1000)] = 2
    max_steps: Count | None = None
    batch: Annotated[int, Meta(ge=1, le=4096)] = 8
    max_tokens: Count = 16_384
    seed: Whole = 0
    # How it runs.
    min_examples: Count = 20
    checkpoint_seconds: Seconds = 300
    keep_checkpoints: Count = 2
    keep_runs: Count = 10
    priority: Priority = "low"
    devices: tuple[str, ...] = ()
    memory: int | str | None = None
    processes: Annotated[int, Meta(ge=1, le=256)] = 1
    launch: str = ""
    # The gate.
    tasks: tuple[str, ...] = ()
    general: tuple[str, ...] = ("quick",)
    general_limit: Count | None = None
    task_seconds: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    significance: Annotated[float, Meta(ge=1e-6, le=0.1)] = 0.05
