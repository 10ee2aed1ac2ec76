"""Finds and ends all that a child process started, including what went off as a daemon.

A process is recognised by its session, or by a mark that it inherited in its environment. Run as
a program with `MARK GRACE FOLDER SESSION…`, this is what a `Watchdog` runs after its owner died.
"""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from kthulu.runtime.folders import remove_tree

if TYPE_CHECKING:
    import psutil

MARK_VARIABLE = "KTHULU_JOB"
GRACE_SECONDS = 0.5


def end(mark: str, sessions: Collection[int], grace_seconds: float = GRACE_SECONDS) -> None:
    """End the processes in these sessions, and those whose mark starts with `mark`.

    They get SIGTERM and, after `grace_seconds`, SIGKILL. With no grace, they get only SIGKILL.
    """
    import psutil

    def is_wanted(process: psutil.Process) -> bool:
        with suppress(OSError):
            return os.getsid(process.pid) in sessions or _has_mark(process.pid, mark)
        return False

    # Several rounds, since a process may start another while it is being ended.
    for attempt in range(5):
        found = [p for p in psutil.process_iter() if p.pid > 1 and is_wanted(p) and is_alive(p)]
        if not found:
            return
        polite = attempt == 0 and grace_seconds > 0
        for process in found:
            with suppress(psutil.Error):
                process.terminate() if polite else process.kill()
        deadline = time.monotonic() + (grace_seconds if polite else GRACE_SECONDS)
        while any(map(is_alive, found)) and time.monotonic() < deadline:
            time.sleep(0.01)


def marked(mark: str, pids: Collection[int]) -> list[int]:
    """Return those of the processes that have inherited the mark."""
    return [pid for pid in pids if _has_mark(pid, mark)]


def listening_ports(mark: str) -> set[int]:
    """Return the TCP ports that marked processes listen on."""
    import psutil

    found: set[int] = set()
    for pid in marked(mark, psutil.pids()):
        with suppress(psutil.Error, OSError):
            connections = psutil.Process(pid).net_connections()
            found |= {each.laddr.port for each in connections if each.status == "LISTEN"}
    return found


def is_alive(process: "psutil.Process") -> bool:
    """Return whether the process still runs, or has ended but not yet freed its memory."""
    import psutil

    try:
        # A process shows as a zombie while its other threads are still exiting.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.Error:
        return False


def _has_mark(pid: int, mark: str) -> bool:
    import psutil

    with suppress(psutil.Error, OSError):
        return bool(mark) and psutil.Process(pid).environ().get(MARK_VARIABLE, "").startswith(mark)
    return False


if __name__ == "__main__":
    end(sys.argv[1], [int(session) for session in sys.argv[4:]], float(sys.argv[2]))
    if sys.argv[3]:
        remove_tree(sys.argv[3])
