"""One piece of code for the model to write."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kthulu.guided.examples import Example

AFTER_A_DEFINITION = ("\n\n\n", "\ndef ", "\nprint(", "\n# ", "\n// ", "\nconsole.", "\nif __name")


class Brief(NamedTuple):
    path: str
    asked: str
    start: str
    """What the code is prefilled with."""
    stop: tuple[str, ...]
    most: int
    """Tokens."""
    fit: Callable[[str], str | None]
    """From what the model wrote to the file's new content; None when it is of no use."""
    known: Sequence[Example] = ()
