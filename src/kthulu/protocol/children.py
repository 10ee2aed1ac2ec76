"""A sub-agent's role, and the words for how its turn ended."""

from msgspec import Struct

from kthulu.protocol.events import Outcome

ENDINGS: dict[Outcome, str] = {
    "done": "has finished",
    "failed": "has failed",
    "stopped": "was stopped",
    "interrupted": "was cancelled",
}


class Role(Struct, frozen=True, kw_only=True):
    """What a child is for and what it may do. It never gets more than its parent has."""

    name: str
    description: str = ""
    prompt: str = ""
    tools: tuple[str, ...] | None = None
    """Names or rules such as `Bash(git diff:*)`. None is all of the parent's."""
    approved: tuple[str, ...] = ()
    """Rules for what it may do without a question."""
    max_turns: int | None = None
    model: str | None = None
    disallowed: tuple[str, ...] = ()
    read_only: bool = False
    """It may only read, whatever its tools, and its commands get a read-only project."""
    plans: bool = False
    """It works in plan mode."""
    asks: bool = True
    """It may ask the user. If not, whatever would need a question is refused."""
    isolated: bool = False
    """It works in a worktree of its own."""
    background: bool = False
    base: "Role | None" = None
    """The role that this one narrows, whose limits hold too."""
