"""Adds interrupted calls, refusals, and where each failure is in its log."""

from alembic import op
from sqlalchemy import Column, Double, Index, Integer

from kthulu.store.database.migrations.versions.r1_first import Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column(
        "flight_tools", Column("interrupted", Integer, nullable=False, server_default="0")
    )
    op.drop_table("flight_failures")
    key = ("refused", "source", "message")
    op.create_table(
        "flight_failures",
        *(Column(name, Text, primary_key=True) for name in key),
        Column("log", Integer, primary_key=True),
        Column("day", Text, primary_key=True),
        Column("model", Text, primary_key=True),
        Column("id", Text, nullable=False),
        Column("project", Text, nullable=False),
        Column("times", Integer, nullable=False),
        Column("agent", Text, nullable=False),
        Column("seq", Integer, nullable=False),
        Column("time", Double, nullable=False),
        Column("text", Text, nullable=False),
        Index("flight_failures_log", "log"),
        sqlite_with_rowid=False,
    )
