"""Stores what a tree cannot hold of a file: its owner, extended attributes and other names.

Most files have none worth a record, since they belong to their folder's owner.
"""

import filecmp
import os
import stat
import sys
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import write_private
from kthulu.workspace.changes import json_lines
from kthulu.workspace.changes.objects import UNSAVED, Entry

_SET_BY_POLICY = "security.selinux"


class Attributes(Struct, frozen=True, omit_defaults=True):
    path: str
    id: str
    """This is the id of the file's content, and empty for a folder."""
    owner: tuple[int, int] | None = None
    extended: dict[str, bytes] = {}
    inode: int = 0
    """Only a file with several names has this."""

    @property
    def is_plain(self) -> bool:
        return not (self.owner or self.extended or self.inode)


class AttributeTable:
    """Of the records for one path and content, the latest holds."""

    def __init__(self, path: Path) -> None:
        self._path, self._read_bytes = path, 0
        self._records: dict[tuple[str, str], Attributes] = {}
        self._names: dict[tuple[int, str], set[str]] = {}
        self._restored: set[str] = set()

    def refresh(self) -> None:
        """Reads what has been recorded since. Call it before a run of `note` or `restore`."""
        self._restored.clear()
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read_bytes)
            data = file.read()
            self._read_bytes += len(data)
            for record in json_lines.decode(data, Attributes):
                self._remember(record)

    def note(
        self, path: str | bytes, entry: Entry, status: os.stat_result, folder: os.stat_result | None
    ) -> None:
        """Records a saved file's attributes. Its owner goes without saying if `folder` has it."""
        if entry.mode == UNSAVED:
            return
        path, owner = os.fsdecode(path), (status.st_uid, status.st_gid)
        old = self._records.get((path, entry.id))
        # A file whose other name was just removed is what that name must be linked to again.
        has_names = entry.is_file and (status.st_nlink > 1 or (old and old.inode == status.st_ino))
        is_usual = folder and owner == (folder.st_uid, folder.st_gid)
        inode = status.st_ino if has_names else 0
        record = Attributes(path, entry.id, None if is_usual else owner, _extended(path), inode)
        if record != old and (old or not record.is_plain):
            json_lines.append(self._path, [record])
            self._remember(record)

    def restore(self, new: str, path: str, entry: Entry) -> None:
        """Gives `new`, which is to be `path`, what was recorded, as far as that is permitted."""
        if (record := self._records.get((path, entry.id))) is None:
            return
        if record.owner:
            with suppress(OSError):
                os.chown(new, *record.owner, follow_symlinks=False)
        if sys.platform == "linux":
            for name, value in record.extended.items():
                with suppress(OSError):
                    os.setxattr(new, name, value, follow_symlinks=False)

    def other_name(self, new: str, path: str, entry: Entry) -> str | None:
        """Returns a file that was a hard link of `path`, and is still the same as `new`."""
        record = self._records.get((path, entry.id))
        if record is None or not record.inode:
            return None
        self._restored.add(path)
        for other in sorted(self._names[record.inode, entry.id] - {path}):
            with suppress(OSError):
                status = os.lstat(other)
                is_it = status.st_ino == record.inode or other in self._restored
                is_it &= status.st_mode == entry.mode and os.path.realpath(other) == other
                if is_it and stat.S_ISREG(status.st_mode) and filecmp.cmp(new, other, False):
                    return other
        return None

    def sweep(self, needed: Container[str]) -> None:
        """Drops the records of content that is no longer stored. Lock the store first."""
        self.refresh()
        if self._records:
            kept = (r for r in self._records.values() if not r.id or r.id in needed)
            write_private(self._path, json_lines.encode(r for r in kept if not r.is_plain))

    def _remember(self, record: Attributes) -> None:
        self._records[record.path, record.id] = record
        if record.inode:
            self._names.setdefault((record.inode, record.id), set()).add(record.path)


def _extended(path: str) -> dict[str, bytes]:
    found = {}
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(path, follow_symlinks=False):
                if name != _SET_BY_POLICY:
                    found[name] = os.getxattr(path, name, follow_symlinks=False)
    return found
