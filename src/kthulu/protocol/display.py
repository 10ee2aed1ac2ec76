"""Wording and event filtering that all front ends share."""

from collections.abc import Iterable, Iterator

from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line


def describe_error(error: Exception) -> str:
    """Explain an exception that a front end survives, without a traceback."""
    if isinstance(error, KthuluError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"Kthulu itself failed ({type(error).__name__}: {error}). The conversation is kept."


def retry_cause(event: ev.Retry) -> str:
    """Return why a request is being retried, without the advice in its last sentence."""
    return (event.reason.rpartition(". ")[0] or event.reason).rstrip(".")


def unknown_command(name: str, known: Iterable[str]) -> UsageError:
    from difflib import get_close_matches

    near = get_close_matches(name, known, n=1)
    hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
    return UsageError(f"There is no command /{one_line(name, 40)}. {hint}")


def without_attachments(events: Iterable[ev.Event]) -> Iterator[ev.Event]:
    """Drop the calls that the model did not make, such as those that read an `@path`."""
    model_calls: set[str] = set()
    for event in events:
        if isinstance(event, ev.AssistantMessage):
            model_calls |= {call.id for call in event.calls}
        if not isinstance(event, ev.ToolStarted | ev.ToolResult) or event.call_id in model_calls:
            yield event
