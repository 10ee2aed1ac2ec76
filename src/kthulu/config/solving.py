"""Settings for checking the work, planning it and trying again."""

from typing import Annotated, Literal

from msgspec import Meta

from kthulu.config.kinds import Seconds, Section


class VerifySettings(Section, frozen=True):
    enabled: bool = True
    commands: tuple[str, ...] = ()
    """In place of the checks that are found."""
    seconds: Seconds = 600
    """For one check."""
    trials: bool = True
    """Whether a guided model's changes may be tried on a scratch copy first."""


TIERS = {"haiku": "simple", "sonnet": "moderate", "opus": "complex"}
"""The names that skill and agent files give the tiers of `SolveSettings`."""


class Tier(Section, frozen=True):
    model: str | None = None
    base_url: str | None = None


class SolveSettings(Section, frozen=True):
    attempts: Annotated[int, Meta(ge=1, le=100)] | None = None
    """Unset, it depends on how the model is driven."""
    repairs: Annotated[int, Meta(ge=0, le=100)] = 3
    reflect: bool = True
    plan: Literal["auto", "always", "never"] = "auto"
    simple: Tier = Tier()
    moderate: Tier = Tier()
    complex: Tier = Tier()
