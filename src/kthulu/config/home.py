"""Locates KTHULU_HOME, which holds all of Kthulu's state, and writes private files there."""

import os
from collections.abc import Iterable
from pathlib import Path

from kthulu.protocol.errors import KthuluError


def home() -> Path:
    return Path(os.environ.get("KTHULU_HOME") or "~/.kthulu").expanduser().absolute()


def claude_home() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def folder_key(folder: Path) -> str:
    """Return the name under which a project's state is stored."""
    import hashlib

    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def private_folder(path: Path) -> Path:
    """Create a folder and its missing parents, readable only by the user."""
    try:
        for folder in reversed([p for p in (path, *path.parents) if not p.is_dir()]):
            folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise KthuluError(
            f"Cannot create {path}: {error.strerror}. Set KTHULU_HOME to a folder you can write to."
        ) from None
    return path


def write_private(path: Path, data: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """Replace a file in one step: a reader sees the old content or the new.

    With `durable` that holds after a power cut too, at the price of waiting for the disk.
    """
    partial = private_folder(path.parent) / f".{os.urandom(6).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
