"""`daemon.json`: where the daemon dials, and with which devices and keys."""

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
LARGEST = 1 << 16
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
    """A key in the linked session may open the microphone."""
    longest_seconds: Annotated[float, Meta(gt=0, le=wire.LONGEST_UTTERANCE_SECONDS)] = 120
    beep: bool = True


def path() -> Path:
    return home() / "daemon.json"


def load(flags: dict[str, Any]) -> Preferences:
    """The file's values, under those of `flags`."""
    saved = _checked(_read(), f"In {path()}: ")
    wanted = _checked(msgspec.structs.asdict(saved) | flags, "")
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
            data = file.read(LARGEST + 1)
    except FileNotFoundError:
        return {}
    with suppress(OSError):
        path().chmod(0o600)  # an editor may have made it, and it holds the token
    try:
        if len(data) > LARGEST:
            raise ValueError("it is over 64 KiB")
        values = json.loads((data.strip() and data) or b"{}")
        if not isinstance(values, dict):
            raise ValueError('it must be an object, such as {"hotkey": "f9"}')
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path()}: {error}. Fix or remove it.") from None
    return {_spelled(key): value for key, value in values.items() if value is not None}


def _spelled(key: str) -> str:
    known = {field.replace("_", ""): field for field in Preferences.__struct_fields__}
    return known.get(re.sub(r"[\s_-]", "", key.lower()), key)


def _checked(values: dict[str, Any], where: str) -> Preferences:
    values = {key: each.strip() if isinstance(each, str) else each for key, each in values.items()}
    known, version = Preferences.__struct_fields__, str(values.get("version"))
    if version.isdecimal() and int(version) > VERSION:
        raise UsageError(f"{path()} is from a newer Kthulu. Upgrade to read it.")
    for key in sorted(values.keys() - known):
        near = get_close_matches(key.lower()[:100], known, 1)
        cure = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(known)}."
        raise UsageError(f'{where}"{one_line(key, 40)}" means nothing. {cure}')
    try:
        found = msgspec.convert(values, Preferences, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{where}{str(error).replace('$.', '')}. Correct it.") from None
    if not (found.token.isascii() and found.token.isprintable()):
        raise UsageError(f"{where}The token must be one line of ASCII. Copy it again.")
    return msgspec.structs.replace(found, url=_address(found.url, where))


def _address(typed: str, where: str) -> str:
    """A port, `host:port` or a URL."""
    typed = f"127.0.0.1:{typed}" if typed.isdecimal() else typed
    with suppress(ValueError, KeyError):
        parts = urlsplit(typed if "://" in typed else f"ws://{typed}")
        scheme = _SCHEMES[parts.scheme]
        if parts.hostname and parts.hostname.encode("idna") and not re.search(r"[\s@]", typed):
            port = f":{wire.PORT}" if parts.port is None and scheme == "ws" else ""
            return f"{scheme}://{parts.netloc}{port}{parts.path.rstrip('/')}"
    example = Preferences().url
    raise UsageError(f'{where}"{one_line(typed, 60)}" is no address. Write it as {example}.')
