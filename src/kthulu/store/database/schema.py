"""Names the tables and columns for queries. Their types, keys and indexes are in the migrations.

Events, ratings and undos are the source, and the rest is derived. A change here, or to what
`LogMetrics` stores, needs a migration. Whatever is derived is computed again after one.
"""

import sqlalchemy as sa

REVISION = "2"
VERSION_TABLE = "flight_version"


def _table(name: str, columns: str) -> sa.TableClause:
    return sa.table(f"flight_{name}", *map(sa.column, columns.split()))


_SESSION_COLUMNS = "key id head machine stamp project status updated rated marks summary"
sessions = _table("sessions", _SESSION_COLUMNS)
logs = _table("logs", "key session agent lines size last tally")
events = _table("events", "log seq data")
words = _table("words", "session text")
cells = _table("cells", "log day model session project counts first_token reply turn")
_TOOL_COLUMNS = "name log day model project calls failures refused repaired seconds interrupted"
tools = _table("tools", _TOOL_COLUMNS)
_FAILURE_COLUMNS = "refused source message log day model id project times agent seq time text"
failures = _table("failures", _FAILURE_COLUMNS)
deleted = _table("deleted", "digest")
changes = _table("changes", "token")
