"""Finds which of this machine's logs may have changed, from their times and sizes."""

import os
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

from kthulu.store import wire

RECENT_SECONDS, MAX_RUNNING = 600, 100
"""For this long after a log has grown, its sub-agents' logs are checked too."""
FULL_SCAN_LIMIT = 1000
"""Up to this many logs, every scan checks all of them."""
Signature = tuple[int, ...]
"""A signature is a log's time and size, and its folder's time, which a rating changes."""


class LogScanner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: dict[str, Signature] = {}
        self._latest: list[str] = []
        self.new: dict[str, None] = {}
        """These new logs are still to come, in this scan or the next, and in this order."""

    def pending(self, known: Set[str], *, thorough: bool) -> Iterator[tuple[str, bool]]:
        """Yields the `known` ids that are gone, then the latest, and whether each changed.

        An id counts as seen when the next is asked for. Among many logs, a scan that is not
        `thorough` checks only the new ones and the latest.
        """
        names: set[str] = set()
        with suppress(FileNotFoundError):
            names = set(os.listdir(self._folder))
        ids = {name[:-6] for name in names if name[-6:] == ".jsonl"}
        candidates = ids
        if not thorough and len(ids) > FULL_SCAN_LIMIT:
            candidates = ids.difference(self._seen) | ids.intersection(self._latest)
        now = {id: found for id in candidates if (found := self._signature(id, id in names))}
        order = sorted(now, key=now.__getitem__, reverse=True)
        self._latest, recent = order[:MAX_RUNNING], time.time_ns() - RECENT_SECONDS * 10**9
        new = now.keys() - known - self._seen.keys()
        self.new = dict.fromkeys(id for id in order if id in new)
        for id in known - ids:
            yield id, self._seen.pop(id, None) is not None
        for place, id in enumerate(order):
            is_modified = self._seen.get(id) != now[id]
            if is_modified or (place < MAX_RUNNING and now[id][0] > recent):
                yield id, is_modified
                self._seen[id] = now[id]
                self.new.pop(id, None)

    def _signature(self, id: str, has_folder: bool) -> Signature:
        if not wire.is_valid_id(id):
            return ()
        path = f"{self._folder}/{id}"
        try:
            log = os.stat(f"{path}.jsonl")
            return log.st_mtime_ns, log.st_size, os.stat(path).st_mtime_ns if has_folder else 0
        except OSError:
            return ()
