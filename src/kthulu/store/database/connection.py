"""Handles connections, transactions and migrations, in which SQLite and PostgreSQL differ."""

import asyncio
import logging
import os
import re
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection, exc

from kthulu.config.home import private_folder
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line
from kthulu.store.database import schema, writes
from kthulu.store.errors import DatabaseUnavailableError

T = TypeVar("T")
THREADS, BUSY_TIMEOUT_SECONDS = 8, 30
_POSTGRESQL = {
    "connect_timeout": 3,
    "client_encoding": "utf8",
    # These notice a server that went away without a word.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_LOCK = sa.text("SELECT pg_advisory_xact_lock(3780, :key)")
_migration_lock = threading.Lock()  # Alembic keeps its context in globals


class Database:
    """Runs queries on threads of its own, so that they never block the event loop."""

    def __init__(self, url: str) -> None:
        self._url = _parse_url(url)
        self.kind = self._url.get_backend_name()
        self._threads = ThreadPoolExecutor(THREADS, "flight")
        self._write_lock = threading.Lock()
        if self.kind == "sqlite":
            path = Path(self._url.database or "")
            private_folder(path.parent)
            if not path.exists():  # closing it would drop the locks of this process's connections
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
            options: dict[str, Any] = {"timeout": BUSY_TIMEOUT_SECONDS, "isolation_level": None}
        else:
            options = {k: v for k, v in _POSTGRESQL.items() if k not in self._url.query}
            # A plan that was kept for an empty table would scan it once it is large.
            options["prepare_threshold"] = None
        self.engine = sa.create_engine(
            self._url,
            connect_args=options,
            pool_size=THREADS,
            pool_pre_ping=self.kind == "postgresql",
            hide_parameters=True,
        )
        if self.kind == "sqlite":
            sa.event.listen(self.engine, "connect", _set_up_sqlite)

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        self.engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            raise self._unavailable(error) from None

    @contextmanager
    def writing(self, *subjects: str, durable: bool = True) -> Iterator[Connection]:
        """Opens a transaction; those on one subject are serialized across processes.

        Unless it is `durable`, a power cut may lose it whole, and it does not wait for the disk.
        """
        sqlite = self.kind == "sqlite"
        # SQLite's own waiting is by polling, which is slow and unfair.
        with self._write_lock if sqlite else nullcontext(), self.reading() as connection:
            if sqlite:
                connection.exec_driver_sql(
                    f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}"
                )
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # Always in one order, so that two transactions never wait for each other.
                for key in sorted(zlib.crc32(each.encode()) >> 1 for each in subjects):
                    connection.execute(_LOCK, {"key": key})
                if not durable:
                    connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
            yield connection
            connection.commit()

    def contains(self, text: sa.ColumnElement[str], word: str) -> sa.ColumnElement[bool]:
        if self.kind == "postgresql":
            return sa.func.strpos(text, word) > 0
        # A pattern is searched for several times faster than `instr` does it.
        literal = "".join(f"[{c}]" if c in "*?[" else c for c in word)
        return text.bool_op("GLOB")(f"*{literal}*")

    def truncate_wal(self) -> None:
        """Empties SQLite's write-ahead log, which still holds deleted pages."""
        if self.kind == "sqlite":
            with self._write_lock, self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def migrate(self) -> None:
        try:
            with _migration_lock, self.writing("the schema") as connection:
                if _revision(connection) != schema.REVISION:
                    self._upgrade(connection)
        except exc.DatabaseError as error:  # not a database, or not ours to write to
            raise self._unavailable(error) from None

    def _upgrade(self, connection: Connection) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config(attributes={"connection": connection})
        scripts = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", scripts.replace("%", "%%"))
        known = {each.revision for each in ScriptDirectory.from_config(config).walk_revisions()}
        if _revision(connection) not in (None, *known):
            raise UsageError(f"{self._name} was written by a newer Kthulu. Upgrade to open it.")
        is_in_use = _revision(connection) is not None
        command.upgrade(config, "head")
        if is_in_use:
            logging.getLogger("kthulu").warning("Updating %s for this release.", self._name)
        writes.recount(connection)

    @property
    def _name(self) -> str:
        url = self._url
        if self.kind == "sqlite":
            return str(url.database)
        return f"{url.host or ''}{f':{url.port}' if url.port else ''}/{url.database or ''}"

    def _unavailable(self, error: exc.SQLAlchemyError) -> DatabaseUnavailableError:
        cause = str(getattr(error, "orig", error)).partition("\n")[0].rpartition("failed: ")[2]
        fix = "Check that it runs, and KTHULU_DATABASE_URL."
        if self.kind == "sqlite":
            fix = "Check the disk. If the file is damaged, move it away: local sessions come back."
        cause = one_line(cause, 200).rstrip(".")
        return DatabaseUnavailableError(f"Cannot use the database {self._name}: {cause}. {fix}")


def _parse_url(address: str) -> sa.URL:
    address = address.strip()
    if not address.lower().startswith("sqlite"):
        # The rest of a password with an @ would be looked up as a host, and shown in the error.
        address = re.sub(r"@(?=[^?]*@)", "%40", address)
    try:
        url = sa.make_url(address)
    except (exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    kind = url.get_backend_name().lower()
    if kind in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if kind == "sqlite" and url.database not in (None, "", ":memory:") and not url.host:
        return sa.URL.create("sqlite", database=os.path.abspath(os.path.expanduser(url.database)))
    raise UsageError(
        "KTHULU_DATABASE_URL is not a database's address. "
        "Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///FILE."
    )


def _revision(connection: Connection) -> str | None:
    if not sa.inspect(connection).has_table(schema.VERSION_TABLE):
        return None
    found = connection.scalar(sa.text(f"SELECT version_num FROM {schema.VERSION_TABLE}"))
    return None if found is None else str(found)


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # this alone does not wait for another's lock
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute(f"PRAGMA mmap_size = {1 << 30}")
