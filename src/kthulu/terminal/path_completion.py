"""Completes `@path` from the project's file names."""

import heapq
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kthulu.codeintel.background import run_in_background
from kthulu.config.home import home
from kthulu.config.load import load
from kthulu.protocol.errors import KthuluError
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under

CACHE_SECONDS = 10
MAX_RANKED = 5000
"""In a huge project one letter matches nearly every name, so only the shallowest are ranked."""


class PathCompleter:
    def __init__(self, folder: Path, on_listed: Callable[[], None], *, trust: bool) -> None:
        self._folder, self._on_listed, self._trust = folder, on_listed, trust
        self._names: list[str] = []
        self._stale_at = 0.0

    def matching(self, typed: str, limit: int) -> list[str]:
        """Match against the cached listing, refreshing it in the background when stale."""
        if time.monotonic() >= self._stale_at:
            self._stale_at = float("inf")
            run_in_background(self._list).add_done_callback(lambda _: self._on_listed())
        return rank_paths(self._names, typed, limit)

    def _list(self) -> None:
        with suppress(KthuluError, OSError):
            names = project_files(self._folder, trust=self._trust)
            folders = {name[: at.end()] for name in names for at in re.finditer("/", name)}
            self._names = sorted([*folders, *names], key=lambda n: n.rstrip("/").count("/"))
        self._stale_at = time.monotonic() + CACHE_SECONDS


def rank_paths(names: Sequence[str], typed: str, limit: int) -> list[str]:
    """Return the best fuzzy matches, with matches in the base name first."""
    typed = typed.lower().removeprefix("./")
    found = list(islice((name for name in names if typed in name.lower()), MAX_RANKED))
    letters = "".join(f"[^{re.escape(each)}]*+{re.escape(each)}" for each in typed)
    fuzzy = re.compile(letters).match
    if len(found) < limit:
        loose = (name for name in names if fuzzy(name.lower()) and typed not in name.lower())
        found += islice(loose, MAX_RANKED)

    def rank(name: str) -> tuple[object, ...]:
        path = name.lower()
        base = path.rstrip("/").rpartition("/")[2]
        tests = (path == typed, base.startswith(typed), typed in base, typed in path, fuzzy(base))
        best = next((n for n, passed in enumerate(tests) if passed), len(tests))
        return (
            best,
            path.startswith("."),
            path.rstrip("/").count("/"),
            len(path) * bool(typed),
            path,
        )

    return heapq.nsmallest(limit, found, key=rank)


def project_files(folder: Path, *, trust: bool = False) -> list[str]:
    """Returns the names that may be offered after an `@`."""
    guard = Guard(folder, (), home() / "sessions")
    guard.configure(load(folder, trust=trust).settings)
    return files_under(folder, guard)
