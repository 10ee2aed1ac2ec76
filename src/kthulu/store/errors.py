"""Errors of the session store, which the HTTP API turns into status codes."""

from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line, printable


class UnknownSessionError(UsageError):
    def __init__(self, id: str) -> None:
        super().__init__(f"There is no session {printable(one_line(id))}. Check its id.")


class UnknownAgentError(UnknownSessionError):
    def __init__(self, id: str) -> None:
        UsageError.__init__(self, f"This session has no sub-agent {printable(one_line(id))}.")


class ConflictError(KthuluError):
    """Another session is stored under this id."""


class SessionOpenError(ConflictError):
    def __init__(self, id: str) -> None:
        super().__init__(f"Session {id} is open in a running kthulu. Quit that one first.")


class DatabaseUnavailableError(KthuluError):
    """The database does not answer. The same call may succeed later."""
