"""Queues what has yet to reach a team's server, in a folder for each server and a file an entry.

An entry is made after the change that it is for, and removed after a push that began later. A
running session holds the lock of its entry, which therefore stays until the session has ended.
"""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import home
from kthulu.runtime import locks
from kthulu.store import sidecar


class QueuedPush(Struct, frozen=True):
    session: str
    deleted_head: str = ""
    """If set, the entry deletes the session whose first line has this digest."""


class PushFailure(Struct, frozen=True):
    """Records why the last push failed."""

    text: str
    token: str = ""
    """If the server refused all pushes, this is the digest of the token that they had."""

    def is_refusal_of(self, token: str) -> bool:
        return self.token == _digest(token)


def folder(url: str) -> Path:
    return home() / "outbox" / _digest(url)


def lock_path(url: str) -> Path:
    return folder(url) / "lock"


def entries(url: str) -> list[Path]:
    return sorted(folder(url).glob("[!.]*.errand"))


def add(url: str, entry: QueuedPush) -> None:
    os.close(hold(url, entry))


def hold(url: str, entry: QueuedPush) -> int:
    """Adds an entry that stays until the returned descriptor is closed."""
    name = f"{entry.session}.{os.urandom(4).hex()}.errand"
    hidden = folder(url) / f".{name}"
    sidecar.write(hidden, entry)
    descriptor = locks.wait_for(hidden)
    hidden.rename(hidden.with_name(name))
    return descriptor


def last_failure(url: str) -> PushFailure | None:
    return sidecar.read(folder(url) / "trouble.json", PushFailure)


def set_failure(url: str, text: str, refused_token: str | None = None) -> None:
    """Records why a push failed, or clears the record if `text` is empty."""
    path = folder(url) / "trouble.json"
    if not text:
        path.unlink(missing_ok=True)
    elif path.parent.is_dir():
        sidecar.write(path, PushFailure(text, _digest(refused_token) if refused_token else ""))


def servers(log: Path) -> dict[str, str]:
    """Maps each server that a session was pushed to to the session's id there."""
    return sidecar.read(sidecar.path_for(log, "pushed"), dict[str, str]) or {}


def record_server(log: Path, url: str, name: str) -> None:
    if (known := servers(log)).get(url) != name:
        sidecar.write(sidecar.path_for(log, "pushed"), known | {url: name})


def enqueue_update(log: Path) -> None:
    for url in servers(log):
        add(url, QueuedPush(log.stem))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
