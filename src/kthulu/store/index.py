"""Indexes sessions for search and statistics without any extra. It can be rebuilt from the logs."""

import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from kthulu.config.home import home
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import well_formed
from kthulu.store.log import parse
from kthulu.store.sessions import SessionListing, title_mark

VERSION = 1
"""The version is in the file's name, so that two releases each keep their own index."""
MAX_MESSAGE_CHARS = 20_000
_SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, cwd TEXT, model TEXT, prompt TEXT, updated REAL,
    size INTEGER, indexed INTEGER, words TEXT
);
CREATE TABLE IF NOT EXISTS statistics (id TEXT PRIMARY KEY, stamp TEXT, data BLOB);
"""
T = TypeVar("T")


class _Row(Struct):
    id: str
    cwd: str = ""
    model: str = ""
    prompt: str = ""
    updated: float = 0.0
    size: int = 0
    indexed: int = 0
    """This many bytes of the log have been read; a torn last line is not counted."""
    words: str = ""


def path() -> Path:
    return home() / f"index-{VERSION}.sqlite"


def search(query: str = "", folder: Path | None = None, limit: int = 30) -> list[SessionListing]:
    """Returns the sessions whose id, prompts or answers hold every word, the latest first."""
    if not (home() / "sessions").is_dir():
        return []
    return _in_index(lambda connection: _search(connection, query, folder, limit))


def statistics(stamps: Mapping[str, str], count: Callable[[str], bytes | None]) -> list[bytes]:
    """Returns `count(id)` for each session, which is called again only when its stamp changes."""

    def refreshed(connection: sqlite3.Connection) -> list[bytes]:
        known = dict(connection.execute("SELECT id, stamp FROM statistics"))
        stale = [(id,) for id, stamp in known.items() if stamps.get(id) != stamp]
        connection.executemany("DELETE FROM statistics WHERE id = ?", stale)
        for id, stamp in stamps.items():
            if known.get(id) != stamp and (data := count(id)):
                connection.execute("REPLACE INTO statistics VALUES (?, ?, ?)", (id, stamp, data))
        return [data for (data,) in connection.execute("SELECT data FROM statistics ORDER BY id")]

    return _in_index(refreshed) if (home() / "sessions").is_dir() else []


def forget(id: str) -> None:
    """Overwrites what the index holds of a deleted session."""
    if not path().exists():
        return

    def delete(connection: sqlite3.Connection) -> None:
        for table in ("sessions", "statistics"):
            connection.execute(f"DELETE FROM {table} WHERE id = ?", (id,))

    try:
        _transaction(str(path()), delete, timeout=5)
    except sqlite3.Error:
        path().unlink(missing_ok=True)


def _in_index(work: Callable[[sqlite3.Connection], T]) -> T:
    for _ in range(2):
        try:
            path().touch(0o600)
            return _transaction(str(path()), work)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                break
            with suppress(OSError):
                path().unlink()
    return _transaction(":memory:", work)  # a full disk only makes it slower


def _transaction(database: str, work: Callable[[sqlite3.Connection], T], timeout: float = 2) -> T:
    with closing(sqlite3.connect(database, timeout=timeout)) as connection, connection:
        connection.execute("PRAGMA secure_delete = ON")  # or a row's old text would stay
        connection.executescript(_SCHEMA)
        return work(connection)


def _search(
    connection: sqlite3.Connection, query: str, folder: Path | None, limit: int
) -> list[SessionListing]:
    words = well_formed(query).casefold().split()[:50]
    conditions = ["cwd != ''" if folder is None else "cwd = ?"]
    conditions += ["(instr(id, ?) OR instr(words, ?))"] * len(words)
    values = [] if folder is None else [well_formed(str(folder))]
    values += [word for word in words for _ in range(2)]
    _refresh(connection)
    rows = connection.execute(
        "SELECT id, cwd, model, prompt, updated FROM sessions "
        f"WHERE {' AND '.join(conditions)} ORDER BY updated DESC LIMIT ?",
        (*values, min(limit, 1 << 31)),
    )
    return [SessionListing(*row) for row in rows]


def _refresh(connection: sqlite3.Connection) -> None:
    known = {id: rest for id, *rest in connection.execute("SELECT id, updated, size FROM sessions")}
    for entry in list(os.scandir(home() / "sessions")):
        id = well_formed(entry.name).removesuffix(".jsonl")
        if not entry.name.endswith(".jsonl") or not entry.is_file():
            continue
        try:
            status = entry.stat()
            if known.get(id) != [status.st_mtime, status.st_size]:
                _update(connection, id, Path(entry.path), status)
            known.pop(id, None)
        except (OSError, KthuluError):
            continue
    connection.executemany("DELETE FROM sessions WHERE id = ?", [(id,) for id in known])


def _update(connection: sqlite3.Connection, id: str, log: Path, status: os.stat_result) -> None:
    found = connection.execute("SELECT * FROM sessions WHERE id = ?", (id,)).fetchone()
    row = _Row(*found) if found else _Row(id)
    if status.st_size <= row.size:  # a log only grows, so this is another file
        row = _Row(id)
    with log.open("rb") as file:
        file.seek(row.indexed)
        data = file.read()
    texts, mark = [row.words], ""
    for event in parse(data.split(b"\n"), log):
        if isinstance(event, ev.SessionStart):
            row.cwd, mark = event.cwd, title_mark(event)
        elif isinstance(event, ev.Setup):
            row.model = event.profile.name
        elif isinstance(event, ev.UserMessage | ev.AssistantMessage):
            text = event.text[:MAX_MESSAGE_CHARS].replace("\0", " ")
            texts.append(text.casefold())
            row.prompt = row.prompt or (mark + text) * isinstance(event, ev.UserMessage)
    indexed = row.indexed + data.rfind(b"\n") + 1
    progress = (status.st_mtime, status.st_size, indexed)
    connection.execute(
        "REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (id, row.cwd, row.model, row.prompt, *progress, "\n".join(texts)),
    )
