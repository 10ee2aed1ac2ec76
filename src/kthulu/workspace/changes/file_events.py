"""Tells at once which files were saved, through Linux's inotify.

The libraries for this watch a tree whole, packages included, and can use up the watches that the
user's editor and dev server need. Here the caller picks the folders, and a share is the most.
"""

import ctypes
import os
import select
import struct
import sys
from contextlib import suppress
from pathlib import Path

_CLOSE_WRITE, _MOVED_TO, _CREATE, _OVERFLOW = 0x8, 0x80, 0x100, 0x4000
_ONLY_FOLDER, _NO_FOLLOW, _IS_FOLDER = 0x1000000, 0x2000000, 0x40000000
_HEADER = struct.Struct("iIII")


class FileEvents:
    def __init__(self) -> None:
        self.is_complete = False
        """Every folder given is watched, and no event was dropped."""
        self._folders: dict[int, bytes] = {}
        self._descriptor, self._most, self._poll = -1, 0, select.poll()
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            with suppress(OSError, ValueError):
                self._most = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 4
                self._descriptor = self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        if self._descriptor >= 0:
            self._poll.register(self._descriptor, select.POLLIN)
            self.is_complete = True

    def watch(self, folder: bytes) -> None:
        mask, number = _CLOSE_WRITE | _MOVED_TO | _CREATE | _ONLY_FOLDER | _NO_FOLLOW, -1
        if self._descriptor >= 0 and len(self._folders) < self._most:
            number = self._libc.inotify_add_watch(self._descriptor, folder, mask)
        if number >= 0:
            self._folders[number] = folder
        elif os.path.isdir(folder):
            self.is_complete = False

    def wait(self, seconds: float) -> list[bytes]:
        """Returns the files that were saved and the folders that appeared, or none in time."""
        if not self._poll.poll(seconds * 1000):
            return []
        data, at = os.read(self._descriptor, 1 << 20), 0
        paths: dict[bytes, None] = {}
        while at < len(data):
            number, mask, _, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            if mask & _OVERFLOW:
                self.is_complete = False
            elif mask & (_CLOSE_WRITE | _MOVED_TO | _IS_FOLDER) and length:
                name = data[at - length : at].rstrip(b"\0")
                paths[os.path.join(self._folders[number], name)] = None
        return list(paths)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
