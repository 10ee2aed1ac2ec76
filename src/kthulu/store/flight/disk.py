"""A session's files: sending what a store lacks of them, and erasing them."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kthulu.config.home import home, private_folder
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import well_formed
from kthulu.runtime import locks
from kthulu.store import index, prompts
from kthulu.store.flight import beside, marks, outbox, wire
from kthulu.store.flight.interface import SessionOpenError
from kthulu.store.flight.wire import Chunk, Position, Push, Receipt

BATCH_BYTES, BATCH_LINES = 1 << 20, 5000


def machine() -> str:
    """A random name for this KTHULU_HOME: host names repeat, and change."""
    path = private_folder(home()) / "machine.json"
    if (name := beside.read(path, str)) and wire.is_name(name):
        return name
    with locks.exclusive(path.with_suffix(".lock")):  # of two that start together, the first wins
        if not ((name := beside.read(path, str)) and wire.is_name(name)):
            beside.write(path, name := os.urandom(8).hex())
        return name


def alias(id: str) -> str:
    """For a store that has another session of this id."""
    return f"{id[:90]}~{machine()[:8]}"


def logs(log: Path) -> dict[str, Path]:
    """The session's, under the empty name, then its sub-agents' at any depth."""
    found, waiting = {"": log}, [log]
    while waiting:
        folder = waiting.pop().with_suffix("") / "agents"
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if (id := name.removesuffix(".jsonl")) != name and wire.is_name(id):
                waiting.append(found.setdefault(id, folder / name))
    return found


def head(log: Path) -> str:
    """Empty until the first line is whole."""
    with suppress(FileNotFoundError), log.open("rb") as file:
        if (line := file.readline()).endswith(b"\n"):
            return wire.digest(line)
    return ""


def stamp(log: Path) -> str:
    """It changes whenever one of the session's files does."""
    signs = []
    for path in (*logs(log).values(), beside.of(log, "rating"), beside.of(log, "undone")):
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.stat()
            signs.append((path.name, status.st_ino, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii(signs).encode()).hexdigest()[:16]


def batch(path: Path, start: int, least: int = 1) -> list[bytes]:
    """Whole lines from a byte on, with their line feeds: at least so many, if there are."""
    lines, size = list[bytes](), 0
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        for line in file:
            full = size + len(line) > BATCH_BYTES or len(lines) >= BATCH_LINES
            if not line.endswith(b"\n") or (full and len(lines) >= least):
                break
            lines.append(line)
            size += len(line)
    return lines


def feed(log: Path, name: str, send: Callable[[Push], Receipt]) -> Receipt:
    """Bring a store up to date with a session, as `name`. Raises ConflictError."""
    if not (first := head(log)):
        return Receipt()
    asking = Push(name, first, machine(), well_formed(os.uname().nodename))
    receipt, known, sent, changed = send(asking), marks.read(log), False, False
    for agent, path in logs(log).items():
        while not receipt.deleted and (chunk := _next(path, agent, receipt)):
            before, sent = receipt.logs, True
            receipt = send(replace(asking, chunks=[chunk], marks=known))
            changed |= receipt.changed
            if receipt.logs == before:
                raise KthuluError(f"The server does not keep what is pushed of session {name}.")
    if not sent and not receipt.deleted:
        return send(replace(asking, marks=known))
    return replace(receipt, changed=changed)


def _next(path: Path, agent: str, receipt: Receipt) -> Chunk | None:
    at = receipt.logs.get(agent, Position())
    again = min(at.lines, 1)
    lines = batch(path, at.size - at.last, least=again + 1)
    if len(lines) > again or (lines and len(lines[0]) != at.last):
        return Chunk(b"".join(lines), at.lines - again, agent)
    return None


@contextmanager
def closed(log: Path) -> Iterator[None]:
    """No session has the log open, and none can open it meanwhile."""
    # NFS gives an exclusive lock only to a writer.
    with log.open("r+b" if os.access(log, os.W_OK) else "rb") as file:
        if not locks.lock(file.fileno()):
            raise SessionOpenError(log.stem)
        yield


def erase(log: Path) -> list[str]:
    """All that this machine has of a session. Returns the servers that have yet to be told."""
    with closed(log):
        first, servers = head(log), outbox.servers(log)
        for url, name in servers.items() if first else ():
            outbox.add(url, outbox.Errand(name, first))
        prompts.erase(list(logs(log).values()))
        # The log goes last, so that a deletion that failed can be run again.
        with suppress(FileNotFoundError):
            shutil.rmtree(log.with_suffix(""))
        log.unlink()
    index.forget(log.stem)
    return list(servers)
