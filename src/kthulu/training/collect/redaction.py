"""Keeps secrets out of a data set.

A false alarm costs a step of training, while a miss ends up in weights that may be shared.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from kthulu.config.settings import Settings
from kthulu.protocol import events as ev
from kthulu.runtime.tokens import token_file
from kthulu.workspace.secrets.masking import Masker
from kthulu.workspace.secrets.patterns import MIN_SECRET_LENGTH, find_possible_secrets, is_rare

REDACTED = "[REDACTED]"
_TEXT_EVENTS = (
    ev.UserMessage,
    ev.Note,
    ev.AssistantMessage,
    ev.ToolResult,
    ev.Exchange,
    ev.Summary,
)


def user_secrets(settings: Settings) -> set[str]:
    """Returns the user's secrets from the settings, the environment and the API's token file."""
    masker = Masker()
    masker.configure((), settings)
    found = masker.values()
    with suppress(OSError):
        found.add(token_file().read_text("utf-8-sig", "replace").strip())
    return {each for each in found if len(each) >= MIN_SECRET_LENGTH}


def project_secrets(folder: str) -> set[str]:
    """Returns the values in a project's `.env` files, since a log may not have been masked."""
    masker = Masker()
    masker.configure([Path(folder)], Settings())
    masker.search()
    return masker.values()


def find_secrets(events: Iterable[ev.Event], keys: Collection[str]) -> set[str]:
    """Finds the values that look like secrets anywhere in a log, to redact them everywhere."""
    said = [msgspec.to_builtins(event) for event in events if isinstance(event, _TEXT_EVENTS)]
    texts: set[str] = set()
    _map_strings(said, texts.add)
    shown = {text[start:end] for text in texts for start, end in find_possible_secrets(text)}
    return {*filter(is_rare, shown), *(key for key in keys if any(key in t for t in texts))}


def replace_all(
    events: Sequence[ev.Event], known: Collection[str], new: str = REDACTED
) -> list[ev.Event]:
    if not known:
        return list(events)
    pattern = re.compile("|".join(map(re.escape, sorted(known, key=len, reverse=True))))
    change = partial(pattern.sub, lambda _: new)
    return [
        msgspec.convert(_map_strings(msgspec.to_builtins(event), change), type(event))
        if isinstance(event, _TEXT_EVENTS)
        else event
        for event in events
    ]


def without_secrets(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {without_secrets(k): without_secrets(each, k) for k, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each, key) for each in value]
    if not isinstance(value, str):
        return value
    lead = f"{key}: " if key.isidentifier() else ""  # some secrets are known only by their name
    text, pieces, at = lead + value, list[str](), len(lead)
    for start, end in find_possible_secrets(text):
        if start >= at:
            pieces += (text[at:start], REDACTED)
        at = max(at, end)
    return "".join(pieces) + text[at:]


def _map_strings(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
