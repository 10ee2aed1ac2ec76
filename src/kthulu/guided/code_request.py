"""A request to the model for one piece of code."""

from collections.abc import Callable
from typing import NamedTuple

AFTER_A_DEFINITION = ("\n\n\n", "\ndef ", "\nprint(", "\n# ", "\n// ", "\nconsole.", "\nif __name")
"""These stop the extras that a small model writes after the function that it was asked for."""


class CodeRequest(NamedTuple):
    path: str
    prompt: str
    start: str
    """What the code is prefilled with."""
    stop: tuple[str, ...]
    max_tokens: int
    apply: Callable[[str], str | None]
    """Turns what the model wrote into the file's new content; None when it is of no use."""
    function: str = ""
    """The top-level function that is written, whose examples can choose among the samples."""
    docstring: str = ""
    faults: Callable[[str], list[str]] = lambda text: []
    """Says where the file's new content departs from the request, in sentences for the user."""
