"""Offers Todo, a list that the model keeps for itself. Unlike a plan, nobody approves it."""

from typing import ClassVar, Literal

from msgspec import Struct

from kthulu.core.arguments import plain
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import Json, ToolDefinition
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.services import Services

MAX_ITEMS = 100
_TEXT_KEYS = ("content", "text", "step", "description", "title", "task")
"""Other agents' tools name an item's text in all these ways."""
_STATUSES: dict[str, Literal["pending", "in_progress", "done", "failed"]] = {
    "pending": "pending",
    "notstarted": "pending",
    "inprogress": "in_progress",
    "completed": "done",
    "done": "done",
    "failed": "failed",
    "blocked": "failed",
}
_ITEM = {
    "type": "object",
    "properties": {
        "content": {"type": "string"},
        "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]},
    },
    "required": ["content", "status"],
}


def create(services: Services) -> list[Extension]:
    return [Todo()]


class TodoArguments(Struct):
    todos: tuple[Json | str, ...]
    explanation: str = ""


class Todo(Extension, Tool):
    requires = "conversation"
    definition = ToolDefinition(
        "Todo",
        "Keep a to-do list for work of many steps. Send the whole list each time.",
        {
            "type": "object",
            "properties": {"todos": {"type": "array", "items": _ITEM}},
            "required": ["todos"],
        },
    )
    arguments = TodoArguments
    aliases = ("TodoWrite", "write_todos", "update_todo_list", "update_plan")
    argument_aliases: ClassVar = {"plan": "todos", "items": "todos"}

    async def prepare(self, arguments: TodoArguments, context: Context) -> Action:
        if len(arguments.todos) > MAX_ITEMS:
            raise ToolError(f"The list has at most {MAX_ITEMS} items. Make them larger.")
        steps = tuple(filter(None, map(_step, arguments.todos)))

        async def run() -> Output:
            context.emit(ev.Plan(steps, todo=True))
            return Output(f"{sum(step.status == 'done' for step in steps)} of {len(steps)} done.")

        return Action("read", one_line(arguments.explanation), run)

    async def before_model(self, context: Context) -> None:
        """Repeats an unfinished list once after a summary, which may have left it out."""
        summarized = False
        for event in reversed(context.state.standing()):
            summarized = summarized or isinstance(event, ev.Summary)
            if isinstance(event, ev.Note) and event.topic == "todo" and not summarized:
                return
            if isinstance(event, ev.Plan) and event.todo:
                if summarized and any(step.status != "done" for step in event.steps):
                    lines = (f"- [{step.status}] {step.text}" for step in event.steps)
                    context.emit(ev.Note("\n".join(["Your to-do list:", *lines]), "todo"))
                return


def _step(item: Json | str) -> ev.PlanStep | None:
    """Reads one item, or returns None for one that was cancelled."""
    values = {"content": item} if isinstance(item, str) else item
    text = next(filter(None, map(values.get, _TEXT_KEYS)), "")
    status = plain(str(values.get("status") or "pending"))
    if status in ("cancelled", "canceled"):
        return None
    if status not in _STATUSES or not str(text).strip():
        raise ToolError("Each item needs content, and a status: pending, in_progress or completed.")
    return ev.PlanStep(one_line(str(text), 500), _STATUSES[status])
