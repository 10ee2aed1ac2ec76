"""Defines the tables. Events, ratings and undos are the source; the rest is derived.

A change here, or to what `LogMetrics` stores, needs a migration.
"""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table

REVISION = "1"
VERSION_TABLE = "flight_version"
metadata = sa.MetaData()
Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
"""Text is sorted by code point on every database, which is also the quickest way."""

sessions = Table(
    "flight_sessions",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("id", Text, nullable=False),
    Column("head", Text, nullable=False),
    Column("machine", Text, nullable=False),
    Column("stamp", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("updated", Double, nullable=False),
    Column("rated", sa.Boolean, nullable=False),
    Column("marks", LargeBinary, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Index("flight_sessions_id", "id", unique=True),
    Index("flight_sessions_updated", "updated", "id"),
)
logs = Table(
    "flight_logs",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("session", Integer, nullable=False),
    Column("agent", Text, nullable=False),
    Column("lines", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("last", Integer, nullable=False),
    Column("tally", LargeBinary, nullable=False),
    Index("flight_logs_session", "session", "agent", unique=True),
)
events = Table(
    "flight_events",
    metadata,
    Column("log", Integer, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
words = Table(
    "flight_words",
    metadata,
    Column("session", Integer, primary_key=True, autoincrement=False),
    Column("text", Text, nullable=False),
)
cells = Table(
    "flight_cells",
    metadata,
    Column("log", Integer, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("session", Integer, nullable=False),
    Column("project", Text, nullable=False),
    *(Column(name, LargeBinary, nullable=False) for name in ("counts", "first_token", "reply")),
    Column("turn", LargeBinary, nullable=False),
)
# These two are kept in the order that they are summed in, which spares SQLite a sort.
tools = Table(
    "flight_tools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("log", Integer, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("project", Text, nullable=False),
    *(Column(n, Integer, nullable=False) for n in ("calls", "failures", "refused", "repaired")),
    Column("seconds", Double, nullable=False),
    Index("flight_tools_log", "log"),
    sqlite_with_rowid=False,
)
failures = Table(
    "flight_failures",
    metadata,
    Column("source", Text, primary_key=True),
    Column("message", Text, primary_key=True),
    Column("log", Integer, primary_key=True),
    Column("day", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("times", Integer, nullable=False),
    Index("flight_failures_log", "log"),
    sqlite_with_rowid=False,
)
deleted = Table(
    "flight_deleted",
    metadata,
    Column("digest", Text, primary_key=True),
)
changes = Table(
    "flight_changes",
    metadata,
    Column("token", Text, nullable=False),
)
