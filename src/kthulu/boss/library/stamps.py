"""Tells whether a model's files have changed."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kthulu.boss.library.names import parts_of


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
