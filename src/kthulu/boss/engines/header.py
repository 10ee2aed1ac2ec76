"""What a GGUF file says of itself. `gguf.GGUFReader` takes seconds over a large vocabulary."""

import mmap
import struct
from pathlib import Path
from typing import Any

from msgspec import Struct

from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_U32, _STRING, _ARRAY, _U64 = 4, 8, 9, 10
_MAX_LIST_ITEMS = 4096


class Header(Struct, frozen=True):
    facts: Json
    """The settings are keyed without the architecture's prefix, as in `context_length`.

    A vocabulary, or any list as long, is given as a range of the same length.
    """
    tensors: dict[str, int]
    """This maps each tensor's name to its size in bytes."""


def read(path: Path) -> Header:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            magic, _, tensors, count = struct.unpack("<4sIQQ", data.read(24))
            if magic != b"GGUF" or tensors + count > 1 << 20:
                raise ValueError
            found = {_value(data, _STRING): _value(data, _value(data, _U32)) for _ in range(count)}
            sizes = _sizes(data, tensors, found.get("general.alignment", 32))
    except (ValueError, KeyError, TypeError, ArithmeticError, RecursionError, struct.error):
        raise UsageError(f"{path} is not a GGUF model, or is damaged. Get it again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    prefix = f"{found.get('general.architecture')}."
    return Header({key.removeprefix(prefix): value for key, value in found.items()}, sizes)


def facts(path: Path) -> Json:
    return read(path).facts


def _sizes(data: mmap.mmap, count: int, alignment: int) -> dict[str, int]:
    """Measure tensors by the gaps between offsets, which works for future quant types too."""
    starts = []
    for _ in range(count):
        name = _value(data, _STRING)
        data.seek(8 * _value(data, _U32) + 4, 1)
        starts.append((_value(data, _U64), name))
    end, sizes = len(data) - data.tell() - -data.tell() % alignment, {}
    for start, name in sorted(starts, reverse=True):
        if start > end:
            raise ValueError
        sizes[name], end = end - start, start
    return sizes


def _value(data: mmap.mmap, kind: int) -> Any:
    if kind == _STRING:
        return data.read(_value(data, _U64)).decode("utf-8", "replace")
    if kind == _ARRAY:
        inner, count = _value(data, _U32), _value(data, _U64)
        if count <= _MAX_LIST_ITEMS:
            return [_value(data, inner) for _ in range(count)]
        if count > 1 << 24:
            raise ValueError
        if inner == _STRING:
            for _ in range(count):
                data.seek(int.from_bytes(data.read(8), "little"), 1)
        else:
            data.seek(count * struct.calcsize(f"<{_NUMBERS[inner]}"), 1)
        return range(count)
    layout = f"<{_NUMBERS[kind]}"
    return struct.unpack(layout, data.read(struct.calcsize(layout)))[0]
