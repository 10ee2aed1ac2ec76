"""Picks the line that says why something failed, and masks what differs between like failures."""

import re

from kthulu.protocol.events import ToolResult
from kthulu.protocol.text import one_line

_VARYING = re.compile(
    r"\bhttps?://\S*[\w/]|"
    r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)|[\w.~-]*(?:/[\w.@~-]+)+/?|\b[\w-]+\.[a-z]\w{0,4}\b"""
    r"|\b\d(?:[\w.,]*\w)?"
)
_ERROR = re.compile(r"(?i:error|exception|panic|fatal)(?: ?\[\w+\]| [A-Z]+\d+)?: ")
"""Matches `TypeError: `, `error[E0308]: `, `Error [ERR_X]: ` and `error TS2322: `."""
_TAIL_CHARS = 4000


def masked(message: str) -> str:
    return one_line(_VARYING.sub("…", message), 120)


def failure_message(result: ToolResult) -> str:
    """A command's last error says more than the stack, totals or exit status that follow it."""
    if result.name not in ("Bash", "Job"):
        return first_sentence(result.content)
    lines = [line for line in result.content[-_TAIL_CHARS:].splitlines() if line.strip()]
    own = [line for line in lines if not line.startswith(("[", "Exit code "))]
    errors = [line for line in own if not line[0].isspace() and _ERROR.search(line)]
    return (errors or own or lines or [""])[-1]


def refusal_message(result: ToolResult) -> str:
    cause = result.cause or first_sentence(re.sub(r"^Not run[.:] ", "", result.content))
    return cause[:1].upper() + cause[1:].removesuffix(".")


def first_sentence(text: str) -> str:
    return text[:1000].strip().partition("\n")[0].partition(". ")[0].removesuffix(".")
