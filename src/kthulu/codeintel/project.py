"""One project's code: its listing, index, map and search. Calls block, and any thread may call."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kthulu.codeintel import sources
from kthulu.codeintel.index import FILE_NAME, Index
from kthulu.codeintel.repo_map import repo_map
from kthulu.config.home import private_folder
from kthulu.config.project_state import project_state
from kthulu.config.rules import PathRules
from kthulu.config.settings import Settings
from kthulu.protocol.errors import ToolError
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under

if TYPE_CHECKING:
    from kthulu.codeintel.embeddings import Embedder
    from kthulu.codeintel.worker import Job, Worker

LISTING_SECONDS = 10
PARSED_HERE = 150_000
"""Bytes. More is parsed in a child, which takes as long to start as this much does to parse."""
MOST_FILES = 100_000
LONGEST_QUERY = 2000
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


class Project:
    def __init__(self, guard: Guard) -> None:
        self.root, self._guard = guard.root, guard
        self._path = project_state(self.root) / FILE_NAME
        self._listing: tuple[object, float, list[str]] | None = None
        self._changes = 0
        self._walking, self._refreshing, self._starting = (threading.Lock() for _ in range(3))
        self._workers: set[Worker] = set()
        self._closed = False
        self._embedder: tuple[tuple[Path, Path], Embedder] | None = None

    @classmethod
    def at(cls, folder: Path, settings: Settings) -> "Project":
        """Outside a session."""
        guard = Guard(folder, (), project_state(folder) / "output")
        guard.configure(settings)
        return cls(guard)

    def changed(self) -> None:
        """Files may have come or gone. A change to a file's content is noticed without this."""
        self._changes += 1

    def names(self) -> list[str]:
        """The files that may be read without a question."""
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
        """`slow` is called when much has to be parsed first."""
        return self._using(lambda db, names: repo_map(db, names, prompt, budget), False, slow)

    def vocabulary(self, most: int) -> list[str]:
        """The names of definitions and files, the most used first."""

        def read(db: sqlite3.Connection, names: set[str]) -> list[str]:
            words = (word for path, word in db.execute(_VOCABULARY) if path in names)
            return list(dict.fromkeys(word.rpartition("/")[2] for word in words))[:most]

        return self._using(read, False)

    def search(self, query: str, count: int, room: int, model: tuple[Path, Path] | None) -> str:
        """With whatever vectors there are by now. Empty when nothing is found."""
        from kthulu.codeintel import search

        if not query.strip() or len(query) > LONGEST_QUERY:
            raise ToolError(f"The query must be 1 to {LONGEST_QUERY:,} characters.")

        def find(db: sqlite3.Connection, names: set[str]) -> str:
            embedder = self._loaded(model) if model and search.coverage(db) else None
            ranking = search.fused(db, query, search.rankings(db, query, embedder))
            return search.shown(str(self.root), search.hits(db, ranking, names, count), query, room)

        return self._using(find, True)

    def embed(self, model: tuple[Path, Path]) -> None:
        """Fill in the vectors that are missing."""
        from kthulu.codeintel.search import coverage
        from kthulu.codeintel.worker import Job

        def complete(db: sqlite3.Connection, _: set[str]) -> bool:
            made_by = db.execute("SELECT model FROM vectors LIMIT 1").fetchone()
            return coverage(db) == 1 and made_by == (self._loaded(model).name,)

        if not self._using(complete, True):
            self._work(Job(str(self._path), str(self.root), model=(str(model[0]), str(model[1]))))

    def close(self) -> None:
        with self._starting:
            self._closed = True
            for worker in tuple(self._workers):
                worker.end()

    def _using(
        self,
        read: Callable[[sqlite3.Connection, set[str]], T],
        chunked: bool,
        slow: Callable[[], object] = lambda: None,
        again: bool = True,
    ) -> T:
        names = self.names()
        if len(names) > MOST_FILES:
            raise ToolError(
                f"Over {MOST_FILES:,} files are too many to index. Start in a subfolder."
            )
        private_folder(self._path.parent)
        try:
            with self._refreshing, closing(Index(self._path, self.root)) as index:
                self._refresh(index, names, chunked, slow)
                index.db.execute("BEGIN")  # another session may be writing
                # That session may have other rules, so what is read is checked against ours.
                return read(index.db, set(names))
        except sqlite3.DatabaseError as error:
            if not again or error.sqlite_errorcode & 255 not in _DAMAGED:
                raise ToolError(
                    f"Cannot use {self._path}: {error}. It is safe to delete."
                ) from None
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        return self._using(read, chunked, slow, again=False)

    def _refresh(
        self, index: Index, names: list[str], chunked: bool, slow: Callable[[], object]
    ) -> None:
        stale = index.stale(names, chunked=chunked)
        if sum(stale.values()) <= PARSED_HERE:
            index.update(list(stale), chunked=chunked)
        else:
            slow()
            from kthulu.codeintel.worker import Job

            self._work(Job(str(self._path), str(self.root), tuple(stale), chunked))

    def _work(self, job: "Job") -> None:
        from kthulu.codeintel.worker import Worker

        with self._starting:
            if self._closed:
                raise ToolError("The session has ended.")
            self._workers.add(worker := Worker(job))
        try:
            worker.wait()
        finally:
            self._workers.discard(worker)

    def _loaded(self, model: tuple[Path, Path]) -> "Embedder":
        from kthulu.codeintel.embeddings import Embedder

        if self._embedder is None or self._embedder[0] != model:
            self._embedder = model, Embedder(*model)
        return self._embedder[1]
