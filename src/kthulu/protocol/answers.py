"""What a question offers, and how the words typed at it are read."""

import re

from kthulu.protocol.events import ApprovalRequest

_CHOICES = {"y": "yes", "n": "no", "a": "always"}
_CHOICE = re.compile(r"(y|yes|n|no|a(?![, ])|always)(?:,? (?:please|thanks))?[.!]?")


def choice(typed: str) -> str | None:
    """Returns yes, no or always, or None for other words: "yes, but use tabs" allows nothing."""
    found = _CHOICE.fullmatch(typed.strip().lower())
    return _CHOICES[found[1][0]] if found else None


def always_allows(request: ApprovalRequest) -> str:
    """Says what "always" would allow, in words where the rule itself would mislead."""
    plain = {"Edit": "edits in this project", f"Bash({request.detail})": "this exact command"}
    return plain.get(request.always, request.always)


def takes_reason(request: ApprovalRequest) -> bool:
    """Returns whether a reason for refusing would reach the model."""
    return request.kind in ("tool", "plan")
