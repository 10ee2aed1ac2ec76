"""One hook, and what it can answer."""

import re
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from kthulu.config.settings import Seconds
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

NAMES = re.compile(r"[\w\s,|-]+")
"""A matcher like this is a list of names. Any other is a regular expression."""


class HookOptions(Struct, frozen=True, kw_only=True):
    """These fields of a hook are used as its settings file gives them."""

    kind: Literal["command", "prompt"] = field(name="type", default="command")
    matcher: str = ""
    rule: str = field(name="if", default="")
    """The call has to match this permission rule."""
    seconds: Seconds = field(name="timeout", default=600)
    label: str = field(name="status_message", default="")
    background: bool = field(name="async", default=False)
    on_failure: Literal["continue", "block"] = "continue"


class Hook(HookOptions, frozen=True, kw_only=True):
    event: str
    text: str
    source: str
    folder: Path
    variables: tuple[tuple[str, str], ...] = ()
    """A plugin's hook has these in its environment."""

    @property
    def title(self) -> str:
        return f"{self.event} hook `{one_line(self.label or self.text, 60)}`"

    def describe(self) -> str:
        when = " if ".join(filter(None, (self.matcher, self.rule)))
        what = ("ask the model: " if self.kind == "prompt" else "") + one_line(self.text, 200)
        about = [self.source, f"{self.seconds:g} s", *["in the background"] * self.background]
        return f"{when + ' → ' if when else ''}{what}  ({', '.join(about)})"

    def matches(self, name: str) -> bool:
        if not self.matcher:
            return True
        if NAMES.fullmatch(self.matcher):
            return name.lower() in (each.lower() for each in names_in(self.matcher))
        return re.search(self.matcher, name) is not None


class HookAnswer(Struct, frozen=True, kw_only=True):
    decision: Literal["", "allow", "ask", "deny"] = ""
    reason: str = ""
    context: str = ""
    """This text is for the model."""
    message: str = ""
    """This text is for the user."""
    stop: str | None = None
    """The turn is to end, for this reason."""
    input: Json | None = None
    prompt: str | None = None
    output: str | None = None
    failure: str = ""
    """This says why the hook gave no answer."""


def names_in(matcher: str) -> list[str]:
    return re.findall(r"[\w-]+", matcher)
