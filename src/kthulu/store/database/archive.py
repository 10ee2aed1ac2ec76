"""Keeps the database in step with this machine's logs, of which it is an index."""

import logging
import threading
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import bindparam

from kthulu.protocol.errors import KthuluError
from kthulu.store import session_files, wire
from kthulu.store.database import writes
from kthulu.store.database.connection import Database
from kthulu.store.database.queries import SqlStore, threaded
from kthulu.store.database.scanner import LogScanner
from kthulu.store.database.schema import sessions
from kthulu.store.errors import ConflictError, DatabaseUnavailableError, UnknownSessionError
from kthulu.store.sessions import database_url, log_path

SCAN_SECONDS = 2
"""A scan returns after about this long, and the next one continues from there."""
BATCH_LOGS = 100
"""From this many new logs on, as at a first start, they are stored this many at a time."""
BATCH_BYTES = 8 << 20
# Built once: building a statement costs more than running it.
_IS_NAMED, _IS_OWN = sessions.c.id == bindparam("name"), sessions.c.machine == bindparam("owner")
_NAMES = sa.select(sessions.c.id).where(_IS_NAMED | (sessions.c.id == bindparam("alias")), _IS_OWN)
_SET_STAMP = sa.update(sessions).where(_IS_NAMED, _IS_OWN)


@asynccontextmanager
async def open_archive(url: str | None = None) -> AsyncIterator["SessionArchive"]:
    database = Database(url or database_url())
    try:
        await database.run(database.migrate)
        yield SessionArchive(database, session_files.machine_id())
    finally:
        await database.close()


class SessionArchive(SqlStore):
    def __init__(self, database: Database, machine: str) -> None:
        super().__init__(database, machine)
        self._suffix = session_files.alias("")
        self._scan_lock = threading.Lock()
        self._folder = log_path("any").parent
        self._scanner = LogScanner(self._folder)

    @cached_property
    def _stamps(self) -> dict[str, str]:
        """The database has indexed each local session at this fingerprint."""
        own = sa.select(sessions.c.id, sessions.c.stamp).where(sessions.c.machine == self._machine)
        return {id.removesuffix(self._suffix): stamp for id, stamp in self._rows(own)}

    @property
    def backlog(self) -> int:
        """Returns how many new logs the scans have yet to index."""
        return len(self._scanner.new)

    @threaded
    def count_backlog(self) -> None:
        """Sets `backlog` before the first scan, and indexes nothing."""
        next(self._scanner.pending(set(self._stamps), thorough=True), None)

    @threaded
    def sync(self, id: str | None = None, *, thorough: bool = True) -> list[str]:
        """Indexes one session or all, and returns the ids of those that had changed on disk.

        Unless it is `thorough`, it may miss a change to an old log among thousands.
        """
        if id is None:
            return self._scan(thorough)
        return self._index(id.removesuffix(self._suffix)) if wire.is_valid_id(id) else []

    def _own_log(self, id: str) -> Path | None:
        if not wire.is_valid_id(id):
            raise UnknownSessionError(id)
        log = log_path(id.removesuffix(self._suffix))
        self._index(log.stem)
        row = self._get(id)
        is_own = row.machine == self._machine and row.head == session_files.head_digest(log)
        return log if is_own else None

    def _scan(self, thorough: bool) -> list[str]:
        with self._scan_lock:
            changed, deadline = list[str](), time.monotonic() + SCAN_SECONDS
            batched: dict[str, bool] = {}
            for id, is_modified in self._scanner.pending(set(self._stamps), thorough=thorough):
                if id not in batched and changed and time.monotonic() > deadline:
                    break
                new = self._scanner.new
                if id in new and id not in batched and len(new) >= BATCH_LOGS:
                    batched = self._add_new(islice(new, BATCH_LOGS))
                if batched.get(id):
                    changed.append(id)
                    continue
                try:
                    changed += self._index(id)
                except DatabaseUnavailableError:
                    raise
                except (OSError, KthuluError) as error:  # one log must not hide the others
                    if is_modified:
                        logging.getLogger("kthulu").warning("Session %s is left out: %s", id, error)
            return changed

    def _add_new(self, ids: Iterable[str]) -> dict[str, bool]:
        """Stores the first of these logs in one transaction, and says of each whether it could.

        One that is large, unreadable or has a taken id is left to `_index`.
        """
        pushes, stamps, size = list[wire.Push](), dict[str, str](), 0
        for id in ids:
            stamps[id], log = "", self._folder / f"{id}.jsonl"
            with suppress(OSError, KthuluError):
                stamps[id] = session_files.fingerprint(log)
                if push := session_files.whole_session(log, self._machine):
                    pushes.append(push)
                    size += sum(len(chunk.data) for chunk in push.chunks)
            if size > BATCH_BYTES:
                break
        with self._database.writing(*stamps, durable=False) as connection:
            added = writes.add_new(connection, pushes, stamps)
        self._stamps.update((id, stamps[id]) for id in added)
        return dict.fromkeys(stamps, False) | dict.fromkeys(added, True)

    def _index(self, id: str) -> list[str]:
        log = self._folder / f"{id}.jsonl"
        with suppress(FileNotFoundError):  # it may be deleted while it is read
            if log.is_file():
                return self._index_log(id, log)
        names = [name for name in self._names(id) if self._drop(name, unless=log)]
        self._stamps.pop(id, None)
        return names

    def _index_log(self, id: str, log: Path) -> list[str]:
        stamp = session_files.fingerprint(log)
        if self._stamps.get(id) == stamp:
            return []
        own = self._names(id)
        name = own[0] if own else id
        try:
            receipt = session_files.push_session(log, name, self._copy)
            if own and receipt.logs.get("", wire.Position()).size > log.stat().st_size:
                raise wire.conflict()
        except ConflictError:
            if own:  # the file was replaced, and the file is the truth
                self._drop(name)
            name = name if own else id + self._suffix
            receipt = session_files.push_session(log, name, self._copy)
        with self._database.writing(name, durable=False) as connection:
            connection.execute(_SET_STAMP, {"name": name, "owner": self._machine, "stamp": stamp})
        self._stamps[id] = stamp
        return [name] if receipt.changed else []

    def _copy(self, push: wire.Push) -> wire.Receipt:
        """What a power cut loses here is read from the log again, unlike another machine's push."""
        with self._database.writing(push.session, durable=False) as connection:
            return writes.ingest(connection, push)

    def _names(self, id: str) -> list[str]:
        """Returns a local session's id in the database, which may be an alias, if it is there."""
        values = {"name": id, "alias": id + self._suffix, "owner": self._machine}
        with self._database.reading() as connection:
            return list(connection.scalars(_NAMES, values))

    def _drop(self, name: str, unless: Path | None = None) -> bool:
        """Removes a session without a tombstone, so that a restored log shows again."""
        with self._database.writing(name) as connection:
            row = writes.find(connection, name)
            if row is None or row.machine != self._machine or (unless and unless.is_file()):
                return False
            writes.remove(connection, row)
        self._database.truncate_wal()
        return True
