"""Gives thread-safe, blocking access to one project's file list, repo map and search."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from kthulu.codeintel import preselection, search, sources
from kthulu.codeintel.index import FILE_NAME, IndexDatabase
from kthulu.codeintel.repo_map import repo_map
from kthulu.codeintel.worker import IndexWorkers
from kthulu.config.home import private_folder
from kthulu.config.project_state import project_state
from kthulu.config.rules import PathRules
from kthulu.config.settings import Settings
from kthulu.protocol.errors import ToolError
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under

if TYPE_CHECKING:
    from kthulu.codeintel.embeddings import Embedder

LISTING_SECONDS = 10
MAX_INLINE_BYTES = 150_000
"""More is parsed in a worker, which takes as long to start as this much does to parse."""
MAX_AWAITED_BYTES = 3_000_000
"""A search waits while this much is indexed, and beyond it gives a partial answer."""
MAX_MAPPED_FILES = 100_000
"""The map is made unasked, so it leaves alone a project that takes minutes to parse."""
MAX_QUERY_LENGTH = 2000
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_VOCABULARY = """
SELECT path, word FROM (
    SELECT f.path, d.name AS word, f.aside, d.weight * (n.users + 1.0) / n.definers AS score
    FROM definitions d JOIN files f ON f.id = d.file JOIN names n ON n.name = d.name
    UNION ALL SELECT f.path, f.path, f.aside, (n.users + 1.0) / n.definers
    FROM files f JOIN names n ON n.name = f.module
) ORDER BY aside, score DESC, word
"""
T = TypeVar("T")


class SearchResult(Struct, frozen=True):
    text: str
    """This is empty if nothing was found."""
    gap: str
    """This says what was not searched, and is empty if everything was."""


class ProjectIndex:
    def __init__(self, guard: Guard) -> None:
        self.root, self._guard = guard.root, guard
        self._path = project_state(self.root) / FILE_NAME
        self._listing: tuple[object, float, list[str]] | None = None
        self._changes = 0
        self._walking, self._refreshing = threading.Lock(), threading.Lock()
        self._opening = threading.Lock()  # SQLite does not wait for its switch to a write-ahead log
        self._searching = threading.Lock()
        """A search has a lock of its own, since a refresh of everything may take minutes."""
        self._workers = IndexWorkers(self._path, self.root)
        self._embedder = lru_cache(1)(_load_embedder)

    @classmethod
    def at(cls, folder: Path, settings: Settings) -> "ProjectIndex":
        """Open a project's index outside a session."""
        guard = Guard(folder, (), project_state(folder) / "output")
        guard.configure(settings)
        return cls(guard)

    def changed(self) -> None:
        """Note that files may have been added or removed; edits are noticed without this."""
        self._changes += 1

    def names(self) -> list[str]:
        """List the files that may be read without approval."""
        guard = self._guard
        with self._walking:
            key, kept = (self._changes, guard.permissions, guard.sandbox), self._listing
            if kept is None or kept[0] != key or time.monotonic() > kept[1]:
                names = list(filter(sources.worth_indexing, files_under(self.root, guard)))
                if asked := PathRules(guard.permissions.ask, "read", guard.bases):
                    names = [name for name in names if not asked.covering(f"{self.root}/{name}")]
                kept = self._listing = key, time.monotonic() + LISTING_SECONDS, names
            return kept[2]

    def map(self, prompt: str, budget: int, slow: Callable[[], object] = lambda: None) -> str:
        """Build the repo map, calling `slow` if much has to be parsed first."""
        self._refuse_if_huge()
        return self._query(lambda db, names: repo_map(db, names, prompt, budget), False, slow)

    def vocabulary(self, limit: int) -> list[str]:
        """List the names of definitions and files, the most used first."""

        def read(db: sqlite3.Connection, names: set[str]) -> list[str]:
            words = (word for path, word in db.execute(_VOCABULARY) if path in names)
            return list(dict.fromkeys(word.rpartition("/")[2] for word in words))[:limit]

        self._refuse_if_huge()
        return self._query(read, False)

    def search(
        self, query: str, count: int, room: int, model: tuple[Path, Path] | None
    ) -> SearchResult:
        """Search with the vectors that exist so far. Of many new files, only the likeliest."""
        if not query.strip() or len(query) > MAX_QUERY_LENGTH:
            raise ToolError(f"The query must be 1 to {MAX_QUERY_LENGTH:,} characters.")
        names = self.names()

        def find(index: IndexDatabase) -> SearchResult:
            db, stale = index.db, index.stale(names, chunked=True)
            chosen = stale
            if sum(map(preselection.cost, stale.values())) > MAX_AWAITED_BYTES:
                best = preselection.best_files(index.root, stale, query, MAX_AWAITED_BYTES)
                chosen = {name: stale[name] for name in best}
            self._update(index, chosen, True)
            left, gap = stale.keys() - chosen.keys(), ""
            if left:
                gap = (
                    f"This answer is partial: {len(left):,} of {len(names):,} files are not "
                    "indexed yet. Those that best match the query's words went first."
                )
            embedder = self._embedder(model) if model and search.coverage(db) else None
            ranking = search.fuse(db, query, search.rankings(db, query, embedder))
            hits = search.hits(db, ranking, set(names) - left, count)
            return SearchResult(search.format_hits(index.root, hits, query, room), gap)

        with self._searching:
            return self._opened(find)

    def complete(self) -> None:
        """Index every file for search, however long that takes."""
        self._query(lambda db, names: None, True)

    def embed(self, model: tuple[Path, Path]) -> None:
        """Fill in the vectors that are missing."""

        def complete(db: sqlite3.Connection, _: set[str]) -> bool:
            made_by = db.execute("SELECT model FROM vectors LIMIT 1").fetchone()
            return search.coverage(db) == 1 and made_by == (self._embedder(model).name,)

        if not self._query(complete, True):
            self._workers.run((), True, model)

    def close(self) -> None:
        self._workers.close()

    def _refuse_if_huge(self) -> None:
        if len(self.names()) > MAX_MAPPED_FILES:
            raise ToolError(
                f"Over {MAX_MAPPED_FILES:,} files are too many to map. Start in a subfolder."
            )

    def _query(
        self,
        read: Callable[[sqlite3.Connection, set[str]], T],
        chunked: bool,
        slow: Callable[[], object] = lambda: None,
    ) -> T:
        def refresh_and_read(index: IndexDatabase) -> T:
            names = self.names()
            self._update(index, index.stale(names, chunked=chunked), chunked, slow)
            # Another session may have other rules, so what is read is checked against ours.
            return read(index.db, set(names))

        with self._refreshing:
            return self._opened(refresh_and_read)

    def _update(
        self,
        index: IndexDatabase,
        sizes: dict[str, int],
        chunked: bool,
        slow: Callable[[], object] = lambda: None,
    ) -> None:
        """Index these files, and begin a transaction for reading, since others may be writing."""
        if sum(sizes.values()) <= MAX_INLINE_BYTES:
            index.update(list(sizes), chunked=chunked)
        else:
            slow()
            self._workers.run(list(sizes), chunked)
        index.db.execute("BEGIN")

    def _opened(self, work: Callable[[IndexDatabase], T], again: bool = True) -> T:
        """Run `work` on the index, which is made anew if it is damaged."""
        private_folder(self._path.parent)
        try:
            with self._opening:
                index = IndexDatabase(self._path, self.root)
            with closing(index):
                return work(index)
        except sqlite3.DatabaseError as error:
            if not again or error.sqlite_errorcode & 255 not in _DAMAGED:
                raise ToolError(
                    f"Cannot use {self._path}: {error}. It is safe to delete."
                ) from None
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        return self._opened(work, again=False)


def _load_embedder(model: tuple[Path, Path]) -> "Embedder":
    from kthulu.codeintel.embeddings import Embedder

    return Embedder(*model)
