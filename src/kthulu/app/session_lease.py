"""A session's lease on a model that a boss manages. On any other server there is none."""

from typing import TYPE_CHECKING

from kthulu.protocol.events import Event, TurnComplete, UserMessage
from kthulu.protocol.extension import Extension

if TYPE_CHECKING:
    from kthulu.boss.model import BossModel


class SessionLease(Extension):
    def __init__(self) -> None:
        self.model: BossModel | None = None
        self._earlier: list[BossModel] = []
        """These are the session's earlier models, which a sub-agent may still be using."""
        self._in_turn = False

    def mark_idle(self) -> None:
        """Marks the model idle before a switch, so that the next one need not wait for it."""
        if self.model is not None:
            self.model.set_working(False)

    async def hold(self, model: "BossModel | None") -> None:
        before, self.model = self.model, model
        if model is not None:
            model.set_working(self._in_turn)
        if before is not None:
            self._earlier.append(before)
            await before.release()

    def on_event(self, event: Event) -> None:
        if isinstance(event, UserMessage | TurnComplete):
            self._in_turn = isinstance(event, UserMessage)
            if self.model is not None:
                self.model.set_working(self._in_turn)

    async def close(self) -> None:
        for model in filter(None, (self.model, *self._earlier)):
            await model.release()
