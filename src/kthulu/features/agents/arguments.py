"""The arguments of the Agent and Team tools."""

from msgspec import Struct

TEAM_MODES = ("round-robin", "debate", "parallel")


class AgentArguments(Struct):
    prompt: str
    subagent_type: str = ""
    background: bool | None = None
    isolation: str = ""


class Member(Struct):
    name: str
    prompt: str = ""
    tools: tuple[str, ...] | None = None
    max_turns: int | None = None
    maxTurns: int | None = None
    task: str = ""
    """This member's own task, in place of the team's."""


class TeamArguments(Struct):
    mode: str
    task: str
    members: tuple[Member | str, ...] = ()
    rounds: int = 0
