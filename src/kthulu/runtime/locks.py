"""File locks, which the system releases when their holder dies."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO

from kthulu.config.home import private_folder


def lock(descriptor: int, *, shared: bool = False, wait: bool = False) -> bool:
    """Lock a file that is open already, or return False if another process holds it."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def take(path: Path, *, shared: bool = False, wait: bool = False) -> int | None:
    """Return a descriptor that holds the lock, or None if another process holds it."""
    descriptor, held = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), False
    try:
        held = lock(descriptor, shared=shared, wait=wait)
    finally:
        if not held:
            os.close(descriptor)
    return descriptor if held else None


def wait_for(path: Path, *, shared: bool = False) -> int:
    """Block until the lock is free, and return a descriptor that holds it."""
    descriptor = take(path, shared=shared, wait=True)
    assert descriptor is not None
    return descriptor


def is_held(path: Path) -> bool:
    """Return whether some process holds the lock exclusively."""
    try:
        with path.open("rb") as file:
            return not lock(file.fileno(), shared=True)
    except (FileNotFoundError, NotADirectoryError):
        return False


def exclusive(path: Path) -> BinaryIO:
    """Block until the lock is free, and return a file that holds it until it is closed."""
    return open(wait_for(path), "rb")


@asynccontextmanager
async def holding(
    path: Path, waiting: Callable[[], object], *, shared: bool = False
) -> AsyncIterator[int]:
    """Hold the lock during the block, and call `waiting` once if it takes a while to get."""
    private_folder(path.parent)
    tries = 0
    while (descriptor := take(path, shared=shared)) is None:
        tries += 1
        if tries == 5:
            waiting()
        await asyncio.sleep(0.05)
    with os.fdopen(descriptor):
        yield descriptor
