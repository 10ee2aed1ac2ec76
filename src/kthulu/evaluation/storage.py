"""Reads and locks the stored records of evaluation and training."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kthulu.config.home import private_folder
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks

T = TypeVar("T")


def read_versioned(path: Path, kind: type[T], newest: int, cure: str) -> T:
    try:
        values = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if isinstance(version := values.get("version"), int) and version > newest:
            raise KthuluError(f"{path} was written by a newer Kthulu. Upgrade to open it.")
        return msgspec.convert(values, kind)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise KthuluError(f"Cannot read {path}: {cause}. {cure}") from None


@contextmanager
def locked(path: Path, busy: KthuluError) -> Iterator[None]:
    """Holds a lock during the block, or raises `busy` if another process has it."""
    private_folder(path.parent)
    if (descriptor := locks.take(path)) is None:
        raise busy
    try:
        yield
    finally:
        os.close(descriptor)
