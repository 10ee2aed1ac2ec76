"""Behaviour attached to a session through the Extension hooks, one module or package each."""

from collections.abc import Awaitable, Callable

from kthulu.protocol.extension import Context, Deny
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output

FAILURE_TOPICS = ("verification", "attempt", "loop")
"""The topics of the notes that tell a model it is not getting there."""
Permit = Callable[[Context, ToolCall, Action], Awaitable[Deny | None]]
"""The user's rules and questions, for what a feature does of its own accord."""


async def no_work(text: str = "") -> Output:
    """The `run` of an action that is only there to be judged, or whose answer is known."""
    return Output(text)
