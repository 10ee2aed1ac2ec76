"""The narrowing of one prompt's replies. How far the work has come is read from the log."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from kthulu.guided.asker import Asker
from kthulu.guided.draft import Draft
from kthulu.guided.narrowing import calls
from kthulu.guided.narrowing.excerpts import Excerpt, excerpts
from kthulu.guided.plan import Plan, has_nothing_to_fix, plan
from kthulu.guided.task import Task, current_task
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ModelError
from kthulu.protocol.extension import Context, State
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Form, Reply, Request
from kthulu.protocol.text import well_formed
from kthulu.services import Services
from kthulu.solver.listing import open_project
from kthulu.solver.project import Project

MAX_FORCED = 3
"""Replies in a row that must be calls though none changes anything. Then it may say why."""
TEMPERATURE = 0.2
MAX_REPEATED = 500
"""A prompt of up to this many characters is repeated after the code that it is about."""
SPARE_TOKENS, FILE_TOKENS = 400, 3000
"""A held call may be this much longer than the code that was shown, or as long as a new file."""
_CHANGING = ("Define", "Edit", "Write")
_NEED_NO_CONTEXT = ("repair", "rename", "move", "move_file", "remove", "remove_file")


@dataclass
class NarrowedTurn:
    project: Project
    plan: Plan
    shown: list[Excerpt]
    draft: tuple[ToolCall, ...] = ()
    """These calls are made in the place of the model's first reply."""

    @classmethod
    async def begin(cls, services: Services, context: Context) -> "NarrowedTurn":
        """Drafts the change where it can, and shows the model the code."""
        task = current_task(context.state.standing())
        project = await asyncio.to_thread(open_project, services.workspace.guard, unasked=True)
        planned = await asyncio.to_thread(plan, task, project)
        asker = Asker(partial(_send, context), context.emit, context.state)
        draft = Draft(task, project.variant({}), asker, context, services)
        made: tuple[ToolCall, ...] = ()
        if _can_draft(task, planned, context.state):
            with suppress(ModelError):  # the model then makes its own calls
                made = await draft.calls(planned)
        planned = planned._replace(pieces=draft.suspects or planned.pieces)
        found = await asyncio.to_thread(excerpts, task, project, planned)
        _show(context, task, found)
        return cls(project, planned, [each for each in found if each.pieces], made)

    async def narrow(self, context: Context) -> None:
        """Holds the next reply to the calls that make sense now."""
        task, request = current_task(context.state.standing()), context.state.request()
        wants_work = task.action == "command" or (task.intent and task.intent.change_owed)
        was_refused = any(result.refused for _, result in task.done)
        if not wants_work or was_refused or has_nothing_to_fix(task, self.plan):
            return
        tools = {tool.name: tool for tool in request.tools}
        allowed, owed = await asyncio.to_thread(self._allowed, task, tools)
        latest = [(call.name, call.arguments) for call, _ in task.done[-2:]]
        if len(latest) == 2 and latest[0] == latest[1]:  # it would go on repeating that call
            allowed = tuple(each for each in allowed or request.tools if each.name != latest[0][0])
        form: Form = "step" if task.action == "command" else "brief"
        if (owed and _idle_replies(task) < MAX_FORCED) or request.form == "call":
            form = "call"
        # A likely reply comes first. Once that has failed, another has to be possible.
        low = min(TEMPERATURE, context.state.profile.sampling.get("temperature", TEMPERATURE))
        has_failed = _checks_failed(task) or any(result.is_error for _, result in task.done)
        max_tokens = SPARE_TOKENS + sum(len(each.text) for each in self.shown) // 2
        if not allowed or any(tool.name == "Write" for tool in allowed):
            max_tokens = FILE_TOKENS
        context.emit(ev.ReplyForm(form, allowed, None if has_failed else low, max_tokens))

    def _allowed(self, task: Task, tools: calls.Tools) -> tuple[calls.Calls, bool]:
        """Returns the calls that the next reply may make (none means any), and if one is owed."""
        project, planned, names = self.project, self.plan, [call.name for call, _ in task.done]
        project.reload(str(call.arguments.get("file_path", "")) for call, _ in task.done)
        is_command = task.action == "command" or any(call.name == "Bash" for call in self.draft)
        owed = not (names if is_command else any(r.diff for _, r in task.done))
        reading = calls.reading(tools, project, self.shown, task.named_files(project.files))
        creating = calls.creating(tools, planned.names if planned.kind == "create" and owed else ())
        has_looked = any(name not in (*_CHANGING, "Bash") for name in names)
        if has_looked or not (self.shown or creating):
            return (), owed
        if not owed and planned.kind == "create":  # the code that was shown is only a pattern
            return (*reading, tools["Bash"]), False
        if _idle_replies(task) >= MAX_FORCED - 1:  # the wrong part of a file may have been shown
            reading = (tools["Read"],)
        editing = calls.editing(tools, project, self.shown, first=owed or _checks_failed(task))
        if not owed:
            return (*editing, *reading, tools["Bash"]), False
        if creating:
            return (*creating, *reading), True
        # The model may have mistaken the action, so few actions rule an ordinary edit out.
        if task.action == "add_file":
            editing += (tools["Write"],)
        if task.action == "command" or planned.kind in ("move_file", "remove_file"):
            editing += (tools["Bash"], tools["Use"])
        return (*editing, *reading), True


def _can_draft(task: Task, planned: Plan, state: State) -> bool:
    """A draft sees only the prompt, which may refer to an image or to what was said before."""
    is_owed = task.intent and task.intent.change_owed and not has_nothing_to_fix(task, planned)
    has_context = any(m.images or m.role == "assistant" for m in state.request().messages)
    stands_alone = planned.kind in _NEED_NO_CONTEXT or not has_context
    is_misread = task.action == "add_file" and planned.kind in ("choose", "rewrite")
    return bool(is_owed) and stands_alone and not is_misread and state.mode == "act"


async def _send(context: Context, request: Request, activity: str | None) -> Reply:
    if activity:
        context.emit(ev.Progress(activity))
    return await context.aside(replace(request, reasoning_tokens=0))


def _show(context: Context, task: Task, found: list[Excerpt]) -> None:
    for each in found:
        id, count = f"attach-{os.urandom(4).hex()}", each.text.count("\n") - 2
        context.emit(ev.ToolStarted(id, "Attach", {"file_path": each.path}, each.path))
        context.emit(ev.ToolResult(id, "Attach", f"{count:,} line{'s' * (count != 1)}"))
    if found:
        # A small model answers what it has read last.
        again = [task.text] if len(task.text) <= MAX_REPEATED else []
        text = "\n\n".join([*(each.text for each in found), *again])
        context.emit(ev.Note(well_formed(text), "evidence"))


def _idle_replies(task: Task) -> int:
    """Counts the replies since the last one that changed a file."""
    since = takewhile(lambda e: not (isinstance(e, ev.ToolResult) and e.diff), task.events[::-1])
    return sum(isinstance(event, ev.AssistantMessage) for event in since)


def _checks_failed(task: Task) -> bool:
    after = (e for e in task.events if isinstance(e, ev.Verification) and not e.before)
    return any(not check.passed for event in after for check in event.checks)
