"""Text from models, tools and servers is data: these keep it so."""

import re
from typing import Protocol, TypeVar

T = TypeVar("T")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Mask(Protocol):
    def __call__(self, value: T, /) -> T:
        """Returns the text, event or request with its secret values replaced."""


def printable(text: str) -> str:
    """Spells out control characters, so that a terminal shows them and obeys none."""
    text = well_formed(text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def well_formed(text: str) -> str:
    """Joins surrogate pairs and replaces lone surrogates, so that the text encodes as UTF-8."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def split_word(text: str) -> tuple[str, str]:
    """Returns the first word and the rest, either of which may be empty."""
    first, rest, *_ = (*text.split(maxsplit=1), "", "")
    return first, rest.strip()


def size(count: float) -> str:
    """Formats a number of bytes for people."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} bytes"


def abbreviated(count: int) -> str:
    """Formats a count as 950, 1.2k or 3.4M."""
    for unit, scale, least in (("G", 1e9, 999.95e6), ("M", 1e6, 999.95e3), ("k", 1e3, 1e3)):
        if count >= least:
            return f"{count / scale:.1f}{unit}"
    return str(count)
