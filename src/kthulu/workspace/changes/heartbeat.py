"""Keeps a file that tells whether a run is alive and, if it was killed, when.

Files that changed before that moment are the agent's work; later ones may be the user's.
"""

import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kthulu.config.home import private_folder
from kthulu.runtime import locks

_BEAT_SECONDS = 1


class Heartbeat:
    def __init__(self, folder: Path) -> None:
        self.path = private_folder(folder) / os.urandom(6).hex()
        unlocked = self.path.with_name(f".{self.path.name}")
        self._descriptor = locks.wait_for(unlocked)
        unlocked.rename(self.path)
        # Its input closes the moment that this process dies.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r line; echo >> "$0"', self.path],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._closed = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def close(self, *, unfinished_ns: int) -> None:
        """Stops the heartbeat. With `unfinished_ns`, the next run sees a kill at that time."""
        self._closed.set()
        self._watchdog.communicate()
        with suppress(OSError):
            if unfinished_ns:
                os.utime(self.path, ns=(unfinished_ns, unfinished_ns))
            else:
                self.path.unlink()
        os.close(self._descriptor)

    def _beat(self) -> None:
        """Touches the file, in case the watchdog dies too, as when a container is stopped."""
        while not self._closed.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(self.path)


def killed_runs(folder: Path) -> Iterator[tuple[Path, int]]:
    """Yields each killed run's file, locked, with its time of death in nanoseconds."""
    for path in folder.glob("[!.]*"):
        try:
            file = path.open("r+b")  # NFS locks only what is open for writing
        except FileNotFoundError:
            continue
        with file:
            if not locks.lock(file.fileno()):
                continue
            status = os.fstat(file.fileno())
            doubt = 0 if status.st_size else _BEAT_SECONDS * 1_500_000_000
            yield path, min(status.st_mtime_ns + doubt, time.time_ns())
