"""Indexes prompts and answers for search without any extra. It can be rebuilt from the logs."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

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
)"""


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
    for _ in range(2):
        try:
            path().touch(0o600)
            return _search(str(path()), query, folder, limit)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                break
            with suppress(OSError):
                path().unlink()
    return _search(":memory:", query, folder, limit)  # a full disk only makes it slower


def forget(id: str) -> None:
    """Overwrites what the index holds of a deleted session."""
    if not path().exists():
        return
    try:
        with closing(sqlite3.connect(path(), timeout=5)) as connection, connection:
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("DELETE FROM sessions WHERE id = ?", (id,))
    except sqlite3.Error:
        path().unlink(missing_ok=True)


def _search(database: str, query: str, folder: Path | None, limit: int) -> list[SessionListing]:
    words = well_formed(query).casefold().split()[:50]
    conditions = ["cwd != ''" if folder is None else "cwd = ?"]
    conditions += ["(instr(id, ?) OR instr(words, ?))"] * len(words)
    values = [] if folder is None else [well_formed(str(folder))]
    values += [word for word in words for _ in range(2)]
    with closing(sqlite3.connect(database, timeout=2)) as connection:
        with connection:
            connection.execute("PRAGMA secure_delete = ON")  # or a row's old text would stay
            connection.execute(_SCHEMA)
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
