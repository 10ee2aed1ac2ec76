"""Parses memory sizes in settings and flags."""

import math
import re

from kthulu.protocol.errors import UsageError

MAX_MIB = 1 << 31


def mebibytes(written: int | str, what: str) -> int:
    """Parse `20G`, `1.5 GiB` or `512MB`, where all units are binary and the default is MiB."""
    found = re.fullmatch(
        r"(\d{1,12}(?:\.\d{1,12})?) *(?:([mgt])i?b?)?", str(written).strip().lower()
    )
    count = math.ceil(float(found[1]) * 1024 ** "mgt".index(found[2] or "m")) if found else 0
    if not 0 < count <= MAX_MIB:
        raise UsageError(f"{what} must be a size such as 20G or 512M, not {str(written)[:40]!r}.")
    return count
