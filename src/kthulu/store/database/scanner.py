"""Which of this machine's logs may have changed, told from their times and sizes."""

import os
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

from kthulu.store import wire

RECENT_SECONDS, MAX_RUNNING = 600, 100
"""For so many seconds after a log has grown, its sub-agents' logs are looked at too."""
FULL_SCAN_LIMIT = 1000
"""Up to so many logs, looking at each of them takes no time worth saving."""
Signature = tuple[int, ...]
"""A log's time and size, and the time of its folder, which a new mark changes."""


class LogScanner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: dict[str, Signature] = {}
        self._latest: list[str] = []

    def pending(self, known: Set[str], *, thorough: bool) -> Iterator[tuple[str, bool]]:
        """Those of `known` that are gone, then the latest first; and whether each is news.

        One counts as seen when the next is asked for. Among many logs, a look that is not
        `thorough` takes in only the new ones and the latest.
        """
        names: set[str] = set()
        with suppress(FileNotFoundError):
            names = set(os.listdir(self._folder))
        ids = {name[:-6] for name in names if name[-6:] == ".jsonl"}
        candidates = ids
        if not thorough and len(ids) > FULL_SCAN_LIMIT:
            candidates = ids.difference(self._seen) | ids.intersection(self._latest)
        now = {
            id: signature for id in candidates if (signature := self._signature(id, id in names))
        }
        order = sorted(now, key=now.__getitem__, reverse=True)
        self._latest, recent = order[:MAX_RUNNING], time.time_ns() - RECENT_SECONDS * 10**9
        for id in known - ids:
            yield id, self._seen.pop(id, None) is not None
        for place, id in enumerate(order):
            is_modified = self._seen.get(id) != now[id]
            if is_modified or (place < MAX_RUNNING and now[id][0] > recent):
                yield id, is_modified
                self._seen[id] = now[id]

    def _signature(self, id: str, has_folder: bool) -> Signature:
        if not wire.is_valid_id(id):
            return ()
        path = f"{self._folder}/{id}"
        try:
            log = os.stat(f"{path}.jsonl")
            return log.st_mtime_ns, log.st_size, os.stat(path).st_mtime_ns if has_folder else 0
        except OSError:
            return ()
