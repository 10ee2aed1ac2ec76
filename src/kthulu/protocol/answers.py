"""What a question offers, and how the words typed at it are read."""

import re
from string import ascii_lowercase

from kthulu.protocol.events import Approval, ApprovalRequest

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
    return request.kind in ("tool", "plan", "question")


def keyed_choices(request: ApprovalRequest) -> dict[str, str]:
    """Returns the choices by what picks them: numbers, or letters if they are numbers too."""
    if any(each[:1].isdigit() for each in request.choices):
        return dict(zip(ascii_lowercase, request.choices, strict=False))
    return {str(number): each for number, each in enumerate(request.choices, 1)}


def hint(request: ApprovalRequest) -> str:
    """Says in plain text what may be typed."""
    if request.kind == "question":
        keys = list(keyed_choices(request))
        return f"{keys[0]} to {keys[-1]}, or in your own words" if keys else "in your own words"
    always = f", a for always ({always_allows(request)})" if request.always else ""
    return f"y, n{always}" + ", or what to do instead" * takes_reason(request)


def read(request: ApprovalRequest, typed: str) -> Approval:
    """Returns the answer that a typed line gives."""
    typed = typed.strip()
    if request.kind == "question":
        keyed, keys = keyed_choices(request), re.split(r"[\s,]+", typed.lower().rstrip(".)"))
        picked = "\n".join(keyed[key] for key in keys) if keyed.keys() >= set(keys) else typed
        return Approval(request.id, bool(picked), reason=picked)
    word = choice(typed)
    always = word == "always" and bool(request.always)
    return Approval(request.id, always or word == "yes", always, "" if word else typed)
