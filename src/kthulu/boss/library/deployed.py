"""The adapter that training deployed for a model. Whatever is wrong with it, the model runs."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct, field

from kthulu.boss.library import stamps
from kthulu.boss.library.names import parts_of
from kthulu.config.home import home

FORMAT = 1
NONE = "none"
"""As the value of `boss.adapter`, this runs the model alone, whatever is deployed."""


class Deployed(Struct, frozen=True):
    adapter: str
    sha256: str
    since: float


class Deployments(Struct, kw_only=True):
    """The part of the adapter registry that the boss reads."""

    version: int = FORMAT
    deployed: dict[str, list[Deployed]] = field(default_factory=dict)
    """Each model's fingerprint has a stack of adapters, and the last one is in use."""


def registry_file() -> Path:
    return home() / "training" / "registry.json"


def file_of(adapter: str) -> Path:
    return home() / "training" / "adapters" / adapter / "adapter.gguf"


def adapter_for(model: Path) -> tuple[str, str]:
    """Return the deployed adapter's file, or else a warning if there should have been one."""
    try:
        found = _read(registry_file())
    except FileNotFoundError:
        return "", ""
    except (OSError, ValueError, msgspec.DecodeError):
        return "", "No trained adapter is used. `kthulu train status` says why."
    try:
        stack = found.deployed and found.deployed.get(fingerprint(model))
    except OSError:  # loading it will say so
        return "", ""
    if not stack:
        return "", ""
    if wrong := problem(stack[-1].adapter, stack[-1].sha256):
        return "", f"{wrong} The model runs without it; `kthulu train rollback` retires it."
    return str(file_of(stack[-1].adapter)), ""


def problem(adapter: str, sha256: str) -> str:
    try:
        intact = checksum(file_of(adapter)) == sha256
    except (OSError, ValueError):
        return f"The adapter {adapter} is missing."
    return "" if intact else f"The adapter {adapter} is damaged."


@stamps.cached
def _read(file: Path) -> Deployments:
    found = msgspec.json.decode(file.read_bytes(), type=Deployments)
    if found.version != FORMAT:
        raise ValueError
    return found


@stamps.cached
def checksum(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


@stamps.cached
def fingerprint(model: Path) -> str:
    """Hash samples of a model's content, which is quick and survives a move."""
    digest = hashlib.sha256()
    for part in parts_of(model):
        digest.update(str(part.stat().st_size).encode())
        digest.update(stamps.sample(part, 16, 1 << 16))
    return digest.hexdigest()[:24]
