"""Reads a session's files, sends a store what it lacks of them, and erases them."""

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
from kthulu.store import annotations, index, outbox, prompts, sidecar, wire
from kthulu.store.errors import SessionOpenError
from kthulu.store.wire import Chunk, Position, Push, Receipt

BATCH_BYTES, BATCH_LINES = 1 << 20, 5000


def machine_id() -> str:
    """Returns a random id for this KTHULU_HOME, since host names repeat and change."""
    path = private_folder(home()) / "machine.json"
    with locks.exclusive(path.with_suffix(".lock")):  # of two that start together, the first wins
        if not ((name := sidecar.read(path, str)) and wire.is_valid_id(name)):
            sidecar.write(path, name := os.urandom(8).hex())
        return name


def alias(id: str) -> str:
    """Returns the id to use in a store that has another session under this one."""
    return f"{id[:90]}~{machine_id()[:8]}"


def log_paths(log: Path) -> dict[str, Path]:
    """Maps the empty name to the session's log, then each sub-agent's id to its own."""
    found, waiting = {"": log}, [log]
    while waiting:
        folder = waiting.pop().with_suffix("") / "agents"
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if (id := name.removesuffix(".jsonl")) != name and wire.is_valid_id(id):
                waiting.append(found.setdefault(id, folder / name))
    return found


def head_digest(log: Path) -> str:
    """Returns the digest of the first line, or nothing until that line is complete."""
    with suppress(FileNotFoundError), log.open("rb") as file:
        if (line := file.readline()).endswith(b"\n"):
            return wire.digest(line)
    return ""


def fingerprint(log: Path) -> str:
    """Returns a value that changes whenever one of the session's files does."""
    signatures, paths = [], [log]
    if os.path.isdir(str(log).removesuffix(".jsonl")):  # most have no folder, and there are many
        marks = (sidecar.path_for(log, name) for name in ("rating", "undone"))
        paths = [*log_paths(log).values(), *marks]
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.stat()
            signatures.append((path.name, status.st_ino, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii(signatures).encode()).hexdigest()[:16]


def read_batch(path: Path, start: int, min_lines: int = 1) -> list[bytes]:
    """Reads complete lines from byte `start`, exceeding the batch size only for `min_lines`."""
    lines, size = list[bytes](), 0
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        for line in file:
            full = size + len(line) > BATCH_BYTES or len(lines) >= BATCH_LINES
            if not line.endswith(b"\n") or (full and len(lines) >= min_lines):
                break
            lines.append(line)
            size += len(line)
    return lines


def push_session(log: Path, name: str, send: Callable[[Push], Receipt]) -> Receipt:
    """Brings a store up to date with a session under `name`, or raises ConflictError."""
    if not (first := head_digest(log)):
        return Receipt()
    request = Push(name, first, machine_id(), _host())
    receipt, known, sent, changed = send(request), annotations.read(log), False, False
    for agent, path in log_paths(log).items():
        while not receipt.deleted and (chunk := _next_chunk(path, agent, receipt)):
            before, sent = receipt.logs, True
            receipt = send(replace(request, chunks=[chunk], marks=known))
            changed |= receipt.changed
            if receipt.logs == before:
                raise KthuluError(f"The server does not keep what is pushed of session {name}.")
    if not sent and not receipt.deleted:
        return send(replace(request, marks=known))
    return replace(receipt, changed=changed)


def whole_session(log: Path, machine: str) -> Push | None:
    """Returns all of a session as one push, or None if a log is too large or its own is empty."""
    chunks = []
    for agent, path in log_paths(log).items():
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > BATCH_BYTES:
                return None
            data = file.read()
        if lines := data[: data.rfind(b"\n") + 1]:
            chunks.append(Chunk(lines, 0, agent))
        elif not agent:
            return None
    head = wire.digest(chunks[0].data)
    return Push(log.stem, head, machine, _host(), chunks, annotations.read(log))


def _host() -> str:
    return well_formed(os.uname().nodename)


def _next_chunk(path: Path, agent: str, receipt: Receipt) -> Chunk | None:
    at = receipt.logs.get(agent, Position())
    again = min(at.lines, 1)
    lines = read_batch(path, at.size - at.last, min_lines=again + 1)
    if len(lines) > again or (lines and len(lines[0]) != at.last):
        return Chunk(b"".join(lines), at.lines - again, agent)
    return None


@contextmanager
def locked(log: Path) -> Iterator[None]:
    """Keeps any session from opening the log, and raises if one has it open."""
    # NFS gives an exclusive lock only to a writer.
    with log.open("r+b" if os.access(log, os.W_OK) else "rb") as file:
        if not locks.lock(file.fileno()):
            raise SessionOpenError(log.stem)
        yield


def erase(log: Path) -> list[str]:
    """Deletes a session from this machine, and returns the servers that still have it."""
    with locked(log):
        first, servers = head_digest(log), outbox.servers(log)
        for url, name in servers.items() if first else ():
            outbox.add(url, outbox.QueuedPush(name, first))
        prompts.erase(list(log_paths(log).values()))
        # The log goes last, so that a deletion that failed can be run again.
        with suppress(FileNotFoundError):
            shutil.rmtree(log.with_suffix(""))
        log.unlink()
    index.forget(log.stem)
    return list(servers)
