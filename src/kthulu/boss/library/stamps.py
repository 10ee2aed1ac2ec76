"""Tells whether a model's files have changed."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from kthulu.boss.library.names import parts_of

T = TypeVar("T")


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def stamp(paths: Iterable[str]) -> str:
    """Return a digest that changes when one of the files is written, replaced or removed."""
    seen: list[object] = []
    for part in (part for path in paths if path for part in parts_of(Path(path))):
        with suppress(OSError):
            found = part.stat()
            seen.append((found.st_ino, found.st_size, found.st_mtime_ns))
    return digest(*seen)


def sample(path: Path, gaps: int, length: int) -> bytes:
    """Return evenly spaced pieces of a file, from its start to its end."""
    last = max(path.stat().st_size - length, 0)
    with path.open("rb") as file:
        return b"".join(os.pread(file.fileno(), length, last * n // gaps) for n in range(gaps + 1))


def cached(read: Callable[..., T]) -> Callable[..., T]:
    """Cache a function's results until the file that is its first argument changes."""
    remembered = lru_cache(maxsize=32)(lambda _stamp, *arguments: read(*arguments))
    return lambda path, *rest: remembered(stamp([str(path)]), path, *rest)
