"""Fails a turn in which an edit needed approval, and nobody was there to give it."""

from pathlib import Path
from typing import NamedTuple

from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension, Halt
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action
from kthulu.services import Services

MAX_NAMED = 3


def create(services: Services) -> list[Extension]:
    return [UnapprovedEdits(services)]


class _Refusal(NamedTuple):
    what: str
    paths: set[Path]
    """Writing these would make up for it. If there are none, nothing would."""
    is_edit: bool = True


class UnapprovedEdits(Extension):
    """A sub-agent's refused edit counts against the user's turn, and not against its own."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._judged: dict[str, tuple[ToolCall, Action]] = {}
        self._refused: list[_Refusal] = []

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        self._judged[call.id] = call, action

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult) and (judged := self._judged.pop(event.call_id, None)):
            call, action = judged
            if event.refused == "nobody" and (refusal := self._refusal(call, action)):
                self._services.top.find(UnapprovedEdits)._refused.append(refusal)
            elif action.effect == "write" and not event.is_error:
                self._services.top.find(UnapprovedEdits)._note_written(action.paths)
        elif isinstance(event, ev.TurnComplete):
            self._refused.clear()

    async def before_end(
        self, context: Context, reply: ev.AssistantMessage, halt: Halt | None
    ) -> Halt | None:
        if not (refused := list(dict.fromkeys(each.what for each in self._refused))):
            return None
        more = f" and {len(refused) - MAX_NAMED:,} more" if refused[MAX_NAMED:] else ""
        kind = "edits" if all(each.is_edit for each in self._refused) else "calls"
        return Halt(
            f"Not done: the {kind} need approval ({', '.join(refused[:MAX_NAMED])}{more}). "
            "Give --yes, or an allow rule.",
            "failed",
        )

    def _refusal(self, call: ToolCall, action: Action) -> _Refusal | None:
        """A tool that does not say what it runs may write, as an MCP server's does."""
        if action.effect == "read" or action.outside_project or action.claims_to_read:
            return None
        what = f"{call.name} {one_line(action.summary, 60)}".rstrip()
        if action.effect == "write":
            return _Refusal(what, set(action.paths))
        if not action.command:
            may_write = action.effect != "network" or call.name.startswith("mcp__")
            return _Refusal(what, set(), is_edit=False) if may_write else None
        from kthulu.workspace.changes.command_paths import edited_paths, only_unlinks

        if not (paths := edited_paths(action.command, self._services.workspace.guard)):
            return None
        return _Refusal(what, set() if only_unlinks(action.command) else paths)

    def _note_written(self, paths: tuple[Path, ...]) -> None:
        """Forgets a refusal once the model has written its files in a way that is allowed."""
        for refusal in [each for each in self._refused if each.paths]:
            refusal.paths.difference_update(paths, *(path.parents for path in paths))
            if not refusal.paths:
                self._refused.remove(refusal)
