"""Failures that are expected. Each message names the cause and the cure, in a line or two."""


class KthuluError(Exception):
    """Shown to the user as it is, without a traceback."""

    exit_status = 1


class UsageError(KthuluError):
    """A wrong flag, setting or argument."""

    exit_status = 2


class DoesNotFitError(UsageError):
    """A model or a job needs more memory than the devices can ever give it."""


class ToolError(KthuluError):
    """A call that cannot be carried out. The message goes to the model as the call's result."""


class OffLimitsError(ToolError):
    """A rule, the user's or a built-in one, forbids the call. It counts as refused, not failed."""


class ModelError(KthuluError):
    """The server failed. `transient` says that the same request may succeed later."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class ModelBusyError(ModelError):
    """The server is loading its model or has no free slot: worth a long wait."""

    def __init__(self, message: str) -> None:
        super().__init__(message, transient=True)


class ImageRefusedError(ModelError):
    """The server does not take one of the request's images, or not so many."""


class ContextOverflowError(ModelError):
    """The request is larger than the window. `window` is the real one, if the server named it."""

    def __init__(self, message: str, *, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window
