"""Creates the first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary

revision = "1"
down_revision = None
Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
"""Text is sorted by code point on every database, which is also the quickest way."""


def upgrade() -> None:
    op.create_table(
        "flight_sessions",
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
    op.create_table(
        "flight_logs",
        Column("key", Integer, primary_key=True),
        Column("session", Integer, nullable=False),
        Column("agent", Text, nullable=False),
        Column("lines", Integer, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("last", Integer, nullable=False),
        Column("tally", LargeBinary, nullable=False),
        Index("flight_logs_session", "session", "agent", unique=True),
    )
    op.create_table(
        "flight_events",
        Column("log", Integer, primary_key=True),
        Column("seq", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "flight_words",
        Column("session", Integer, primary_key=True, autoincrement=False),
        Column("text", Text, nullable=False),
    )
    op.create_table(
        "flight_cells",
        Column("log", Integer, primary_key=True),
        Column("day", Text, primary_key=True),
        Column("model", Text, primary_key=True),
        Column("session", Integer, nullable=False),
        Column("project", Text, nullable=False),
        *(Column(name, LargeBinary, nullable=False) for name in ("counts", "first_token", "reply")),
        Column("turn", LargeBinary, nullable=False),
    )
    # These two are kept in the order that they are summed in, which spares SQLite a sort.
    op.create_table(
        "flight_tools",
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
    op.create_table(
        "flight_failures",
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
    op.create_table(
        "flight_deleted",
        Column("digest", Text, primary_key=True),
    )
    changes = op.create_table(
        "flight_changes",
        Column("token", Text, nullable=False),
    )
    op.bulk_insert(changes, [{"token": "empty"}])
    if op.get_bind().dialect.name == "postgresql":
        # Every search reads these, and would spend its time unpacking them.
        op.execute("ALTER TABLE flight_words SET (toast_tuple_target = 8160)")
        op.execute("ALTER TABLE flight_words ALTER COLUMN text SET STORAGE EXTERNAL")
