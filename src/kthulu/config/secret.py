"""Which of Kthulu's own settings and variables are never shown, stored or passed to a command."""

import os
from collections.abc import Iterator

KEYS = ("api_key", "push_token")
"""In whichever table."""
VARIABLES = ("KTHULU_API_KEY", "KTHULU_API_TOKEN", "KTHULU_PUSH_TOKEN", "KTHULU_VOICE_TOKEN")


def inherited() -> dict[str, str]:
    """The environment for a program that runs outside the sandbox."""
    return {name: value for name, value in os.environ.items() if name not in VARIABLES}


def given(table: object, path: str = "") -> Iterator[tuple[str, str]]:
    """The keys in a table of settings, at any depth, by their dotted names."""
    for name, value in table.items() if isinstance(table, dict) else ():
        if name in KEYS and isinstance(value, str) and value.strip():
            yield f"{path}{name}", value.strip()
        for each in value if isinstance(value, list | tuple) else [value]:
            yield from given(each, f"{path}{name}.")


def hidden(key: str, value: object) -> object:
    """A setting's value, or a table of them, fit to be shown."""
    if isinstance(value, dict):
        return {name: hidden(name, each) for name, each in value.items()}
    if isinstance(value, list):
        return [hidden(key, each) for each in value]
    return "(hidden)" if key in KEYS else value
