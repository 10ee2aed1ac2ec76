"""Finds a file whose name looks like the one given, since nobody can see the difference."""

import os
import re
import unicodedata
from pathlib import Path

from kthulu.runtime.folders import entries

_PLAIN = str.maketrans("‘’“”‐‑‒–—−", "''\"\"------", "\u200b\u200e\u200f\ufeff")


def folded(text: str) -> str:
    """Compose the accents, and make spaces, quotes and dashes plain ones."""
    if text.isascii():
        return text
    return re.sub(r"[^\S\t\n]", " ", unicodedata.normalize("NFC", text)).translate(_PLAIN)


def existing_spelling(path: Path) -> Path:
    """Return the path with each missing name replaced by its only look-alike, if it has one."""
    found = Path(path.anchor)
    for name in path.parts[1:]:
        if not os.path.lexists(found / name):
            alike = [each.name for each in entries(found) if folded(each.name) == folded(name)]
            name = alike[0] if len(alike) == 1 else name
        found /= name
    return found
