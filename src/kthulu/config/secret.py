"""Names Kthulu's own secrets, which are never shown, stored or passed to a command."""

import os
from collections.abc import Iterator

KEYS = ("api_key", "push_token")
"""Settings with these names are secret, in whichever table."""
VARIABLES = ("KTHULU_API_KEY", "KTHULU_API_TOKEN", "KTHULU_PUSH_TOKEN", "KTHULU_VOICE_TOKEN")


def inherited() -> dict[str, str]:
    """Return the environment, without secrets, for a program that runs outside the sandbox."""
    return {name: value for name, value in os.environ.items() if name not in VARIABLES}


def find_all(table: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield each secret in a table of settings, at any depth, with its dotted name."""
    for name, value in table.items() if isinstance(table, dict) else ():
        if name in KEYS and isinstance(value, str) and value.strip():
            yield f"{path}{name}", value.strip()
        for each in value if isinstance(value, list | tuple) else [value]:
            yield from find_all(each, f"{path}{name}.")


def redact(key: str, value: object) -> object:
    """Redact the secrets in a setting's value or in a table."""
    if isinstance(value, dict):
        return {name: redact(name, each) for name, each in value.items()}
    if isinstance(value, list):
        return [redact(key, each) for each in value]
    return "(hidden)" if key in KEYS else value
