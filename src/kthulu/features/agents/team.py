"""Runs several agents on one task: one after another, in debate, or side by side."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kthulu.config.rules import parse_rule
from kthulu.features.agents import report
from kthulu.features.agents.arguments import TEAM_MODES, Member, TeamArguments
from kthulu.features.agents.definitions import DEFAULT
from kthulu.features.agents.launcher import Launcher
from kthulu.protocol.children import Role
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Result
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output
from kthulu.services.children import Child

MAX_MEMBERS, MAX_ROUNDS = 8, 10
_DEFAULT_MEMBERS = {
    "round-robin": (Member("author"), Member("review", task="Review the work done for: {task}")),
    "debate": (
        Member("advocate", "Make the case for the best answer that you can find."),
        Member("critic", "Look for what is wrong with the obvious answer, and for a better one."),
    ),
    "parallel": (Member("explore"), Member("review")),
}


@dataclass
class _Participant:
    child: Child
    task: str
    last: Result | None = None
    said: str = ""
    """This is its latest answer, which stands when a later turn fails."""
    unheard: dict[str, str] = field(default_factory=dict)
    """This is what each of the others has said since it last spoke."""

    @property
    def out(self) -> bool:
        return self.last is not None and self.last.is_error


def mode_of(written: str) -> str:
    plain = re.sub(r"[^a-z]", "", written.lower())
    if mode := next((each for each in TEAM_MODES if each.replace("-", "") == plain), None):
        return mode
    raise ToolError(f"A team's mode is {', '.join(TEAM_MODES)}; not {one_line(written, 30)!r}.")


async def prepare(launcher: Launcher, arguments: TeamArguments, context: Context) -> Action:
    mode, task = mode_of(arguments.mode), arguments.task.strip()
    rounds = 1 if mode == "parallel" else arguments.rounds or (2 if mode == "debate" else 1)
    usual = (replace(each, task=each.task.format(task=task)) for each in _DEFAULT_MEMBERS[mode])
    members = [
        Member(each) if isinstance(each, str) else each for each in arguments.members or usual
    ]
    if not task:
        raise ToolError("The task is empty. Say what the team is to do.")
    if len(members) > MAX_MEMBERS or not 1 <= rounds <= MAX_ROUNDS:
        raise ToolError(f"A team has up to {MAX_MEMBERS} members and 1 to {MAX_ROUNDS} rounds.")
    launcher.children.room_for(len(members))
    roles = _with_unique_names([_role(launcher, each, mode) for each in members])

    async def run() -> Output:
        for base in dict.fromkeys(filter(None, (role.base for role in roles))):
            await launcher.check_rules(context, base)
        cast, remark = await _assign_worktrees(launcher, roles, mode)
        speakers: list[_Participant] = []
        try:
            for role, member in zip(cast, members, strict=True):
                speakers.append(
                    _Participant(launcher.children.new(role), member.task.strip() or task)
                )
            await _run_rounds(launcher, speakers, mode, rounds, context.state.output_limit)
            text = await _result(launcher, speakers, context.state.output_limit - len(remark) - 100)
        finally:
            await asyncio.gather(*(speaker.child.close() for speaker in speakers))
        return Output(f"{text}\n\n{remark}".strip(), not any(speaker.said for speaker in speakers))

    return Action("read", f"{mode} ({', '.join(r.name for r in roles)}): {one_line(task)}", run)


def _role(launcher: Launcher, member: Member, mode: str) -> Role:
    """Returns a member's role, which can narrow the agent of that name and never widen it."""
    defined = launcher.definitions.get(member.name) if member.name.strip() else None
    base, turns = defined or launcher.role(DEFAULT), member.maxTurns or member.max_turns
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


async def _assign_worktrees(
    launcher: Launcher, roles: list[Role], mode: str
) -> tuple[list[Role], str]:
    writers = [role for role in roles if launcher.children.writes(role)]
    apart = mode == "parallel" and len(writers) > 1
    if not (apart or any(role.isolated for role in writers)):
        return roles, ""
    if not (why := await launcher.why_no_worktree()):
        return [replace(role, isolated=role.isolated or apart) for role in roles], ""
    if any(role.isolated for role in writers):
        raise ToolError(why)
    return roles, "[Without a git commit for worktrees, those who write worked one at a time.]"


async def _run_rounds(
    launcher: Launcher, speakers: list[_Participant], mode: str, rounds: int, room: int
) -> None:
    async def speak(speaker: _Participant, heard: dict[str, str]) -> None:
        share, task = room // max(len(heard), 1), speaker.task
        parts = (
            f"{n}:\n{report.clipped(t, share, launcher.workspace.spill)}" for n, t in heard.items()
        )
        if heard:
            task = report.prompt(mode.replace("-", "_")).format(task=task, said="\n\n".join(parts))
        speaker.last = await speaker.child.turn(task)
        if not speaker.last.is_error:
            speaker.said = speaker.last.result
            for other in speakers:
                if other is not speaker:
                    other.unheard[speaker.child.role.name] = speaker.said

    def hear(speaker: _Participant) -> dict[str, str]:
        heard, speaker.unheard = speaker.unheard, {}
        return heard

    for number in range(rounds):
        # With nothing new to hear, a member has nothing new to say.
        playing = (
            speaker for speaker in speakers if not speaker.out and (speaker.unheard or not number)
        )
        if mode == "round-robin":
            for speaker in playing:
                await speak(speaker, hear(speaker))
            continue
        try:
            async with asyncio.TaskGroup() as group:
                for speaker in playing:
                    group.create_task(speak(speaker, hear(speaker)))
        except ExceptionGroup as errors:  # the session's own trouble, such as a full disk
            raise errors.exceptions[0] from None


async def _result(launcher: Launcher, speakers: Sequence[_Participant], room: int) -> str:
    """Applies the members' worktrees in order, and returns each one's last answer and work."""
    sections, share = [], room // len(speakers) - 50
    for speaker in speakers:
        done = speaker.last is not None and speaker.last.outcome == "done"
        work = await speaker.child.finish(merge=done)
        failure = speaker.last.result if speaker.last and speaker.out else ""
        rest = report.clipped(f"{failure}\n\n{work}".strip(), share // 2, launcher.workspace.spill)
        said = report.clipped(speaker.said, share - len(rest), launcher.workspace.spill)
        head = f"## {speaker.child.role.name}{' (failed)' * speaker.out}"
        sections.append("\n\n".join(filter(None, (head, said, rest))))
    return "\n\n".join(sections)
