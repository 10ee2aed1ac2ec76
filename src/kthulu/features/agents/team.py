"""The Team tool runs several agents on one task: one after another, in debate, or side by side."""

import asyncio
import re
from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config.rules import parse_rule
from kthulu.features.agents import report
from kthulu.features.agents.agent import check_rules, why_no_worktree
from kthulu.features.agents.definitions import DEFAULT, Definitions
from kthulu.protocol.children import Role
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Result
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolDefinition
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.services import Services
from kthulu.services.children import Child

MAX_MEMBERS, MAX_ROUNDS = 8, 10
TEAM_MODES = ("round-robin", "debate", "parallel")
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_MEMBER = {
    "type": "object",
    "properties": {
        "name": _TEXT,
        "prompt": _TEXT,
        "tools": {"type": "array", "items": _TEXT},
        "maxTurns": _NUMBER,
    },
    "required": ["name"],
}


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


_DEFAULT_MEMBERS = {
    "round-robin": (Member("author"), Member("review", task="Review the work done for: {task}")),
    "debate": (
        Member("advocate", "Make the case for the best answer that you can find."),
        Member("critic", "Look for what is wrong with the obvious answer, and for a better one."),
    ),
    "parallel": (Member("explore"), Member("review")),
}


class _Participant(Struct):
    child: Child
    task: str
    last: Result | None = None
    said: str = ""
    """This is its latest answer, which stands when a later turn fails."""
    unheard: dict[str, str] = {}
    """This is what each of the others has said since it last spoke."""

    @property
    def out(self) -> bool:
        return self.last is not None and self.last.is_error


def mode_of(written: str) -> str:
    plain = re.sub(r"[^a-z]", "", written.lower())
    if mode := next((each for each in TEAM_MODES if each.replace("-", "") == plain), None):
        return mode
    raise ToolError(f"A team's mode is {', '.join(TEAM_MODES)}; not {one_line(written, 30)!r}.")


