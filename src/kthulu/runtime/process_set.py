"""A set of processes, told from later ones with the same id by their start time."""

import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil

from kthulu.runtime.processes import is_alive


class ProcessSet:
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

    def add_with_variable(self, name: str) -> None:
        """Add the processes that have this variable set, except this one and its descendants."""
        me = psutil.Process()
        own = {me, *me.children(recursive=True)}
        for process in set(psutil.process_iter()) - own:
            with suppress(psutil.Error, OSError):
                if name in process.environ():
                    self._known.add(process)

    def alive(self) -> dict[int, float]:
        """Return the start time of each living process by its id, and forget the others."""
        self._known = set(filter(is_alive, self._known))
        return {each.pid: each.create_time() for each in self._known}

    def send(self, number: signal.Signals) -> None:
        for process in self._known:
            with suppress(psutil.Error):
                process.send_signal(number)
