"""Appends records to a file and reads them back, whatever a kill or a full disk has torn."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec


def encode(records: Iterable[object]) -> bytes:
    # The standard encoder, since a file's name need not be Unicode. The first line break
    # keeps a record apart from a torn one before it.
    lines = (json.dumps(msgspec.to_builtins(each), separators=(",", ":")) for each in records)
    return "".join(f"\n{line}" for line in lines).encode()


def append(path: Path, records: Iterable[object]) -> int:
    """Returns the number of bytes written."""
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
        return file.write(encode(records))


def decode(data: bytes, kind: Any) -> Iterator[Any]:
    for line in data.split(b"\n"):
        with suppress(ValueError):  # torn, or of a later version
            yield msgspec.convert(json.loads(line), kind)
