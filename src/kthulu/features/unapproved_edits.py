"""Fails a turn in which an edit needed approval, and nobody was there to give it."""

from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension, Halt
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action
from kthulu.services import Services

MAX_NAMED = 3


def create(services: Services) -> list[Extension]:
    return [UnapprovedEdits(services)]


class UnapprovedEdits(Extension):
    """A sub-agent's refused edit counts against the user's turn, and not against its own."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._judged: dict[str, tuple[ToolCall, Action]] = {}
        self._refused: list[str] = []

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> None:
        self._judged[call.id] = call, action

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult) and (judged := self._judged.pop(event.call_id, None)):
            call, action = judged
            if event.refused == "nobody" and self._is_edit(call, action):
                what = f"{call.name} {one_line(action.summary, 60)}".rstrip()
                self._services.top.find(UnapprovedEdits)._refused.append(what)
        elif isinstance(event, ev.TurnComplete):
            self._refused.clear()

    async def before_end(
        self, context: Context, reply: ev.AssistantMessage, halt: Halt | None
    ) -> Halt | None:
        if not (refused := list(dict.fromkeys(self._refused))):
            return None
        more = f" and {len(refused) - MAX_NAMED:,} more" if refused[MAX_NAMED:] else ""
        return Halt(
            f"Not done: the edits need approval ({', '.join(refused[:MAX_NAMED])}{more}). "
            "Give --yes, or an allow rule.",
            "failed",
        )

    def _is_edit(self, call: ToolCall, action: Action) -> bool:
        """A tool that does not say what it runs may write, as an MCP server's does."""
        if action.effect == "read" or action.outside_project:
            return False
        if action.effect == "write" or not action.command:
            return action.effect != "network" or call.name.startswith("mcp__")
        from kthulu.workspace.changes.command_paths import written_paths

        guard = self._services.workspace.guard
        roots = tuple(f"{root}/" for root in guard.roots)
        return any(path.startswith(roots) for path in written_paths(action.command, guard).paths)
