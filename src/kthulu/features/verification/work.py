"""What verification needs from the features that it may not import."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from kthulu.protocol.extension import Context, Deny
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action

if TYPE_CHECKING:
    from kthulu.workspace.changes.objects import Change

Screen = Callable[[Context, ToolCall, Action], Awaitable[Deny | Action]]
"""The user's hooks, which come before the rules."""


class Work(Protocol):
    """The agent's changes in one turn: not the user's, nor what builds and checks leave behind.

    Nothing here awaits, so an interrupt never finds the files half way.
    """

    @property
    def touched(self) -> bool:
        """Something was changed, even if it was changed back."""

    @property
    def in_call(self) -> bool:
        """What the latest call changed is not on the record yet."""

    def changed(self) -> dict[str, tuple[str, str]]:
        """For each file, the id of its content before and now; empty where there is none."""

    def text(self, id: str) -> str: ...

    def diff(self, withheld: Callable[[str], object]) -> str:
        """Without the files that the model may not read."""

    def take_back(self) -> "Sequence[Change] | None":
        """None, and nothing is done, when not all of it can be taken back."""

    def bring_back(self, taken: "Sequence[Change]") -> None: ...

    def set_aside(self) -> AbstractContextManager[bool]:
        """The files as they were before the turn, for a while. False when that cannot be had."""
