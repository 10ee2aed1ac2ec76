"""Behaviour attached to a session. Each module has `create`, and a line in `app/features.py`."""

from collections.abc import Awaitable, Callable

from kthulu.protocol.extension import Context, Deny
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output

FAILURE_TOPICS = ("verification", "attempt", "loop")
"""Notes with these topics tell the model that its work is failing."""
Permit = Callable[[Context, ToolCall, Action], Awaitable[Deny | None]]
"""The user's rules and questions, for what a feature does of its own accord."""


async def no_work(text: str = "") -> Output:
    """Serves as the `run` of an action that is only judged, or whose output is known."""
    return Output(text)
