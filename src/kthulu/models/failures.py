"""Classifies a server's errors: retry, wait, shorten the request, or give up."""

import json
import re
from typing import Any

from kthulu.protocol.errors import (
    ContextOverflowError,
    ImageRefusedError,
    ModelBusyError,
    ModelError,
)
from kthulu.protocol.text import one_line
from kthulu.runtime.http import Response

_OVERFLOW = (
    r"(?i)exceed_context_size|context_length_exceeded|maximum (?:context|model) length"
    r"|(?:exceeds?|than) (?:the )?(?:model's |available |max(?:imum)? )*context"
    r"|context (?:size|length|window) (?:has been |is |was )?exceeded|prompt is too long"
    r"|context length (?:is|of) only|reached context length|n_keep \(\d+\) >= n_ctx"
    r"|max_tokens must be at least 1, got (?:-|0)"  # vLLM's word for what the prompt leaves
)
_WINDOW = (
    r"(?:n_ctx(?:\"?: ?| \()|(?:context|model) (?:length|size) (?:is |of |only |\()*)(\d{3,9})\b"
)
_UNPARSED = (
    # llama.cpp
    r"Failed to parse input at pos|does not match the expected \S+ format|Invalid diff:"
    # Ollama has a parser for each family, and passes on the words of Go's XML and JSON readers.
    r"|error parsing tool call|invalid tool call|incomplete GLM tool call|^tool '.*' not found"
    r"|XML syntax error|expected element type <|mismatched arg_key|^empty function name"
    r"|^invalid character '.*' (?:in|after|looking for) "
    # vLLM, with gpt-oss
    r"|remaining in message header|while expecting start token"
)
_CACHE_FULL = "Context size has been exceeded"
_CURES = {
    r"support tools|auto-tool-choice|--jinja": (
        'Turn tool calls on in the server, or set driver = "guided" under [models."NAME"].'
    ),
    r"requires more system memory": "Give a smaller --context-window, or use a smaller model.",
}
_IMAGE = r"(?i)(?<![a-z])(?:images?|multi-?modal|mmproj|vision)(?![a-z])"
_BUSY = r"(?i)loading model|is loading|no slot|unavailable_error|server busy"


class NeedsTokenError(ModelError):
    """The server is a boss, and did not get its token."""


class SessionExpiredError(ModelError):
    """The boss no longer knows the session, which must join again."""


class SharedCacheFullError(ContextOverflowError):
    """llama-server's slots share one cache by default. When it is full, all their requests end."""


class UnparsedCallError(ModelError):
    """The model wrote a call that the server could not read, and so did not pass on."""

    def __init__(self, url: str, reason: str) -> None:
        message = f"{url} could not read the model's reply: {reason}. Check the server's log."
        super().__init__(message, transient=True)
        self.reason = reason


async def error_from_response(response: Response) -> ModelError:
    """Return the error for a response whose status is not 200."""
    text = (await response.body()).decode("utf-8", "replace")
    try:
        detail = json.loads(text)
    except (ValueError, RecursionError):
        detail = re.sub(r"<[^>]*>", " ", text[:4000])
    if response.location:
        detail = f"it redirects to {response.location}"
    return failure(response.url, detail, response.status)


def failure(url: str, detail: Any, status: int = 200) -> ModelError:
    """Classify a server's error. `status` is 200 for one that arrived inside a stream."""
    whole = json.dumps(detail)[:8000]
    reason = one_line(_message(detail), 300).rstrip(".") or "no reason given"
    # First, since it may quote the model's words, and those may speak of a context length.
    if status in (200, 500) and re.search(_UNPARSED, reason):
        return UnparsedCallError(url, reason)
    if _CACHE_FULL in reason:
        return SharedCacheFullError(
            f"The requests to {url} do not fit its cache together: {reason}. "
            "Give the server a larger window, or one slot (--parallel 1)."
        )
    if re.search(_OVERFLOW, whole):
        window = re.search(_WINDOW, whole)
        return ContextOverflowError(
            f"The conversation does not fit the model's window: {reason}. "
            "Load the model with a larger window, or start a new session.",
            window=int(window[1]) if window else None,
        )
    if status == 410 and "session_lapsed" in whole:
        return SessionExpiredError(f"{reason}.", transient=True)
    prefix = f"{url} failed mid-reply" if status == 200 else f"{url} answered {status}"
    if status == 429 or (status == 503 and re.search(_BUSY, whole)):
        return ModelBusyError(f"{prefix}: {reason}. Try again when it is ready.")
    if status == 413 or (status in (200, 400, 415, 422, 500) and re.search(_IMAGE, reason)):
        return ImageRefusedError(f"{prefix}: {reason}. Check the server's limits.")
    cure = next((_CURES[s] for s in _CURES if re.search(s, whole)), "Check the server's log.")
    if status in (401, 403):
        cure = "Put the server's key in KTHULU_API_KEY."
        if "invalid_boss_token" in whole:
            return NeedsTokenError(f"{prefix}: {reason}. {cure}")
    elif status in (404, 405) or 300 <= status < 400:
        cure = "Check --base-url and --model."
    transient = status in (200, 408) or status >= 500
    return ModelError(f"{prefix}: {reason}. {cure}", transient=transient)


def _message(detail: Any) -> str:
    while isinstance(detail, dict):
        inner = detail.get("error") or detail.get("message") or detail.get("detail")
        if not inner:
            break
        detail = inner
    return detail if isinstance(detail, str) else json.dumps(detail)
