"""What has yet to reach a team's server: a folder for each server, and a file for each errand.

An errand is made after the change that it is for, and removed after a push that began later. A
running session holds the lock of its errand, which therefore stays until the session has ended.
"""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import home
from kthulu.runtime import locks
from kthulu.store.flight import beside


class Errand(Struct, frozen=True):
    session: str
    deleted_head: str = ""
    """To delete the session that has this id and this first line."""


class Trouble(Struct, frozen=True):
    """Why the last push failed."""

    text: str
    token: str = ""
    """If the server refused all pushes: the digest of the token that they had."""

    def is_refusal_of(self, token: str) -> bool:
        return self.token == _digest(token)


def folder(url: str) -> Path:
    return home() / "outbox" / _digest(url)


def lock(url: str) -> Path:
    """The courier's."""
    return folder(url) / "lock"


def errands(url: str) -> list[Path]:
    return sorted(folder(url).glob("[!.]*.errand"))


def add(url: str, errand: Errand) -> None:
    os.close(hold(url, errand))


def hold(url: str, errand: Errand) -> int:
    """Add one that stays until the descriptor is closed."""
    name = f"{errand.session}.{os.urandom(4).hex()}.errand"
    unseen = folder(url) / f".{name}"
    beside.write(unseen, errand)
    descriptor = locks.take(unseen)
    assert descriptor is not None
    unseen.rename(unseen.with_name(name))
    return descriptor


def trouble(url: str) -> Trouble | None:
    return beside.read(folder(url) / "trouble.json", Trouble)


def report(url: str, text: str, refused_token: str | None = None) -> None:
    """With no text, that all is well."""
    path = folder(url) / "trouble.json"
    if not text:
        path.unlink(missing_ok=True)
    elif path.parent.is_dir():
        beside.write(path, Trouble(text, _digest(refused_token) if refused_token else ""))


def servers(log: Path) -> dict[str, str]:
    """Where a session was pushed, and under which id."""
    return beside.read(beside.of(log, "pushed"), dict[str, str]) or {}


def remember(log: Path, url: str, name: str) -> None:
    if (known := servers(log)).get(url) != name:
        beside.write(beside.of(log, "pushed"), known | {url: name})


def changed(log: Path) -> None:
    for url in servers(log):
        add(url, Errand(log.stem))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
