"""Keeps the on-disk index current, a file at a time; it is a cache that is safe to delete."""

import hashlib
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from kthulu.codeintel import sources
from kthulu.codeintel.chunks import chunks
from kthulu.codeintel.languages import language_of
from kthulu.codeintel.symbols import Definition, symbols
from kthulu.codeintel.words import split

FILE_NAME = "code-2.db"
"""A change to the schema or to what is stored takes a new number."""
BATCH = 50
"""A transaction covers this many files, which is the most that an interrupted run loses."""


class _Parsed(Struct):
    name: str
    stamp: str
    text: str
    definitions: list[Definition]
    uses: set[str]


class IndexDatabase:
    def __init__(self, path: Path, root: Path) -> None:
        self.root = str(root)
        self.db = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            self.db.execute("PRAGMA synchronous = NORMAL")
            if self.db.execute("PRAGMA user_version").fetchone() == (0,):
                self.db.executescript(Path(__file__).with_name("schema.sql").read_text("utf-8"))
        except sqlite3.Error:
            self.close()
            raise
        self._users: Counter[str] = Counter()
        self._definers: Counter[str] = Counter()

    def close(self) -> None:
        self.db.close()

    def stale(self, names: Sequence[str], *, chunked: bool) -> dict[str, int]:
        """Drop files not in `names`, and return the sizes of those that need indexing again."""
        rows = self.db.execute("SELECT path, stamp, chunked FROM files")
        known = {path: (stamp, has_chunks) for path, stamp, has_chunks in rows}
        if gone := known.keys() - set(names):
            with self._writing():
                for name in gone:
                    self._remove(name)
        found = {}
        for name in names:
            if chunked or language_of(name):
                stamp, size = sources.stamp(self.root, name)
                if known.get(name) not in ((stamp, True), (stamp, chunked)):
                    found[name] = size if size <= sources.max_size(name) else 0
        return found

    def update(self, names: Sequence[str], *, chunked: bool) -> None:
        """Index these files, with `chunked` also storing the chunks that search needs."""
        for at in range(0, len(names), BATCH):
            # The stamp is taken first, so that a change during parsing is noticed.
            stamps = {name: sources.stamp(self.root, name)[0] for name in names[at : at + BATCH]}
            batch = [self._parse(*each) for each in stamps.items() if self._lacks(*each, chunked)]
            with self._writing():
                for each in batch:
                    if not self._lacks(each.name, each.stamp, chunked):
                        continue
                    self._remove(each.name)
                    file = self._add(each, chunked)
                    if chunked:
                        self._add_chunks(file, each)

    def _lacks(self, name: str, stamp: str, chunked: bool) -> bool:
        """Another process may have indexed the file meanwhile, and with chunks that must stay."""
        query = "SELECT 1 FROM files WHERE path = ? AND stamp = ? AND chunked >= ?"
        return not self.db.execute(query, (name, stamp, chunked)).fetchall()

    def _parse(self, name: str, stamp: str) -> _Parsed:
        text = sources.text_of(self.root, name)
        found = symbols(name, text)
        imports = sources.imported(text) if language_of(name) else ()
        uses = {use for use in found.references if use.isidentifier()}
        uses |= {f"/{word}" for word in imports}
        return _Parsed(name, stamp, text, [d for d in found.definitions if not d.local], uses)

    def _add(self, file: _Parsed, chunked: bool) -> int | None:
        run, name = self.db.execute, file.name
        module = f"/{sources.module_of(name)}" if language_of(name) else "/"
        row = (name, file.stamp, chunked, module, sources.is_secondary(name), " ".join(file.uses))
        id = run("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
        place = split(os.path.splitext(name)[0])
        for d in file.definitions:
            values = (id, d.name, d.kind, d.parent, d.depth, d.line, d.end, d.signature, _weight(d))
            added = run("INSERT INTO definitions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
            run(
                "INSERT INTO definition_words (rowid, name, place) VALUES (?, ?, ?)",
                (added.lastrowid, split(d.name), f"{place} {split(d.parent)}"),
            )
        self._users.update(file.uses)
        self._definers.update({module, *(d.name for d in file.definitions)})
        return id

    def _add_chunks(self, id: int | None, file: _Parsed) -> None:
        lines, path = file.text.split("\n"), split(os.path.splitext(file.name)[0])
        for chunk in chunks(file.name, lines, file.definitions):
            if body := split("\n".join(lines[chunk.start - 1 : chunk.end])):
                words = (split(chunk.title), path, body)
                digest = hashlib.blake2b(repr(words).encode(), digest_size=12).digest()
                row = (id, chunk.start, chunk.end, chunk.title, digest)
                added = self.db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?)", row)
                self.db.execute(
                    "INSERT INTO chunk_words (rowid, title, path, body) VALUES (?, ?, ?, ?)",
                    (added.lastrowid, *words),
                )

    def _remove(self, name: str) -> None:
        run = self.db.execute
        found = run("SELECT id, module, uses FROM files WHERE path = ?", (name,)).fetchone()
        if found is None:
            return
        id, module, uses = found
        defined: Iterable[tuple[str]] = run("SELECT name FROM definitions WHERE file = ?", (id,))
        self._users.subtract(uses.split())
        self._definers.subtract({module, *(each for (each,) in defined)})
        for words, table in (("definition_words", "definitions"), ("chunk_words", "chunks")):
            run(
                f"DELETE FROM {words} WHERE rowid IN (SELECT id FROM {table} WHERE file = ?)", (id,)
            )
            run(f"DELETE FROM {table} WHERE file = ?", (id,))
        run("DELETE FROM files WHERE id = ?", (id,))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        users, definers = self._users, self._definers = Counter[str](), Counter[str]()
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            yield
            self.db.executemany(
                "INSERT INTO names VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE "
                "SET users = users + excluded.users, definers = definers + excluded.definers",
                ((name, users[name], definers[name]) for name in sorted({*users, *definers})),
            )


def _weight(definition: Definition) -> float:
    """Estimate how likely a use of this name refers to this definition and is worth showing."""
    name, kind = definition.name, definition.kind
    weight = 1.0 if name[0].isupper() or " " in split(name) else 0.3
    weight *= 0.1 if name.startswith(("_", "#", "~")) else 1
    return weight * {"module": 0.1, "impl": 0.1, "variable": 0.4, "method": 0.5}.get(kind, 1)
