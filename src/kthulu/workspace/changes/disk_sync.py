"""Gets new copies onto the disk, so that a power cut cannot take them along with the originals.

One sync of the file system costs what one file's does, and a checkpoint writes many files. It runs
beside the call, because it also writes out whatever other programs have left waiting.
"""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

PAUSE_SECONDS = 1.0


class DiskSync:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._is_wanted = self._is_running = False

    def request(self) -> None:
        """Starts a sync, now or a pause after the last one."""
        with self._lock:
            self._is_wanted = True
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run).start()

    def close(self) -> None:
        """Ends the pause. The process does not exit before the last sync is done."""
        self._closed.set()

    def _run(self) -> None:
        while True:
            with self._lock:
                self._is_running, self._is_wanted = self._is_wanted, False
                if not self._is_running:
                    return
            with suppress(OSError):
                sync(self._folder)
            self._closed.wait(PAUSE_SECONDS)


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).syncfs(descriptor)
        else:
            os.sync()
    finally:
        os.close(descriptor)
