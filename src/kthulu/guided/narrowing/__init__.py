"""Drafts a small model's change as guided mode does, and narrows its own calls to what fits.

Left to itself it finds no code, replaces half a word, or prints the change and stops. Once it has
looked elsewhere, any call is open to it.
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Reply
from kthulu.services import Services

if TYPE_CHECKING:
    from kthulu.guided.narrowing.turn import NarrowedTurn


def create(services: Services) -> list[Extension]:
    return [Narrowing(services)]


class Narrowing(Extension):
    def __init__(self, services: Services) -> None:
        self._services = services
        self._turn: NarrowedTurn | None = None

    async def before_model(self, context: Context) -> None:
        is_above_home = Path.home().is_relative_to(self._services.workspace.root)
        if not context.state.profile.text_calls or is_above_home:
            return
        from kthulu.guided.narrowing.turn import NarrowedTurn

        if self._turn is None:
            turn = self._turn = await NarrowedTurn.begin(self._services, context)
            if turn.draft:
                self._services.session.reply_with(partial(_calling, turn.draft))
                return
        if context.state.mode == "act":
            await self._turn.narrow(context)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.UserMessage | ev.TurnComplete):
            self._turn = None


async def _calling(calls: tuple[ToolCall, ...]) -> Reply:
    return Reply(calls=calls)
