"""Ends every process that commands left behind, including those that went off as daemons.

As a program, `MARK SCRATCH SESSION…`, it is what the watchdog runs after Kthulu itself was killed.
"""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress

from kthulu.runtime.folders import remove_tree

MARK_VARIABLE = "KTHULU_JOB"
GRACE_SECONDS = 0.5


def end(mark: str, sessions: Collection[int]) -> None:
    """Those in one of the sessions, or whose inherited mark starts with `mark`."""
    import psutil

    def alive(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    def ours(process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            marked = os.getsid(process.pid) in sessions
            return marked or process.environ().get(MARK_VARIABLE, "").startswith(mark)
        return False

    # Again and again, since a process may start another while it is being ended.
    for attempt in range(5):
        found = [p for p in psutil.process_iter() if p.pid > 1 and ours(p) and alive(p)]
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill() if attempt else process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        while any(map(alive, found)) and time.monotonic() < deadline:
            time.sleep(0.01)


def marked(mark: str, pids: Collection[int]) -> list[int]:
    """The processes among these that have inherited the mark."""
    import psutil

    found = []
    for pid in pids:
        with suppress(psutil.Error, OSError):
            if psutil.Process(pid).environ().get(MARK_VARIABLE, "").startswith(mark):
                found.append(pid)
    return found


def listening_ports(mark: str) -> set[int]:
    """The TCP ports that marked processes listen on."""
    import psutil

    found: set[int] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK_VARIABLE, "").startswith(mark):
                found |= {c.laddr.port for c in process.net_connections() if c.status == "LISTEN"}
    return found


if __name__ == "__main__":
    end(sys.argv[1], [int(session) for session in sys.argv[3:]])
    remove_tree(sys.argv[2])
