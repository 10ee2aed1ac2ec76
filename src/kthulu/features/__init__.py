"""Behaviour attached to a session. Each module has `create`, and a line in `app/features.py`."""

FAILURE_TOPICS = ("verification", "attempt", "loop")
"""Notes with these topics tell the model that its work is failing."""
