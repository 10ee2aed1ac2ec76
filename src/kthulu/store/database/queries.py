"""Queries the stored sessions. Lists, searches and reports never read the events table."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import wraps
from itertools import accumulate
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
import sqlalchemy as sa

from kthulu.store import annotations, metrics, session_files
from kthulu.store.database import schema, writes
from kthulu.store.database.connection import Database
from kthulu.store.database.schema import events, logs, sessions, words
from kthulu.store.database.writes import Record
from kthulu.store.errors import UnknownAgentError, UnknownSessionError
from kthulu.store.metrics import Cell
from kthulu.store.records import (
    EVERYTHING,
    MAX_FAILURES,
    MAX_TOOLS,
    Detail,
    Failure,
    FailureKind,
    Filter,
    LogLine,
    Marks,
    Occurrence,
    Page,
    Query,
    Rating,
    Summary,
    ToolUse,
)
from kthulu.store.wire import Push, Receipt

T = TypeVar("T")
S = TypeVar("S", bound="SqlStore")
P = ParamSpec("P")
MAX_SESSIONS, MAX_LINES, MAX_BYTES = 1000, 10_000, 8 << 20
"""One answer holds at most this much, except that a longer line is returned alone."""
_MAX_INT = (1 << 31) - 1
_LATEST_FIRST = (sessions.c.updated.desc(), sessions.c.id.desc())


def threaded(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], Awaitable[T]]:
    """Makes a blocking method a coroutine that runs on one of the database's threads."""

    @wraps(method)
    async def run(store: S, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await store._database.run(lambda: method(store, *arguments, **options))

    return run


class SqlStore:
    def __init__(self, database: Database, machine: str = "") -> None:
        """Reports the sessions that were pushed by `machine` as local."""
        self._database, self._machine = database, machine
        self.kind = database.kind

    @threaded
    def sessions(self, query: Query = EVERYTHING) -> Page:
        """Returns the matching sessions, the latest first."""
        conditions = _conditions(sessions, Filter(project=query.project))
        if timed := _conditions(schema.cells, replace(query, project="")):
            conditions.append(sessions.c.key.in_(sa.select(schema.cells.c.session).where(*timed)))
        if query.status:
            conditions.append(sessions.c.status == metrics.sanitize(query.status, 20))
        if query.rated is not None:
            conditions.append(sessions.c.rated == query.rated)
        limit = _clamp(query.limit, MAX_SESSIONS)
        offset = _clamp(query.offset, _MAX_INT)
        page = sa.select(sessions.c.summary, sessions.c.machine).order_by(*_LATEST_FIRST)
        # The words are read once, for both the page and the total.
        if wanted := metrics.query_words(query.words):
            has = (self._database.contains(words.c.text, word) for word in wanted)
            conditions.append(sessions.c.key.in_(sa.select(words.c.session).where(*has)))
            found = sa.select(sessions.c.key).where(*conditions).order_by(*_LATEST_FIRST)
            keys = [key for (key,) in self._rows(found)]
            total, page = len(keys), page.where(sessions.c.key.in_(keys[offset:][:limit]))
        else:
            counted = sa.select(sa.func.count()).select_from(sessions).where(*conditions)
            [(total,)] = self._rows(counted)
            page = page.where(*conditions).limit(limit).offset(offset)
        return Page([self._summary(row) for row in self._rows(page)], total)

    @threaded
    def session(self, id: str) -> Detail:
        row = self._get(id)
        found = sa.select(logs).where(logs.c.session == row.key, logs.c.agent != "")
        children = [
            (msgspec.json.decode(each.tally, type=metrics.LogMetrics), each.agent, each.lines)
            for each in self._rows(found)
        ]
        children.sort(key=lambda each: (each[0].started, each[1]))
        agents = [folded.agent(agent, lines) for folded, agent, lines in children]
        undone = msgspec.json.decode(row.marks, type=Marks).undone
        return Detail(**vars(self._summary(row)), agents=agents, undone=undone)

    @threaded
    def lines(
        self, id: str, *, agent: str = "", after: int = 0, limit: int = 1000
    ) -> list[LogLine]:
        """Returns up to `limit` lines of a log; only an empty list means the end."""
        after, limit = _clamp(after, _MAX_INT), _clamp(limit, MAX_LINES)
        which = (logs.c.session == self._get(id).key, logs.c.agent == metrics.sanitize(agent, 101))
        if not (log := self._rows(sa.select(logs.c.key).where(*which))):
            raise UnknownAgentError(agent) if agent else UnknownSessionError(id)

        def first(count: int, column: sa.ColumnElement[Any]) -> list[Any]:
            span = (events.c.seq > after, events.c.seq <= min(after + count, _MAX_INT))
            found = sa.select(column).where(events.c.log == log[0].key, *span)
            return [value for (value,) in self._rows(found.order_by(events.c.seq))]

        sizes = first(limit, sa.func.length(events.c.data))
        fitting = max(sum(size <= MAX_BYTES for size in accumulate(sizes)), 1)
        found = first(fitting, events.c.data) if sizes else ()
        return [LogLine(seq, data) for seq, data in enumerate(found, after + 1)]

    @threaded
    def cells(self, where: Filter) -> Sequence[Cell]:
        """Fetches straight from the driver, as SQLAlchemy's rows are twice as slow."""
        found = sa.select(*schema.cells.c[Cell._fields]).where(*_conditions(schema.cells, where))
        with self._database.reading() as connection, connection.execute(found) as result:
            return list(map(Cell._make, result.cursor.fetchall()))

    @threaded
    def tools(self, where: Filter) -> list[ToolUse]:
        table = schema.tools
        sums = [sa.func.sum(table.c[name]) for name in metrics.TOOL_COUNTS]
        found = sa.select(table.c.name, *sums).where(*_conditions(table, where))
        found = found.group_by(table.c.name).order_by(sums[0].desc(), table.c.name).limit(MAX_TOOLS)
        return [metrics.tool_use(name, counts) for name, *counts in self._rows(found)]

    @threaded
    def failures(self, where: Filter, *, refused: bool = False) -> list[Failure]:
        """Returns the commonest kinds of failure, or of refusal."""
        table = schema.failures
        kind, times = table.c["refused", "source", "message"], sa.func.sum(table.c.times)
        side = table.c.refused > "" if refused else table.c.refused == ""
        top = sa.select(*kind, times).where(side, *_conditions(table, where)).group_by(*kind)
        found = []
        # Counting sessions is the slow part, so it is left until the few kinds are known.
        for row in self._rows(top.order_by(times.desc(), *kind).limit(MAX_FAILURES)):
            fields, count = (row.refused, row.source, row.message), row[-1]
            each = FailureKind(*fields)
            ids = sa.select(sa.func.count(table.c.id.distinct())).where(*_of_kind(each, where))
            [(distinct,)] = self._rows(ids)
            for last in self._occurrences(each, where, 1):  # none, if it was deleted meanwhile
                found.append(Failure(*fields, count, distinct, last.session, last))
        return found

    @threaded
    def occurrences(self, kind: FailureKind, where: Filter, limit: int) -> list[Occurrence]:
        """Returns where a kind of failure happened, the latest first."""
        return self._occurrences(kind, where, limit)

    @threaded
    def ratings(self) -> dict[int | str, Rating]:
        """Returns the ratings by the session's key in a `Cell`."""
        found = self._rows(sa.select(sessions.c.key, sessions.c.marks).where(sessions.c.rated))
        marks = {key: msgspec.json.decode(data, type=Marks) for key, data in found}
        return {key: each.rating for key, each in marks.items() if each.rating}

    @threaded
    def version(self) -> str:
        """Returns a token that changes with every write, so that it can key a cache."""
        return str(self._rows(sa.select(schema.changes.c.token))[0].token)

    @threaded
    def ingest(self, push: Push) -> Receipt:
        """Stores the new lines of a push in one transaction, and skips those already stored."""
        with self._database.writing(push.session) as connection:
            receipt = writes.ingest(connection, push)
        if push.delete and receipt.changed:
            self._database.truncate_wal()
        return receipt

    @threaded
    def rate(self, id: str, rating: Rating) -> Rating:
        """Replaces a session's rating, and returns the new one with its timestamp."""
        if log := self._own_log(id):
            rating = annotations.rate(log, rating)
        with self._database.writing(metrics.sanitize(id, 100)) as connection:
            return writes.rate(connection, id, rating, stamp=not log)

    @threaded
    def delete(self, id: str) -> None:
        """Deletes a session for good: pushing it again stores nothing."""
        if log := self._own_log(id):
            session_files.erase(log)
        with self._database.writing(metrics.sanitize(id, 100)) as connection:
            # A scan may have missed the log already, and removed the row.
            if row := writes.find(connection, id) if log else writes.get(connection, id):
                writes.add_tombstone(connection, id, row.head, row)
        self._database.truncate_wal()

    def _occurrences(self, kind: FailureKind, where: Filter, limit: int) -> list[Occurrence]:
        columns = schema.failures.c["time", "id", "agent", "seq", "times", "text"]
        found = sa.select(*columns).where(*_of_kind(kind, where))
        page = found.order_by(*map(sa.desc, columns)).limit(limit).subquery()
        found = sa.select(page, sessions.c.summary).join(sessions, sessions.c.id == page.c.id)
        return sorted(map(_occurrence, self._rows(found)), reverse=True)

    def _own_log(self, id: str) -> Path | None:
        """Returns the session's log if it is on this machine, of which a bare store knows none."""
        return None

    def _get(self, id: str) -> Record:
        with self._database.reading() as connection:
            return writes.get(connection, id)

    def _rows(self, statement: sa.Executable) -> Sequence[Record]:
        with self._database.reading() as connection:
            return connection.execute(statement).all()

    def _summary(self, row: Record) -> Summary:
        summary = msgspec.json.decode(row.summary, type=Summary)
        return replace(summary, local=True) if row.machine == self._machine else summary


def _conditions(table: sa.TableClause, where: Filter) -> list[sa.ColumnElement[bool]]:
    conditions = []
    if where.since:
        conditions.append(table.c.day >= str(where.since))
    if where.until:
        conditions.append(table.c.day <= str(where.until))
    if where.model:
        conditions.append(table.c.model == metrics.sanitize(where.model, 200))
    if where.project:
        conditions.append(table.c.project == metrics.sanitize(where.project, 4096))
    return conditions


def _of_kind(kind: FailureKind, where: Filter) -> list[sa.ColumnElement[bool]]:
    table = schema.failures
    same = (table.c[name] == metrics.sanitize(text, 400) for name, text in vars(kind).items())
    return [*same, *_conditions(table, where)]


def _occurrence(row: Record) -> Occurrence:
    prompt = msgspec.json.decode(row.summary, type=Summary).prompt
    return Occurrence(row.time, row.id, row.agent, row.seq, row.times, row.text, prompt)


def _clamp(number: int, maximum: int) -> int:
    return min(max(number, 0), maximum)
