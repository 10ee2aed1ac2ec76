"""Goes on without a grammar or schema when the server refuses the one that a reply is held to."""

from kthulu.protocol.errors import ContextOverflowError, ModelError
from kthulu.protocol.events import Event, ReplyForm, TurnComplete
from kthulu.protocol.extension import Context, Extension
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [FormFallback()]


class FormFallback(Extension):
    def __init__(self) -> None:
        self._refused = False

    async def on_model_error(self, context: Context, error: ModelError) -> bool:
        lasting = not (error.transient or isinstance(error, ContextOverflowError))
        if self._refused or not lasting or context.state.request().form == "free":
            return False
        self._refused = True
        context.warn(f"Asking again, with no form for the reply. {error}")
        return True

    async def before_model(self, context: Context) -> None:
        if self._refused and context.state.request().form != "free":
            context.emit(ReplyForm("free"))

    def on_event(self, event: Event) -> None:
        if isinstance(event, TurnComplete):  # the fault may have been another
            self._refused = False
