"""The part of a reply that one frame of a stream carries, in any server's format."""

from msgspec import Struct, field

from kthulu.protocol.messages import Json, Usage


class Delta(Struct):
    text: str = ""
    reasoning: str = ""
    calls: list[Json] = field(default_factory=list)
    finish: str = ""
    usage: Usage | None = None
    read: tuple[int, int] | None = None
    """This is how many of the prompt's tokens the server has read, and their total."""


def token_count(value: object) -> int:
    """Return a server's token count, or 0 if it is implausible, since it is summed and stored."""
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 31 else 0
