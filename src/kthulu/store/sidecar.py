"""Reads and writes the small JSON files beside a log, which any process may replace."""

from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from kthulu.config.home import write_private
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError

FORMAT = 1
T = TypeVar("T")


class _File(msgspec.Struct, Generic[T]):
    format: int
    value: T


def read(path: Path, kind: type[T]) -> T | None:
    """Returns None if the file is missing, damaged or from a later release."""
    with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError, KthuluError):
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        found = msgspec.json.decode(data, type=_File[msgspec.Raw])
        if found.format == FORMAT:
            return msgspec.json.decode(found.value, type=kind)
    return None


def write(path: Path, value: object) -> None:
    write_private(path, encoded(_File(FORMAT, value)) + b"\n")


def path_for(log: Path, name: str) -> Path:
    return log.with_suffix("") / f"{name}.json"
