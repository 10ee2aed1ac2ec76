"""Reading and replacing whole files. Paths have passed the guard, so none is a link."""

import hashlib
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import size, well_formed
from kthulu.workspace.text import Text, is_binary

MAX_FILE_BYTES = 64 << 20


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def read_bytes(path: Path) -> bytes | None:
    """Return a file's content, or None if it does not exist."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a folder. Name a file in it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is a pipe, socket or device, not a file.")
    if status.st_size > MAX_FILE_BYTES:
        raise ToolError(
            f"{path} is {size(status.st_size)}; the file tools take up to {size(MAX_FILE_BYTES)}. "
            "Use Bash with head, tail, grep or sed."
        )
    return path.read_bytes()


def read_text(path: Path, max_bytes: int) -> str | None:
    """Return a file's text, or None if it is missing, unreadable, binary or too large."""
    with suppress(OSError, ToolError):
        data = read_bytes(path) if path.stat().st_size <= max_bytes else None
        if data is not None and not is_binary(data):
            return well_formed(Text(data).content)
    return None


def is_read_only(path: Path) -> bool:
    """Return whether a file is read-only, by its mode too, since root may write to anything."""
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file atomically, keeping mode, owner and hard links. A failure keeps the old."""
    path.parent.mkdir(parents=True, exist_ok=True)
    old = path.stat() if path.exists() else None
    must_stay = old is not None and (old.st_nlink > 1 or not os.access(path.parent, os.W_OK))
    if must_stay or not _replace(path, data, old):
        _overwrite(path, data)


def _replace(path: Path, data: bytes, old: os.stat_result | None) -> bool:
    """Swap in a new file. Return False if it could not take the old one's place or owner."""
    partial = path.with_name(f".kthulu-{os.urandom(6).hex()}.tmp")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(partial, flags, 0o600 if old else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        try:
            if old:
                os.chown(partial, old.st_uid, old.st_gid)
                shutil.copystat(path, partial)  # the mode and the extended attributes
                partial.touch()
            partial.replace(path)
        except OSError:  # another user's file, or one mounted into a container
            if old is None:
                raise
            return False
        return True
    finally:
        partial.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes) -> None:
    before = path.read_bytes()
    try:
        _in_place(path, data)
    except OSError:
        _in_place(path, before)  # its blocks are still allocated, so this fits on a full disk
        raise


def _in_place(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
