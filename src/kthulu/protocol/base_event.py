"""The base of every event, apart from `events` so that a model's stream can be typed with it."""

from typing import ClassVar

from msgspec import Struct


class Event(Struct, frozen=True, kw_only=True, tag_field="type"):
    stored: ClassVar[bool] = True
    """False for what only animates a front end, or is repeated whole by a later event."""

    v: int = 1
    seq: int = 0
    """The event's line in the log, from 1; 0 when it is not stored."""
    time: float = 0.0

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)
