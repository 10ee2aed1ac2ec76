"""Wording and event filtering that all front ends share."""

import re
from collections.abc import Iterable, Iterator

from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line, printable, size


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


def progress_amount(event: ev.Progress, *, brief: bool = False) -> str:
    """Say how far slow work has come. With `brief`, a share does not say of what."""
    count = event.total or event.done
    amount = size(count) if event.unit == "bytes" else f"{count:,} {event.unit}".strip()
    if not event.total:
        return amount.removesuffix("s" * (count == 1)) if count else ""
    return f"{min(event.done / count, 1):.0%}" + f" of {amount}" * bool(event.unit and not brief)


def fence_code(text: str, language: str = "") -> str:
    """Wrap text in a Markdown code block that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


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
