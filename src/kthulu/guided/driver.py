"""Drives a model that cannot use tools by itself. What comes out is ordinary tool calls.

A turn has up to four replies: Read the code, change it, run a command, report. The log says which
one is next, so nothing is lost in a resume.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from kthulu.guided import intent
from kthulu.guided.asker import Asker
from kthulu.guided.draft import MAX_CHOICES, Draft
from kthulu.guided.plan import Plan, has_nothing_to_fix, plan
from kthulu.guided.questions import UNUSABLE
from kthulu.guided.task import Task, current_task
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ModelError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Message, ToolCall, Usage
from kthulu.protocol.model import Chunk, Model, Profile, Reply, Request
from kthulu.services import Services
from kthulu.solver import code
from kthulu.solver.listing import open_project
from kthulu.solver.project import Piece, Project
from kthulu.workspace.guard import Guard

MAX_SHOWN = 3000
"""Characters of code that a question is answered from."""
_CHANGING = ("Write", "Edit")


@dataclass
class _Requests:
    """Sends the requests that make up one reply, and adds up their usage."""

    model: Model
    emit: Callable[[ev.Event], object]
    guard: Guard
    usage: Usage = field(default_factory=Usage)

    async def send(self, request: Request, activity: str | None) -> Reply:
        request, reply, tokens = self.guard.masker(request), Reply(), 0
        async with aclosing(self.model.stream(request)) as stream:
            async for chunk in stream:
                if isinstance(chunk, Reply):
                    reply = chunk
                elif isinstance(chunk, ev.Token) and activity:
                    self.emit(ev.Progress(activity, tokens := tokens + 1, unit="tokens"))
                elif activity is not None or not isinstance(chunk, ev.Token):
                    self.emit(chunk)
        self.emit(ev.Exchange(request, reply.text))
        self.usage += reply.usage
        return reply


class GuidedModel:
    def __init__(
        self, inner: Model, context: Context, guard: Guard, services: Services | None = None
    ) -> None:
        """Without `services` it tries nothing in a copy."""
        # A sub-agent is given its parent's model, and needs only the connection in it.
        self._inner: Model = inner._inner if isinstance(inner, GuidedModel) else inner
        self._context, self._guard, self._services = context, guard, services
        self._planned: tuple[float, Project, Plan] | None = None
        """The plan whose Reads are under way, with the time of its prompt."""

    @property
    def profile(self) -> Profile:
        return self._inner.profile

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        events: asyncio.Queue[ev.Event | None] = asyncio.Queue()
        requests = _Requests(self._inner, events.put_nowait, self._guard)
        work = asyncio.create_task(self._reply(request, requests))
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield replace(work.result(), usage=requests.usage)
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _reply(self, request: Request, requests: _Requests) -> Reply:
        if request.schema:
            plain = tuple(m for m in request.messages if m.role != "tool" and not m.calls)
            request = replace(request, messages=plain, tools=(), tool_choice="auto")
            return await requests.send(request, "Thinking")
        state = self._context.state
        asker = Asker(requests.send, requests.emit, state)
        if request.tool_choice == "none":
            return await asker.answer(_chat(request, ""), request.max_tokens or 300)
        task = current_task(state.standing())
        if task.intent is None:  # asking failed before; an error now takes the usual path
            send = partial(requests.send, activity="Thinking")
            self._context.emit(await intent.ask(send, task.text))
            task = current_task(state.standing())
        if task.action == intent.UNKNOWN:
            raise ModelError(UNUSABLE)
        made = [call.name for call, _ in task.done]
        changed = any(name in _CHANGING for name in made)
        then_run = task.intent and task.intent.then_run
        if "Bash" in made or any(r.is_error for _, r in task.done) or (changed and not then_run):
            asker.emit(ev.Token(text := _report(task)))
            return Reply(text)
        if changed or task.action == "command":
            return await _command(task, await asyncio.to_thread(open_project, self._guard), asker)
        project, planned = await asyncio.to_thread(self._plan, task)
        if planned.pieces and not made:
            self._planned = task.started, project, planned
            return Reply(calls=tuple(_reads(planned.pieces)))
        if planned.kind == "answer":
            if task.action == "remark" and planned.pieces:
                asker.emit(ev.Notice("The model took that as a remark, so nothing is changed."))
            shown = "".join(f"{p.path}:\n{code.fenced(p.path, p.text)}\n" for p in planned.pieces)
            return replace(await asker.answer(_chat(request, shown[:MAX_SHOWN])), cut_off=False)
        draft = Draft(task, project, asker, self._context, self._services)
        return Reply(calls=await draft.calls(planned))

    def _plan(self, task: Task) -> tuple[Project, Plan]:
        """The plan from before the Reads holds, unless one of its files has changed since."""
        earlier, self._planned = self._planned, None
        if earlier and earlier[0] == task.started and task.done:
            _, project, planned = earlier
            if not any(map(project.is_stale, {piece.path for piece in planned.pieces})):
                return project, planned
        project = open_project(self._guard)
        planned = plan(task, project)
        if has_nothing_to_fix(task, planned):
            raise ModelError(
                "Nothing was changed, since no check was seen to fail. Name the function and what "
                "is wrong with it, or name the test command in verify.commands."
            )
        return project, planned


def _reads(pieces: Sequence[Piece]) -> Iterator[ToolCall]:
    """These calls let the user see what the model is shown, and let rules refuse it."""
    for path in dict.fromkeys(piece.path for piece in pieces):
        own = [piece for piece in pieces if piece.path == path]
        start, end = min(p.start for p in own), max(p.end for p in own)
        yield ToolCall("Read", {"file_path": path, "offset": start + 1, "limit": end - start})


async def _command(task: Task, project: Project, asker: Asker) -> Reply:
    files = ", ".join(sorted(project.files, key=lambda path: path.count("/"))[:MAX_CHOICES])
    command = await asker.choose("command", f"Files: {files}\nTask: {task.text}")
    return Reply(calls=(ToolCall("Bash", {"command": command}),))


def _chat(request: Request, context: str) -> list[Message]:
    """Returns the last exchange in plain words, then the new message with its attachments."""
    *before, last = (m for m in request.messages if m.role in ("user", "assistant") and not m.calls)
    plain = [Message(m.role, (m.prompt or m.content)[:600]) for m in before[-2:]]
    said = last.prompt if context and last.prompt else last.content
    return [*plain, Message("user", context + said[-2 * MAX_SHOWN :])]


def _report(task: Task) -> str:
    """The report comes from the log, since a small model claims what it pleases."""
    changed, lines = list[str](), list[str]()
    for call, result in task.done:
        path = str(call.arguments.get("file_path"))
        if call.name == "Bash":
            lines.append(f"`{call.arguments.get('command')}`:\n{code.fenced('', result.content)}")
        elif result.is_error:
            verb = "change" if call.name in _CHANGING else "read"
            reason = ". ".join(result.content.partition("\n")[0].split(". ")[:2]).rstrip(".")
            lines.append(f"Could not {verb} {path}. {reason}.")
        elif call.name in _CHANGING:
            changed.append(path)
    return "\n\n".join([f"Changed {', '.join(changed)}."] * bool(changed) + lines)
