"""Settings for long tasks. `docs/reference/long-tasks.md` says what each does."""

from typing import Annotated

from msgspec import Meta

from kthulu.config.kinds import Count, Seconds, Section


class ContextSettings(Section, frozen=True):
    compact_at: Annotated[float, Meta(ge=0.3, le=0.95)] = 0.8
    summarize: bool = True


class BudgetSettings(Section, frozen=True):
    tokens: Count | None = None
    seconds: Seconds | None = None
    warn_at: Annotated[float, Meta(gt=0, le=1)] = 0.8
    stop_loops: bool = True
