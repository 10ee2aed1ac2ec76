"""Settings for sub-agents and teams. `docs/reference/agents.md` says what each does."""

from typing import Annotated

from msgspec import Meta

from kthulu.config.kinds import Count, Section


class AgentSettings(Section, frozen=True):
    max_turns: Count = 8
    depth: Annotated[int, Meta(ge=0, le=5)] = 2
    most: Count = 32
    parallel: Annotated[int, Meta(ge=1, le=64)] | None = None
    """Unset, it is the server's number of slots."""
    wait: bool = False
    """A turn ends only when the background agents have."""
