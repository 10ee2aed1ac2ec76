"""Drives a model that cannot use tools by itself. What comes out is ordinary tool calls.

A turn goes: find the code and Read it, change it, run a command if one was asked for, report.
Where it stands is read off the history, so nothing is lost in a resume.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import NamedTuple, get_args

from msgspec.structs import replace

from kthulu.guided import code
from kthulu.guided.asker import Asker
from kthulu.guided.changes import Changes
from kthulu.guided.plan import Plan
from kthulu.guided.project import Piece, Project
from kthulu.guided.repair import repair
from kthulu.guided.steps import Step, steps
from kthulu.guided.task import Intent, Task, instructions
from kthulu.guided.writer import Writer
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Event, Token
from kthulu.protocol.messages import Message, ToolCall
from kthulu.protocol.model import Chunk, Model, Profile, Reply, Request
from kthulu.protocol.trial import OpenTrials

MOST_CHOICES = 30
LONGEST_SHOWN = 3000
_PLAINLY_CHANGES = ("rename", "move", "option")
_CHANGING = ("Write", "Edit")


class _Planned(NamedTuple):
    task: Task
    project: Project
    parts: list[Step]

    @property
    def pieces(self) -> list[Piece]:
        return [piece for part in self.parts for piece in part.plan.pieces]

    def holds_for(self, later: Task) -> bool:
        """Its Reads have come back, and neither the prompt nor their files changed meanwhile."""
        before, now = ((each.text, each.said, each.recent) for each in (self.task, later))
        paths = {piece.path for piece in self.pieces}
        return before == now and bool(later.done) and not any(map(self.project.is_stale, paths))


class Guided:
    def __init__(self, inner: Model, project: Callable[[], Project], trials: OpenTrials) -> None:
        self._inner, self._project, self._trials = inner, project, trials
        self._unrelated: set[Piece] = set()
        self._planned: _Planned | None = None

    @property
    def profile(self) -> Profile:
        return self._inner.profile

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        asker = Asker(self._inner, events.put_nowait, instructions(request.messages))
        work = asyncio.create_task(self._reply(request, asker))
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield replace(work.result(), usage=asker.usage)
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _reply(self, request: Request, asker: Asker) -> Reply:
        if request.schema:
            return await asker.ask(replace(request, tools=(), tool_choice="auto"), "Thinking")
        if request.tool_choice == "none":
            return await asker.answer(_chat(request, ""), request.max_tokens or 300)
        task = Task(request.messages)
        made = [call.name for call, _ in task.done]
        refused = any(result.failed for _, result in task.done)
        changed = any(name in _CHANGING for name in made)
        earlier, self._planned = self._planned, None
        if refused or "Bash" in made or (changed and (task.failing or not task.wants_command)):
            asker.emit(Token(text := _report(task)))
            return Reply(text)
        if changed or task.intent == "command":
            return await _command(task, await asyncio.to_thread(self._project), asker)
        _, project, parts = current = await asyncio.to_thread(self._plan, task, earlier)
        planned = parts[0].plan
        if planned.pieces and not made:
            self._planned = current
            return Reply(calls=tuple(_reads(current.pieces)))
        intent: str | None = task.intent or ("change" if planned.kind in _PLAINLY_CHANGES else None)
        intent = intent or await asker.choose("kind", task.text[:400], get_args(Intent))
        if intent == "command":
            return await _command(task, project, asker)
        if intent != "change":
            shown = (f"{p.path}:\n{code.fenced(p.path, p.text)}\n" for p in planned.pieces)
            context = "".join(shown)[:LONGEST_SHOWN] if intent == "question" else ""
            return replace(await asker.answer(_chat(request, context)), cut_off=False)
        if planned.kind == "choose" and not planned.pieces:
            parts = [Step(task, await _anywhere(task, project, asker))]
        async with self._trials() as trials:
            writer = Writer(task, project, asker, trials)
            if planned.kind == "repair":
                await repair(writer, planned.suspects, self._unrelated)
            else:
                await Changes(writer).make(parts)
        return Reply(calls=_proposed(project))

    def _plan(self, task: Task, earlier: _Planned | None) -> _Planned:
        if earlier and earlier.holds_for(task):
            # A step that is the whole task has to be this very one: `Changes` goes by that.
            parts = [Step(task, p.plan) if p.task is earlier.task else p for p in earlier.parts]
            return _Planned(task, earlier.project, parts)
        project = self._project()
        return _Planned(task, project, steps(task, project))


def _proposed(project: Project) -> tuple[ToolCall, ...]:
    if not (calls := tuple(_edits(project))):
        raise ModelError(
            "The model wrote no usable change. Name the function, or use a larger model."
        )
    # Half of a move loses the code, and a Write over what was never seen loses that.
    held = list(filter(project.locked, (str(call.arguments["file_path"]) for call in calls)))
    if held and (calls[1:] or calls[0].name == "Write"):
        raise ModelError(
            f"Nothing was changed, since {held[0]} cannot be: it is read-only, protected, "
            "outside the project, or too large for this model."
        )
    return calls


def _reads(pieces: list[Piece]) -> Iterator[ToolCall]:
    """So that the user sees what the model is shown, and rules can refuse it."""
    for path in dict.fromkeys(piece.path for piece in pieces):
        own = [piece for piece in pieces if piece.path == path]
        start, end = min(p.start for p in own), max(p.end for p in own)
        yield ToolCall("Read", {"file_path": path, "offset": start + 1, "limit": end - start})


def _edits(project: Project) -> Iterator[ToolCall]:
    for path, old in project.changed.items():
        new = project.text(path)
        if not old and new:
            yield ToolCall("Write", {"file_path": path, "content": new})
        elif old and old != new:
            was, now = code.span(old, new)
            yield ToolCall("Edit", {"file_path": path, "old_string": was, "new_string": now})


async def _anywhere(task: Task, project: Project, asker: Asker) -> Plan:
    """No word of the task is in the project, so the model picks among real paths."""
    if named := [path for path in task.files(project.files)[0] if not project.text(path).strip()]:
        return Plan("create", [], tuple(named[:1]))
    paths = [path for path in project.sources if project.pieces(path)][:MOST_CHOICES]
    if not paths:
        raise ModelError("There is no code here to change. Name the file to create.")
    path = await asker.choose("place", "\n".join(paths) + f"\n\nTask: {task.text}", paths)
    return Plan("choose", project.pieces(path)[:MOST_CHOICES])


async def _command(task: Task, project: Project, asker: Asker) -> Reply:
    files = ", ".join(sorted(project.files, key=lambda path: path.count("/"))[:MOST_CHOICES])
    command = await asker.choose("command", f"Files: {files}\nTask: {task.text}")
    return Reply(calls=(ToolCall("Bash", {"command": command}),))


def _chat(request: Request, context: str) -> list[Message]:
    """The last exchange in plain words, and the new message with whatever was attached to it."""
    *before, last = (m for m in request.messages if m.role in ("user", "assistant") and not m.calls)
    plain = [Message(m.role, (m.prompt or m.content)[:600]) for m in before[-2:]]
    said = last.prompt if context and last.prompt else last.content
    return [*plain, Message("user", context + said[-2 * LONGEST_SHOWN :])]


def _report(task: Task) -> str:
    """From the record, since a small model claims what it pleases."""
    changed, lines = list[str](), list[str]()
    for call, result in task.done:
        path = str(call.arguments.get("file_path"))
        if call.name == "Bash":
            lines.append(f"`{call.arguments.get('command')}`:\n{code.fenced('', result.content)}")
        elif result.failed:
            verb = "change" if call.name in _CHANGING else "read"
            reason = ". ".join(result.content.partition("\n")[0].split(". ")[:2]).rstrip(".")
            lines.append(f"Could not {verb} {path}. {reason}.")
        elif call.name in _CHANGING:
            changed.append(path)
    return "\n\n".join([f"Changed {', '.join(changed)}."] * bool(changed) + lines)
