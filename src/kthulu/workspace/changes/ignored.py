"""Tells which folders a project ignores, and which hold only what a tool generated."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from kthulu.workspace.generated import CACHE_FOLDERS, PACKAGE_FOLDERS, holds_packages

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

CACHES = frozenset(map(os.fsencode, CACHE_FOLDERS))
"""Snapshots leave these out, so that running the tests is no change to undo."""
_MAX_RULES_BYTES = 1 << 20


class IgnoreRules(NamedTuple):
    files: tuple[tuple[bytes, bytes], ...] = ()
    """This holds each ignore file's folder and text, the nearest first."""
    stamp: int = 0

    def with_folder(self, folder: bytes, names: Sequence[bytes]) -> "IgnoreRules":
        rules = self
        for name, file in ((b".git", b"/.git/info/exclude"), (b".gitignore", b"/.gitignore")):
            if name in names and (text := _read(folder + file)):
                rules = IgnoreRules(((folder, text), *rules.files), zlib.crc32(text, rules.stamp))
        return rules

    def ignores(self, path: bytes, *, is_folder: bool = True) -> bool:
        for base, text in self.files:
            name = os.fsdecode(path[len(base) + 1 :]) + "/" * is_folder
            if (verdict := _parsed(text).check_file(name).include) is not None:
                return verdict
        return False


def is_installed(folder: bytes) -> bool:
    """Returns whether a package manager installs into this folder."""
    path = os.fsdecode(folder)
    is_known = os.path.basename(path) in PACKAGE_FOLDERS or holds_packages(path)
    return is_known or os.access(f"{path}/conda-meta", os.F_OK)


def is_generated(folder: bytes) -> bool:
    """Returns whether the folder holds installed packages, or is marked as a cache."""
    return is_installed(folder) or os.access(folder + b"/CACHEDIR.TAG", os.F_OK)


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
