"""Stores the user's decisions about a project in KTHULU_HOME, out of the model's reach."""

from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.config.home import folder_key, home, write_private
from kthulu.config.rules import parse_rule
from kthulu.protocol.errors import KthuluError, UsageError


class Decisions(Struct, frozen=True):
    version: int = 1
    folder: str = ""
    """The path is stored only for a person who reads the file."""
    trusted: str = ""
    """This is the digest of the settings that the user trusted."""
    declined: str = ""
    allow: tuple[str, ...] = ()


def project_state(folder: Path) -> Path:
    return home() / "projects" / folder_key(folder)


def load_decisions(folder: Path) -> Decisions:
    path = project_state(folder) / "permissions.json"
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Decisions)
        for rule in found.allow:
            parse_rule(rule)
    except (FileNotFoundError, NotADirectoryError):
        return Decisions()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Fix or remove it.") from None
    if found.version > 1:
        raise UsageError(f"{path} is from a newer Kthulu. Upgrade to read it.")
    return found


def save_decisions(folder: Path, **changes: object) -> None:
    path = project_state(folder) / "permissions.json"
    name = str(folder).encode(errors="replace").decode()
    record = msgspec.structs.replace(load_decisions(folder), folder=name, **changes)
    try:
        write_private(path, msgspec.json.format(msgspec.json.encode(record)) + b"\n")
    except OSError as error:
        raise KthuluError(f"Cannot save {path}: {error.strerror}. Free some space.") from None
