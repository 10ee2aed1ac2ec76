"""How a feature switches the session's model."""

from collections.abc import Collection
from typing import Protocol

from kthulu.config.settings import Settings, Tier
from kthulu.protocol.extension import Context
from kthulu.protocol.model import Model


class Models(Protocol):
    settings: Settings
    """The settings that the present model was chosen by."""

    @property
    def named(self) -> Collection[str]:
        """The keys of the settings that a flag or an environment variable gave."""

    async def __call__(self, context: Context) -> Model:
        """Finds or loads the session's first model."""

    async def switch(self, context: Context, **changes: object) -> None:
        """Goes on with other settings, such as `model` or `context_window`."""


def for_tier(settings: Settings, tier: Tier) -> dict[str, object]:
    """Returns what has to change in the settings to reach that tier's model."""
    url = settings.base_url if tier.base_url is None else tier.base_url or None
    # A key, a window or a model's name that was meant for one server says nothing of another.
    there = settings if url == settings.base_url else Settings()
    return {
        "model": tier.model or there.model,
        "base_url": url,
        "api_key": there.api_key,
        "context_window": there.context_window,
    }
