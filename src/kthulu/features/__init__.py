"""Behaviour attached to a session. Each module has `create`, and a line in `app/features.py`."""

from kthulu.protocol.tool import Output

FAILURE_TOPICS = ("verification", "attempt", "loop")
"""Notes with these topics tell the model that its work is failing."""


async def no_work(text: str = "") -> Output:
    """Serves as the `run` of an action that is only judged, or whose output is known."""
    return Output(text)
