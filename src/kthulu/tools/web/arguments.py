"""The arguments of the Browser tool."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class BrowserArguments(Struct):
    action: Literal["navigate", "click", "type", "press", "snapshot", "screenshot", "back"]
    url: Annotated[str, Meta(description="Or a project file")] = ""
    ref: Annotated[str, Meta(description="From the snapshot, like e4")] = ""
    text: Annotated[str, Meta(description="To type, an option to pick, or a key like Enter")] = ""
