"""Helps small models with their work.

The model first says which action a prompt asks for (`intent`). `draft` then works out the change.
`driver` runs the whole turn for a model that cannot call tools, and `narrowing` limits the further
calls of one that can.
"""

from contextlib import suppress

from kthulu.protocol.errors import ModelError
from kthulu.protocol.extension import Context, Extension
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [IntentQuestion()]


class IntentQuestion(Extension):
    """Logs one `Intent` for each prompt that a small model gets."""

    async def before_model(self, context: Context) -> None:
        if not context.state.profile.is_small:
            return
        from kthulu.guided import intent
        from kthulu.guided.task import current_task

        task = current_task(context.state.standing())
        if task.intent is None:
            # A lasting error comes again with the next request, where features can recover.
            with suppress(ModelError):
                context.emit(await intent.ask(context.aside, task.text))
