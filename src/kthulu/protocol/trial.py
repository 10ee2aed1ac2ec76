"""Trying a change on a throwaway copy of the project, before it is proposed."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from kthulu.protocol.events import Failure


class Trials(Protocol):
    """`files` gives the text of each file that is to differ from the project's."""

    @property
    def python(self) -> str:
        """Returns the project's interpreter, as it is written in a command."""

    async def test(
        self,
        files: Mapping[str, str],
        seconds: float,
        paths: Sequence[str] = (),
        names: Sequence[str] = (),
    ) -> list[Failure] | None:
        """Returns the failing tests; None if the tests did not finish, or none may run.

        A runner that can select tests runs only those with these names, in these files.
        """

    async def output(self, files: Mapping[str, str], command: str, seconds: float) -> str | None:
        """Returns what the command prints, or None if it may not run."""

    def take(self, path: str) -> bytes:
        """Returns the content of a file that a run wrote, and removes the file."""

    @property
    def skippable(self) -> Callable[[Awaitable[None]], Awaitable[None]]:
        """This waits for some work, or cancels it at the key that skips checks."""
