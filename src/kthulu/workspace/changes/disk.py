"""Reads and saves what is at a path right now, without ever following a link."""

import os
import stat
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import NamedTuple

from kthulu.workspace.changes.objects import Entry, Objects, unsaved

MAX_UNCHUNKED_BYTES = 1 << 20
STAMP_FIELDS = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")
"""The hash of these is a file's stamp. A program can set a file's mtime back, but not its ctime."""


def is_settled(status: os.stat_result, now_ns: int) -> bool:
    """Returns whether any later write must change the file's stamp, given the clock's tick."""
    tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return status.st_ctime_ns < now_ns - tick


def lstat_in_place(path: str) -> os.stat_result | None:
    """Returns a path's status, or None if it is gone or a link has replaced a folder above it."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    parent = os.path.dirname(path)
    return status if os.path.realpath(parent) == parent else None


def save(objects: Objects, path: str | bytes, status: os.stat_result, largest: int) -> Entry:
    """Saves a file or link in the store. Only a failure of the store is raised.

    A file of over `largest` bytes gets a hard link, which outlasts its deletion but not a write.
    """
    if stat.S_ISDIR(status.st_mode):
        return Entry(status.st_mode)
    id = None
    if stat.S_ISLNK(status.st_mode):
        target = b""
        with suppress(OSError):
            target = os.readlink(os.fsencode(path))
        if target:
            return Entry(stat.S_IFLNK, objects.put(target))
    elif stat.S_ISREG(status.st_mode):
        too_large = status.st_size > largest
        id = objects.put_link(path, status) if too_large else _copied(objects, path)
    return Entry(status.st_mode, id) if id else unsaved(hash(STAMP_FIELDS(status)))


def _copied(objects: Objects, path: str | bytes) -> str | None:
    with ExitStack() as stack:
        try:
            # It may have become a link or a pipe since it was listed.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            now = os.fstat(descriptor)
            if not stat.S_ISREG(now.st_mode):
                return None
            file = stack.enter_context(open(descriptor, "rb", 0, closefd=False))
            data = file.readall() if now.st_size <= MAX_UNCHUNKED_BYTES else None
        except OSError:
            return None
        return objects.put_chunks(file, now.st_size) if data is None else objects.put(data)


class Listing(NamedTuple):
    own: os.stat_result
    """This is the folder's own status, from before it was read."""
    names: list[bytes]
    statuses: list[os.stat_result]


def list_folder(path: bytes) -> Listing | None:
    """Lists a folder, or returns None if it cannot be read."""
    try:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    try:
        own, names, lstat = os.fstat(folder), os.listdir(path), os.lstat
        try:
            statuses = [lstat(name, dir_fd=folder) for name in names]
        except FileNotFoundError:  # something is deleting files right now
            found = {}
            for name in names:
                with suppress(FileNotFoundError):
                    found[name] = lstat(name, dir_fd=folder)
            names, statuses = list(found), list(found.values())
        return Listing(own, names, statuses)
    except OSError:
        return None
    finally:
        os.close(folder)