class Team(Tool):
    definition = ToolDefinition(
        "Team",
        "Run several agents. A member's prompt gives its part; its name may be an agent's.",
        {
            "type": "object",
            "properties": {
                "mode": {"type": "string", "enum": list(TEAM_MODES)},
                "task": _TEXT,
                "members": {"type": "array", "items": _MEMBER},
                "rounds": _NUMBER,
            },
            "required": ["mode", "task"],
        },
    )
    arguments = TeamArguments
    argument_aliases: ClassVar = {"prompt": "task", "agents": "members", "strategy": "mode"}

    def __init__(self, services: Services) -> None:
        self._services, self._spill = services, services.workspace.spill

    async def prepare(self, arguments: TeamArguments, context: Context) -> Action:
        services, mode, task = self._services, mode_of(arguments.mode), arguments.task.strip()
        rounds = 1 if mode == "parallel" else arguments.rounds or (2 if mode == "debate" else 1)
        usual = [replace(each, task=each.task.format(task=task)) for each in _DEFAULT_MEMBERS[mode]]
        members = [Member(m) if isinstance(m, str) else m for m in arguments.members] or usual
        if not task:
            raise ToolError("The task is empty. Say what the team is to do.")
        if len(members) > MAX_MEMBERS or not 1 <= rounds <= MAX_ROUNDS:
            raise ToolError(f"A team has up to {MAX_MEMBERS} members and 1 to {MAX_ROUNDS} rounds.")
        services.children.room_for(len(members))
        definitions = Definitions(services.workspace.origin, services.claude_plugins())
        roles = _with_unique_names([_role(definitions, each, mode) for each in members])

        async def run() -> Output:
            for base in dict.fromkeys(filter(None, (role.base for role in roles))):
                await check_rules(services, base)
            assigned, remark = await self._assign_worktrees(roles, mode)
            team: list[_Participant] = []
            try:
                for role, member in zip(assigned, members, strict=True):
                    child = services.children.new(role)
                    team.append(_Participant(child, member.task.strip() or task))
                await self._run_rounds(team, mode, rounds, context.state.output_limit)
                text = await self._result(team, context.state.output_limit - len(remark) - 100)
            finally:
                await asyncio.gather(*(each.child.close() for each in team))
            return Output(f"{text}\n\n{remark}".strip(), not any(each.said for each in team))

        return Action("read", f"{mode} ({', '.join(r.name for r in roles)}): {one_line(task)}", run)

    async def _assign_worktrees(self, roles: list[Role], mode: str) -> tuple[list[Role], str]:
        writers = [role for role in roles if self._services.children.writes(role)]
        apart = mode == "parallel" and len(writers) > 1
        if not (apart or any(role.isolated for role in writers)):
            return roles, ""
        if not (why := await why_no_worktree(self._services)):
            return [replace(role, isolated=role.isolated or apart) for role in roles], ""
        if any(role.isolated for role in writers):
            raise ToolError(why)
        return roles, "[Without a git commit for worktrees, those who write worked one at a time.]"

    async def _run_rounds(self, team: list[_Participant], mode: str, count: int, room: int) -> None:
        async def speak(speaker: _Participant, task: str) -> None:
            speaker.last = await speaker.child.turn(task)
            if not speaker.last.is_error:
                speaker.said = speaker.last.result
                for other in team:
                    if other is not speaker:
                        other.unheard[speaker.child.role.name] = speaker.said

        for number in range(count):
            # With nothing new to hear, a member has nothing new to say.
            playing = (each for each in team if not each.out and (each.unheard or not number))
            if mode == "round-robin":
                for speaker in playing:
                    await speak(speaker, self._next_task(speaker, mode, room))
                continue
            try:
                async with asyncio.TaskGroup() as group:
                    for speaker in playing:
                        group.create_task(speak(speaker, self._next_task(speaker, mode, room)))
            except ExceptionGroup as errors:  # the session's own trouble, such as a full disk
                raise errors.exceptions[0] from None

    def _next_task(self, speaker: _Participant, mode: str, room: int) -> str:
        heard, speaker.unheard = speaker.unheard, {}
        if not heard:
            return speaker.task
        share = room // len(heard)
        said = (f"{name}:\n{report.clipped(heard[name], share, self._spill)}" for name in heard)
        return report.prompt(mode.replace("-", "_"), task=speaker.task, said="\n\n".join(said))

    async def _result(self, team: Sequence[_Participant], room: int) -> str:
        """Applies the members' worktrees in order, and returns each one's last answer and work."""
        sections, share = [], room // len(team) - 50
        for speaker in team:
            done = speaker.last is not None and speaker.last.outcome == "done"
            work = await speaker.child.finish(merge=done)
            failure = speaker.last.result if speaker.last and speaker.out else ""
            rest = report.clipped(f"{failure}\n\n{work}".strip(), share // 2, self._spill)
            said = report.clipped(speaker.said, share - len(rest), self._spill)
            head = f"## {speaker.child.role.name}{' (failed)' * speaker.out}"
            sections.append("\n\n".join(filter(None, (head, said, rest))))
        return "\n\n".join(sections)


def _role(definitions: Definitions, member: Member, mode: str) -> Role:
    """Returns a member's role, which can narrow the agent of that name and never widen it."""
    base = definitions.get(member.name) or definitions.require(DEFAULT)
    turns = member.maxTurns or member.max_turns
    try:
        tools = member.tools and tuple(parse_rule(each).text for each in member.tools)
    except ValueError as error:
        raise ToolError(f"In the tools of {one_line(member.name, 40)}: {error}") from None
    if turns is not None and turns < 1:
        raise ToolError("maxTurns is a whole number from 1.")
    return replace(
        base,
        name=one_line(member.name, 40) or "member",
        prompt=f"{base.prompt}\n\n{member.prompt}".strip(),
        tools=tools,
        disallowed=(),
        max_turns=turns or base.max_turns,
        # A debate is in words, unless a member is given the tools for more.
        read_only=base.read_only or (mode == "debate" and tools is None),
        background=False,
        base=base,
    )


def _with_unique_names(roles: Sequence[Role]) -> list[Role]:
    names = [role.name for role in roles]
    return [
        replace(role, name=f"{role.name}-{at}") if names.count(role.name) > 1 else role
        for at, role in enumerate(roles, 1)
    ]
