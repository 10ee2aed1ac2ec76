"""Takes images out of the conversation when the server refuses them, so that it can go on."""

from itertools import takewhile

from kthulu.protocol.errors import ContextOverflowError, ImageRefusedError, ModelError
from kthulu.protocol.events import Note
from kthulu.protocol.extension import Context, Extension
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [RefusedImages()]


class RefusedImages(Extension):
    requires = "conversation"

    async def on_model_error(self, context: Context, error: ModelError) -> bool:
        """Keeps the newest image if there are several, since many servers take only one."""
        messages = context.state.request().messages
        count = sum(len(message.images) for message in messages)
        # Servers word it in many ways, so any lasting failure just after a new image counts too.
        unanswered = takewhile(lambda message: message.role != "assistant", reversed(messages))
        lasting = not (error.transient or isinstance(error, ContextOverflowError))
        suspect = lasting and any(message.images for message in unanswered)
        if not (count and context.state.profile.vision):
            return False
        if not (suspect or isinstance(error, ImageRefusedError)):
            return False
        which = "all images but the newest" if count > 1 else "the image"
        context.warn(f"Going on without {which}. {error}")
        text = f"[The server refused the request, so you can no longer see {which}.]"
        context.emit(Note(text, "images", images_kept=int(count > 1)))
        return True
