"""Prompt caches on disk. Each is the server's own file, with a JSON entry beside it."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from kthulu.boss.engines.prefix_hashes import PrefixHashes
from kthulu.boss.library import stamps
from kthulu.config.home import home, private_folder, write_private

FREE_BYTES = 1 << 30
"""This much of the disk is always left free."""


class CacheEntry(Struct, frozen=True):
    name: str
    hashes: PrefixHashes = field(name="trail")
    tokens: int
    rendered: str = ""
    """For a fixed prefix this is a digest of its tokens, since some templates write the date."""
    check: tuple[int, int] = (0, 0)
    format: Literal[1] = 1

    @property
    def file(self) -> str:
        return f"{self.name}.cache"


def folder() -> Path:
    return home() / "engines" / "saved"


class DiskCache:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self.entries: dict[str, CacheEntry] = {}
        for note in folder.glob("*.json") if max_bytes else ():
            with suppress(OSError, msgspec.DecodeError):
                entry = msgspec.json.decode(note.read_bytes(), type=CacheEntry)
                hashes = entry.hashes
                if entry.name == note.stem and len(hashes.marks) == len(hashes.sizes) > 0:
                    self.entries[entry.name] = entry

    def remove_leftovers(self) -> None:
        """Remove files that are unfinished or of another format, while no engine runs."""
        for path in self.folder.glob("*"):
            if path.stem not in self.entries or path.suffix == ".part":
                _delete(path)
        self._trim()

    def has_room(self, size: int) -> bool:
        with suppress(OSError):
            free = shutil.disk_usage(private_folder(self.folder)).free
            return size <= min(self.max_bytes, free - FREE_BYTES)
        return False

    @contextmanager
    def draft(self) -> Iterator[Path]:
        path = self.folder / f"{os.urandom(12).hex()}.part"
        try:
            yield path
        finally:
            _delete(path)

    def keep(self, draft: Path, entry: CacheEntry) -> None:
        entry = msgspec.structs.replace(entry, check=_check(draft))
        if entry.check[0] <= self.max_bytes:
            self.drop(entry)
            write_private(self.folder / f"{entry.name}.json", msgspec.json.encode(entry))
            draft.replace(self.folder / entry.file)
            self.entries[entry.name] = entry
            self._trim()

    def take(self, entry: CacheEntry) -> bool:
        """Mark the entry as used and return True, or remove it if its file is damaged."""
        with suppress(OSError):
            if _check(self.folder / entry.file) == entry.check:
                os.utime(self.folder / entry.file)
                return True
        self.drop(entry)
        return False

    def drop(self, entry: CacheEntry) -> None:
        self.entries.pop(entry.name, None)
        _delete(self.folder / f"{entry.name}.json")
        _delete(self.folder / entry.file)

    def _trim(self) -> None:
        total = 0
        for entry in sorted(self.entries.values(), key=self._used, reverse=True):
            total += entry.check[0]
            if total > self.max_bytes:
                self.drop(entry)

    def _used(self, entry: CacheEntry) -> int:
        with suppress(OSError):
            return (self.folder / entry.file).stat().st_mtime_ns
        return 0


def _check(path: Path) -> tuple[int, int]:
    """Return the file's size and a checksum of samples, which is enough to detect a crash."""
    return path.stat().st_size, zlib.crc32(stamps.sample(path, 64, 4096))


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
