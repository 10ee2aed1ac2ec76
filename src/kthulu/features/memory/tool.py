"""The Memory tool, by which the model saves and reads notes."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kthulu.core.listings import entries_in_view
from kthulu.features.memory import notes
from kthulu.features.memory.notes import MemoryNote, MemoryStore, Scope
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, Tool, define

TAG = "memory-index"
WIDTH = 200
"""A note's line in the index is cut to this. Most notes fit whole, and need no reading."""


class Arguments(Struct):
    action: Literal["save", "read", "list", "forget"]
    name: str = ""
    text: str = ""
    scope: Annotated[Scope | None, Meta(description="user: for all projects")] = None


class MemoryTool(Tool):
    definition = define(
        "Memory",
        "Notes for later sessions. Save what the user asks you to remember, and lasting facts "
        "that the code does not show: one to a note, gist first. Saving to a name replaces it.",
        Arguments,
    )
    arguments = Arguments
    aliases = ("save_memory", "remember")
    argument_aliases = (
        dict.fromkeys(("command", "operation"), "action")
        | dict.fromkeys(("content", "fact", "note", "value"), "text")
        | dict.fromkeys(("key", "title", "topic"), "name")
    )

    def __init__(self, store: MemoryStore) -> None:
        self._store = store
        self._known: dict[str, str] = {}
        """This holds each note as the model last saw it."""

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        if arguments.action == "save":
            text = notes.checked(arguments.text)
            scope, name = notes.split_label(arguments.name or notes.name_for(text), arguments.scope)
            present = self._store.find(name, scope)
            scope = present.scope if present and arguments.name else scope or "project"
            save = partial(self._save, context, scope, name, text, named=bool(arguments.name))
            return _change(scope, f"save {scope}/{name}: {one_line(text, 60)}", save, text)
        if arguments.action == "list" or (arguments.action == "read" and not arguments.name):
            return Action("read", "list", partial(self._list, arguments.scope))
        if (note := self._store.find(arguments.name, arguments.scope)) is None:
            names = one_line(", ".join(each.label for each in self._store.all()), 1000)
            missing = one_line(arguments.name)
            raise ToolError(f"There is no note {missing!r}. Notes: {names or 'none'}.")
        if arguments.action == "read":
            return Action("read", f"read {note.label}", partial(self._read, note))
        return _change(note.scope, f"forget {note.label}", partial(self._forget, note), note.text)

    async def _list(self, scope: Scope | None) -> Output:
        found = [each for each in self._store.all() if scope in (None, each.scope)]
        self._known |= {each.label: each.text for each in found if len(each.text) <= WIDTH}
        return Output("\n".join(f"- {each.label}: {gist(each)}" for each in found) or "No notes.")

    async def _read(self, note: MemoryNote) -> Output:
        self._known[note.label] = note.text
        return Output(note.text)

    async def _save(
        self, context: Context, scope: Scope, name: str, text: str, *, named: bool
    ) -> Output:
        async with self._store.locked():
            note = self._store.find(name, scope)
            if note is None or (not named and note.text != text):
                note = self._store.add(scope, name, text)
            elif note.text == text or self._has_seen(context, note):
                note = self._store.write(note, text)
            else:
                self._known[note.label] = note.text
                raise ToolError(
                    f"Not saved: {note.label} has text that you have not seen. Save again with "
                    f"what still holds of it, or use another name.\n\n{note.text}"
                )
        self._known[note.label] = text
        return Output(f"Saved as {note.label}.")

    async def _forget(self, note: MemoryNote) -> Output:
        async with self._store.locked():
            if self._store.find(note.label) not in (note, None):
                raise ToolError(f"Not forgotten: {note.label} has just changed. Read it again.")
            note.path.unlink(missing_ok=True)
        return Output(f"Forgot {note.label}, which said:\n{note.text}")

    def _has_seen(self, context: Context, note: MemoryNote) -> bool:
        entry = entries_in_view(context.state, TAG).get(note.label)
        whole_in_index = entry is not None and len(note.text) <= WIDTH and entry.text == gist(note)
        return whole_in_index or self._known.get(note.label) == note.text


def gist(note: MemoryNote) -> str:
    """Returns a note's line for the index, skipping front matter from another agent."""
    return one_line(re.sub(r"(?s)\A---\n.*?\n---\n", "", note.text), WIDTH)


def _change(
    scope: Scope, summary: str, run: Callable[[], Awaitable[Output]], detail: str
) -> Action:
    """A note for the user reaches every project, so what one repository says must not plant it."""
    return Action(
        "write", summary, run, detail=detail, granted=scope == "project", outside_project=True
    )
