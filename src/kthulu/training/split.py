"""Decides from a task's digest whether it is held out of training."""

import hashlib

from kthulu.protocol.encoding import encoded

HELD_OUT_ONE_IN = 5
"""This is no setting, since a change would hold out tasks that were already trained on."""


def digest(*parts: object) -> str:
    return hashlib.sha256(encoded(parts)).hexdigest()[:16]


def is_held_out(task: str) -> bool:
    return int(digest(task), 16) % HELD_OUT_ONE_IN == 0
