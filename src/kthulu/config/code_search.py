"""Settings for the repo map and Search. `docs/reference/tools.md` says what each does."""

from typing import Annotated

from msgspec import Meta

from kthulu.config.kinds import Section


class MapSettings(Section, frozen=True):
    enabled: bool = True
    tokens: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    wait_seconds: Annotated[float, Meta(ge=0, le=3600)] | None = None


class SearchSettings(Section, frozen=True):
    embeddings: bool = True
    model: str = ""
    results: Annotated[int, Meta(ge=1, le=100)] = 6
