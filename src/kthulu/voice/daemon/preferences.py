"""Reads and writes `daemon.json`, which holds the daemon's address, devices and hotkey."""

import json
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from kthulu.config.home import home, write_private
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line
from kthulu.voice import wire

VERSION = 1
MAX_FILE_BYTES = 1 << 16
_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}


class Preferences(Struct, frozen=True):
    version: int = VERSION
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
    saved = _validate(_read(), f"In {path()}: ")
    wanted = _validate(msgspec.structs.asdict(saved) | flags, "")
    if "token" not in flags and urlsplit(wanted.url).hostname != urlsplit(saved.url).hostname:
        return msgspec.structs.replace(wanted, token="")  # it is another machine's
    return wanted


def remember(flags: dict[str, Any]) -> None:
    saved = _read()
    if (wanted := {"version": VERSION} | saved | flags) != saved:
        write_private(path(), f"{json.dumps(wanted, indent=2)}\n".encode())


def _read() -> dict[str, Any]:
    try:
        with path().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return {}
    with suppress(OSError):
        path().chmod(0o600)  # an editor may have made it, and it holds the token
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError("it is over 64 KiB")
        values = json.loads((data.strip() and data) or b"{}")
        if not isinstance(values, dict):
            raise ValueError('it must be an object, such as {"hotkey": "f9"}')
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path()}: {error}. Fix or remove it.") from None
    return {_canonical_key(key): value for key, value in values.items() if value is not None}


def _canonical_key(key: str) -> str:
    known = {field.replace("_", ""): field for field in Preferences.__struct_fields__}
    return known.get(re.sub(r"[\s_-]", "", key.lower()), key)


def _validate(values: dict[str, Any], where: str) -> Preferences:
    values = {key: each.strip() if isinstance(each, str) else each for key, each in values.items()}
    known, version = Preferences.__struct_fields__, str(values.get("version"))
    if version.isdecimal() and int(version) > VERSION:
        raise UsageError(f"{path()} is from a newer Kthulu. Upgrade to read it.")
    for key in sorted(values.keys() - known):
        near = get_close_matches(key.lower()[:100], known, 1)
        advice = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(known)}."
        raise UsageError(f'{where}"{one_line(key, 40)}" is not a setting. {advice}')
    try:
        found = msgspec.convert(values, Preferences, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{where}{str(error).replace('$.', '')}. Correct it.") from None
    if not (found.token.isascii() and found.token.isprintable()):
        raise UsageError(f"{where}The token must be one line of ASCII. Copy it again.")
    return msgspec.structs.replace(found, url=_parse_address(found.url, where))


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
