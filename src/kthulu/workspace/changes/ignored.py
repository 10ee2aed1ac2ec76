"""Which folders a project ignores, and which hold only what a tool can make again."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

CACHES = frozenset((b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache"))
"""Not even noticed: running the tests is no change to undo."""
_USUAL = frozenset((b"node_modules", b".venv", b".tox"))
_MARKERS = (b"pyvenv.cfg", b"CACHEDIR.TAG", b"conda-meta")
_MAX_RULES_BYTES = 1 << 20


class Rules(NamedTuple):
    files: tuple[tuple[bytes, bytes], ...] = ()
    """Each ignore file's folder and text, the nearest first."""
    stamp: int = 0

    def within(self, folder: bytes, names: Sequence[bytes]) -> "Rules":
        rules = self
        for name, file in ((b".git", b"/.git/info/exclude"), (b".gitignore", b"/.gitignore")):
            if name in names and (text := _read(folder + file)):
                rules = Rules(((folder, text), *rules.files), zlib.crc32(text, rules.stamp))
        return rules

    def ignore(self, folder: bytes) -> bool:
        for base, text in self.files:
            verdict = _parsed(text).check_file(os.fsdecode(folder[len(base) + 1 :]) + "/").include
            if verdict is not None:
                return verdict
        return False


def is_generated(folder: bytes) -> bool:
    """Whether it holds installed packages, or is marked as a cache."""
    if os.path.basename(folder) in _USUAL:
        return True
    return any(os.access(folder + b"/" + marker, os.F_OK) for marker in _MARKERS)


def _read(path: bytes) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MAX_RULES_BYTES)
    return b""


@lru_cache(256)
def _parsed(text: bytes) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    lines = text.decode("utf-8-sig", "surrogateescape").splitlines()
    with suppress(ValueError):
        return GitIgnoreSpec.from_lines(lines)
    good = []
    for line in lines:  # git passes over a line that it cannot read
        with suppress(ValueError):
            GitIgnoreSpec.from_lines([line])
            good.append(line)
    return GitIgnoreSpec.from_lines(good)
