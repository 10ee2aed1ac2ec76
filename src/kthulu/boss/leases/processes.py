"""The processes behind a lease, told from later ones with the same number by their start time."""

import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil


def marker(lease: str) -> str:
    """The name of a variable that everything which a job starts inherits."""
    return f"KTHULU_LEASE_{lease}"


class Processes:
    def __init__(self, started: dict[int, float] | None = None) -> None:
        self._known: set[psutil.Process] = set()
        for pid, when in (started or {}).items():
            with suppress(psutil.Error):
                if abs((process := psutil.Process(pid)).create_time() - when) < 2:
                    self._known.add(process)

    def add(self, pids: Iterable[int]) -> None:
        for pid in pids:
            with suppress(psutil.Error):
                self._known.add(psutil.Process(pid))

    def add_descendants(self) -> None:
        for process in list(self._known):
            with suppress(psutil.Error):
                self._known.update(process.children(recursive=True))

    def add_marked(self, lease: str) -> None:
        """Those that a job left behind unwatched, other than a boss that it started."""
        me = psutil.Process()
        own = {me, *me.children(recursive=True)}
        for process in set(psutil.process_iter()) - own:
            with suppress(psutil.Error, OSError):
                if marker(lease) in process.environ():
                    self._known.add(process)

    def alive(self) -> dict[int, float]:
        """With the time at which each started."""
        self._known = set(filter(_holds_memory, self._known))
        return {each.pid: each.create_time() for each in self._known}

    def send(self, number: signal.Signals) -> None:
        for process in self._known:
            with suppress(psutil.Error):
                process.send_signal(number)


def _holds_memory(process: psutil.Process) -> bool:
    try:
        # A process counts as a zombie while its other threads are still letting go.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.Error:
        return False
