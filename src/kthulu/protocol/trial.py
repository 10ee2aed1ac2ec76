"""Trying a change on a throwaway copy of the project, before it is proposed."""

from collections.abc import Mapping
from typing import Protocol


class Trials(Protocol):
    """`files` gives the text of each file that is to differ from the project's."""

    @property
    def python(self) -> str:
        """Returns the project's interpreter, as it is written in a command."""

    async def failures(self, files: Mapping[str, str], seconds: float) -> Mapping[str, str] | None:
        """Returns why each failing test fails, by its id; None if the tests did not finish."""

    async def output(self, files: Mapping[str, str], command: str, seconds: float) -> str | None:
        """Returns what the command prints, or None if it may not run."""
