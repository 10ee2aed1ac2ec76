"""Shows a small model the code that a prompt is about, and narrows its calls to what fits.

Left to itself it finds no code, replaces half a word, or prints the change and stops. It still
chooses every call, and once it has looked elsewhere its calls are its own.
"""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.core.prompts import read_prompt
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import Json, Message, ToolCall, ToolDefinition
from kthulu.protocol.model import Form
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services

if TYPE_CHECKING:
    from kthulu.guided.excerpts import Excerpt
    from kthulu.guided.project import Piece, Project
    from kthulu.guided.task import Task

KINDS = ("question", "command", "rename", "delete", "new_file", "edit")
MOST_FORCED = 3
"""Replies in a row that must be calls though none changes anything. Then it may say why."""
TEMPERATURE = 0.2
_FAILURES = ("verification", "attempt", "claim", "weakened")
"""The topics of the notes after which a change is owed again."""


def create(services: Services) -> list[Extension]:
    def view() -> "Project":
        from kthulu.guided.driver import project

        return project(services.workspace.guard, unasked=True)

    return [Narrowing(services.workspace.root, view)]


class Narrowing(Extension):
    def __init__(self, root: Path, project: "Callable[[], Project]") -> None:
        self._root, self._project = root, project
        self._begin()

    def _begin(self) -> None:
        self._task: Task | None = None
        self._kind = ""
        self._shown: list[Excerpt] = []
        self._renamed: tuple[str, list[str]] | None = None
        self._forced = self._attempts = 0
        self._latest: list[tuple[str, Json]] = []
        """The last two calls."""
        self._acted = self._looked = self._refused = self._stumbled = False
        self._afresh = False

    async def on_prompt(self, context: Context, prompt: str) -> str:
        self._begin()
        if not context.state.profile.text_calls or Path.home().is_relative_to(self._root):
            return prompt
        from kthulu.guided.excerpts import excerpts
        from kthulu.guided.task import Task

        *history, last = context.state.request().messages
        notes = last.content if last.role == "user" and not last.prompt else ""
        task = Task((*history, Message("user", f"{notes}\n\n{prompt}", prompt=prompt)))
        found = await asyncio.to_thread(lambda: excerpts(task, self._project()))
        for each in found:
            id, count = f"attach-{os.urandom(4).hex()}", each.text.count("\n") - 2
            context.emit(ev.ToolStarted(id, "Attach", {"file_path": each.path}, each.path))
            context.emit(ev.ToolResult(id, "Attach", f"{count:,} line{'s' * (count != 1)}"))
        if found:
            context.emit(ev.Note(well_formed("\n\n".join(each.text for each in found)), "evidence"))
        self._task, self._shown = task, [each for each in found if each.pieces]
        return prompt

    async def before_model(self, context: Context) -> None:
        if not (self._task and context.state.profile.text_calls and context.state.mode == "act"):
            return
        if not self._kind:
            self._kind = await self._classify(context)
        if self._kind == "question" or self._refused:
            return
        if self._afresh and self._task.failing and (place := self._suspect()):
            context.emit(ev.Note(f"The fault may be in {place.name}, in {place.path}.", "evidence"))
        self._afresh = False
        tools = {tool.name: tool for tool in context.state.request().tools}
        calls, owed = await asyncio.to_thread(self._calls, tools)
        if len(self._latest) == 2 and self._latest[0] == self._latest[1]:  # it would go on so
            others = (each for each in calls or tools.values() if each.name != self._latest[0][0])
            calls = tuple(others)
        self._forced += owed
        form: Form = "call" if owed and self._forced <= MOST_FORCED else "brief"
        form = "step" if form == "brief" and self._kind == "command" else form
        # A likely reply first. Once that has failed, another has to be possible.
        low = min(TEMPERATURE, context.state.profile.sampling.get("temperature", TEMPERATURE))
        context.emit(ev.ReplyForm(form, calls, None if self._stumbled else low))

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if action.effect == "read":
            self._looked, self._renamed = True, None
        if self._kind == "command" or (action.effect == "write" and not output.is_error):
            self._acted, self._forced = True, 0
            offered = not (self._looked or output.is_error)
            if offered and call.arguments.get("replace_all"):
                self._renamed = call.arguments["old_string"], [call.arguments["new_string"]]
        return output

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult):
            self._refused |= bool(event.refused)
            self._stumbled |= event.is_error
        elif isinstance(event, ev.AssistantMessage):
            self._latest = [*self._latest, *((c.name, c.arguments) for c in event.calls)][-2:]
        elif isinstance(event, ev.Note) and event.topic in _FAILURES:
            self._acted, self._forced, self._stumbled = False, 0, True
            if event.topic == "attempt":
                self._attempts, self._afresh = self._attempts + 1, True
                self._looked, self._renamed, self._latest = False, None, []

    async def _classify(self, context: Context) -> str:
        from kthulu.core.choice import choose

        if self._task and self._task.failing:  # the checks will say whether a change is owed
            return "edit"
        kind = await choose(context, read_prompt(__file__, "request"), "kind", KINDS)
        if kind:
            context.emit(ev.Intent(kind, change_owed=kind not in ("question", "command")))
        return kind or "question"

    def _calls(self, tools: dict[str, ToolDefinition]) -> tuple[tuple[ToolDefinition, ...], bool]:
        """Those that the next reply may make, or none for all; and whether one is owed."""
        from kthulu.guided.narrowing import calls

        assert self._task is not None
        task, project, kind = self._task, self._project(), self._kind
        named, new_files = task.files(project.files)
        reading = calls.reading(tools, project, self._shown, named)
        if self._renamed and self._acted:
            rest = calls.renaming(tools, project, *self._renamed)
            return rest or reading, bool(rest)
        owed, creating = not self._acted, calls.creating(tools, new_files)
        if self._looked or not (self._shown or creating):
            return (), owed
        if self._forced >= MOST_FORCED - 1:  # what was shown may be the wrong part of its file
            reading = (tools["Read"],)
        if task.failing:
            return self._guesses(tools, project, task.failing) or reading, owed
        found = calls.editing(tools, project, self._shown, first=owed)
        if not owed:
            return (*creating, *found, *reading, tools["Bash"]), False
        # The model often takes one kind for another, so few kinds rule anything out.
        renames = calls.renames(tools, project, task, sure=kind == "rename")
        if renames and kind == "rename":
            return renames, True
        if creating and kind == "new_file":
            found = ()
        if kind in ("delete", "command"):
            found += calls.deleting(tools, project, self._shown)
        others = {"new_file": () if creating else ("Write",), "command": ("Bash", "Use")}
        found += tuple(tools[name] for name in others.get(kind, ()))
        return (*renames, *creating, *found, *reading), True

    def _guesses(
        self, tools: dict[str, ToolDefinition], project: "Project", failure: str
    ) -> tuple[ToolDefinition, ...]:
        """At a failing test. No Read, since many guesses are tried in the time of one long file."""
        from kthulu.guided.narrowing import calls

        suspect, turn = self._suspect(), self._attempts % 3
        shown = [each for each in self._shown if not suspect or suspect in each.pieces]
        # Asked for a whole function, it often names the cause and copies the code unchanged.
        if suspect and turn != 2 and self._forced < MOST_FORCED - 1:
            quoted = "" if turn else failure
            if line := calls.one_line(tools, project, project.current(suspect), quoted):
                return line
        return calls.editing(tools, project, shown, first=True)

    def _suspect(self) -> "Piece | None":
        """Each attempt at a failing test has its own, or the model would make one guess again."""
        places = [piece for each in reversed(self._shown) for piece in each.pieces if piece.name]
        # The likeliest gets every other attempt.
        turns = [place for other in places[1:] for place in (places[0], other)] or places
        return turns[self._attempts % len(turns)] if turns else None
