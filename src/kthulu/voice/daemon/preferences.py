"""Reads and writes `daemon.json`, which holds the daemon's address, devices and hotkey."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from kthulu.config.home import home, write_private
from kthulu.config.project import read_json
from kthulu.config.validation import validate
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line
from kthulu.voice import wire

_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}


class Preferences(Struct, frozen=True):
    version: Literal[1] = 1
    url: str = f"ws://127.0.0.1:{wire.PORT}"
    token: str = ""
    name: wire.Label = ""
    microphone: int | str = ""
    speaker: int | str = ""
    hotkey: str = "f9"
    allow_session: bool = False
    """If true, a key in the linked session may open the microphone."""
    longest_seconds: Annotated[float, Meta(gt=0, le=wire.MAX_UTTERANCE_SECONDS)] = 120
    beep: bool = True


def path() -> Path:
    return home() / "daemon.json"


def load(flags: dict[str, Any]) -> Preferences:
    """Load the file's values, overridden by `flags`."""
    values = _read()
    saved = _convert(values, str(path()))
    wanted = _convert(values | flags, "the arguments")
    if "token" not in flags and urlsplit(wanted.url).hostname != urlsplit(saved.url).hostname:
        return msgspec.structs.replace(wanted, token="")  # it is another machine's
    return wanted


def remember(flags: dict[str, Any]) -> None:
    saved = _read()
    if (wanted := {"version": 1} | saved | flags) != saved:
        write_private(path(), f"{json.dumps(wanted, indent=2)}\n".encode())


def _read() -> dict[str, Any]:
    if not path().exists():
        return {}
    with suppress(OSError):
        path().chmod(0o600)  # an editor may have made it, and it holds the token
    values = {key: value for key, value in read_json(path()).items() if value is not None}
    return validate(values, str(path()), Preferences)


def _convert(values: dict[str, Any], source: str) -> Preferences:
    try:
        found = msgspec.convert(validate(values, source, Preferences), Preferences)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"In {source}: {str(error).replace('$.', '')}. Correct it.") from None
    if not (found.token.isascii() and found.token.isprintable()):
        raise UsageError(f"In {source}: the token must be one line of ASCII. Copy it again.")
    return msgspec.structs.replace(found, url=_parse_address(found.url, f"In {source}: "))


def _parse_address(typed: str, where: str) -> str:
    """Convert a port, `host:port` or URL to a WebSocket URL."""
    typed = f"127.0.0.1:{typed}" if typed.isdecimal() else typed
    with suppress(ValueError, KeyError):
        parts = urlsplit(typed if "://" in typed else f"ws://{typed}")
        scheme = _SCHEMES[parts.scheme]
        if parts.hostname and parts.hostname.encode("idna") and not re.search(r"[\s@]", typed):
            port = f":{wire.PORT}" if parts.port is None and scheme == "ws" else ""
            return f"{scheme}://{parts.netloc}{port}{parts.path.rstrip('/')}"
    example = Preferences().url
    raise UsageError(f'{where}"{one_line(typed, 60)}" is not an address. Write it as {example}.')
