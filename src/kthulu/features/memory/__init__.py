"""Keeps notes between sessions: an index in the opening, the Memory tool, and `/memory`."""

import re
from collections.abc import Iterator, Sequence
from glob import glob

from kthulu.config.home import claude_home, home
from kthulu.config.project import repo_root
from kthulu.core.listings import append_changes, listing_note
from kthulu.core.tokens import text_tokens
from kthulu.features.memory.notes import SCOPES, MemoryNote, MemoryStore, Scope, checked, name_for
from kthulu.features.memory.tool import TAG, MemoryTool, gist
from kthulu.protocol import events as ev
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Command, Context, Extension
from kthulu.protocol.text import one_line, split_word, well_formed
from kthulu.protocol.tool import Tool
from kthulu.services import Finding, Services

SHARE, MAX_INDEX_TOKENS = 0.04, 2000
_HEADING = "Notes from earlier sessions; they may be out of date. Memory reads any that is cut."
_USAGE = "/memory show NAME, add [--user] TEXT, forget NAME"
DOCTOR_TOPIC = "Context"


def create(services: Services) -> list[Extension]:
    return [Memory(services)] if services.settings.memory.enabled else []


def findings(services: Services) -> Iterator[Finding]:
    if not services.settings.memory.enabled:
        return
    notes = MemoryStore(root := services.workspace.root)
    yield True, f"Notes: {len(notes.all())}, under {home() / 'memory'}"
    yield from ((False, problem) for problem in notes.problems)
    name = re.sub(r"[^A-Za-z0-9]", "-", str(repo_root(root)))
    theirs, ours = claude_home() / "projects" / name / "memory", notes.folder("project")
    files = glob("*.md", root_dir=theirs)
    if files and not any((ours / each).exists() for each in files):
        yield False, f"Claude Code's notes in {theirs} are not read. Copy them into {ours}"


class Memory(Extension):
    def __init__(self, services: Services) -> None:
        self._notes, self._warn = MemoryStore(services.workspace.origin), services.warn_once
        self._review = False

    def tools(self) -> Sequence[Tool]:
        return (MemoryTool(self._notes),)

    def commands(self) -> Sequence[Command]:
        text, verbs = "Show or change what is kept between sessions", ("show", "add", "forget")
        return (Command("memory", text, self._command, verbs),)

    async def opening(self, context: Context) -> str | ev.Note:
        notes = self._notes.all()
        index = _index(notes, context.state.profile.window)
        more = f" Its list has {len(notes) - len(index)} more." * (len(notes) > len(index))
        return listing_note(TAG, _HEADING + more, index) if notes else ""

    def on_event(self, event: ev.Event) -> None:
        self._review |= isinstance(event, ev.UserMessage | ev.Summary | ev.Rewind)

    async def before_model(self, context: Context) -> None:
        if not self._review:
            return
        self._review, notes = False, self._notes.all()
        index = _index(notes, context.state.profile.window)
        append_changes(context, TAG, "Notes that changed:", index, {each.label for each in notes})
        self._warn(self._notes.problems)

    async def _command(self, context: Context, arguments: str) -> str:
        verb, rest = split_word(arguments)
        match verb.lower(), bool(rest):
            case "" | "list", False:
                return self._overview()
            case "show", True:
                note = self._found(rest)
                return f"{note.path}\n\n{note.text}"
            case "add", True:
                return await self._add(rest)
            case "forget", True:
                async with self._notes.locked():
                    note = self._found(rest)
                    note.path.unlink(missing_ok=True)
                return f"Forgot {note.label}, which said:\n{note.text}"
        raise UsageError(f"Use one of {_USAGE}.")

    async def _add(self, words: str) -> str:
        scope: Scope = "user" if words.split()[0] == "--user" else "project"
        text = checked(words.removeprefix("--user") if scope == "user" else words)
        async with self._notes.locked():
            same = (each for each in self._notes.all() if (each.scope, each.text) == (scope, text))
            note = next(same, None) or self._notes.add(scope, name_for(text), text)
        return f"Saved as {note.label}."

    def _found(self, name: str) -> MemoryNote:
        if note := self._notes.find(name):
            return note
        raise UsageError(f"There is no note {one_line(name, 60)}. /memory lists them.")

    def _overview(self) -> str:
        self._notes.problems.clear()
        notes, lines = self._notes.all(), []
        for scope, title in zip(SCOPES, ("This project", "All projects"), strict=True):
            lines.append(f"{title}: {self._notes.folder(scope)}")
            own = [f"  {n.name}: {one_line(gist(n), 80)}" for n in notes if n.scope == scope]
            lines += own or ["  No notes."]
        ending = f"{_USAGE}. You may also edit the files."
        return well_formed("\n".join([*lines, *self._notes.problems, ending]))


def _index(notes: Sequence[MemoryNote], window: int) -> dict[str, str]:
    """Returns the latest notes that fit, by turns, so that neither scope crowds out the other."""
    ranked = [pair for s in SCOPES for pair in enumerate(n for n in notes if n.scope == s)]
    room, index = min(window * SHARE, MAX_INDEX_TOKENS), {}
    for _, note in sorted(ranked, key=lambda pair: pair[0]):
        if (room := room - text_tokens(f"- {note.label}: {gist(note)}\n")) < 0:
            break
        index[note.label] = gist(note)
    return dict(sorted(index.items()))
