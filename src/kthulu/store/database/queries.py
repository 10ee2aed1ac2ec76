"""Queries the stored sessions. Lists, searches and reports never read the events table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from kthulu.store import metrics
from kthulu.store.database import schema, writes
from kthulu.store.database.connection import Database
from kthulu.store.database.schema import events, logs, sessions, words
from kthulu.store.database.writes import Record
from kthulu.store.errors import UnknownSessionError
from kthulu.store.metrics import MetricColumns
from kthulu.store.records import (
    EVERYTHING,
    MAX_FAILURES,
    MAX_TOOLS,
    Detail,
    Failure,
    Filter,
    LogLine,
    Marks,
    Page,
    Query,
    Rating,
    Summary,
    ToolUse,
)
from kthulu.store.wire import Push, Receipt

T = TypeVar("T")
MAX_SESSIONS, MAX_LINES, MAX_BYTES = 1000, 10_000, 8 << 20
"""One answer holds at most this much, except that a longer line is returned alone."""
_MAX_INT = (1 << 31) - 1
_LATEST_FIRST = (sessions.c.updated.desc(), sessions.c.id.desc())


class SqlStore:
    def __init__(self, database: Database, machine: str = "") -> None:
        """Reports the sessions that were pushed by `machine` as local."""
        self._database, self._machine = database, machine
        self.kind = database.kind

    async def sessions(self, query: Query = EVERYTHING) -> Page:
        """Returns the matching sessions, the latest first."""
        return await self._read(lambda connection: self._sessions(connection, query))

    async def session(self, id: str) -> Detail:
        return await self._read(lambda connection: self._detail(connection, id))

    async def lines(
        self, id: str, *, agent: str = "", after: int = 0, limit: int = 1000
    ) -> list[LogLine]:
        """Returns up to `limit` lines of a log; only an empty list means the end."""
        after, limit = _clamp(after, _MAX_INT), _clamp(limit, MAX_LINES)
        return await self._read(lambda connection: _lines(connection, id, agent, after, limit))

    async def cells(self, where: Filter) -> MetricColumns:
        found = sa.select(*schema.cells.c[MetricColumns._fields]).where(
            *_conditions(schema.cells, where)
        )
        return MetricColumns(*await self._read(lambda c: self._database.columns(c, found)))

    async def tools(self, where: Filter) -> list[ToolUse]:
        table = schema.tools
        sums = [sa.func.sum(table.c[name]) for name in metrics.TOOL_COUNTS]
        found = (
            sa.select(table.c.name, *sums).where(*_conditions(table, where)).group_by(table.c.name)
        )
        found = found.order_by(sums[0].desc(), table.c.name).limit(MAX_TOOLS)
        return [metrics.tool_use(name, counts) for name, *counts in await self._rows(found)]

    async def failures(self, where: Filter) -> list[Failure]:
        table = schema.failures
        kind, times = (table.c.source, table.c.message), sa.func.sum(table.c.times)
        conditions, order = _conditions(table, where), (times.desc(), *kind)
        # Counting sessions is the slow part, so it is left until the few kinds are known.
        top = sa.select(*kind).where(*conditions).group_by(*kind).order_by(*order)
        top = top.limit(MAX_FAILURES).correlate(None)
        ids = sa.func.count(table.c.id.distinct()), sa.func.max(table.c.id)
        found = sa.select(*kind, times, *ids).where(sa.tuple_(*kind).in_(top), *conditions)
        return [Failure(*row) for row in await self._rows(found.group_by(*kind).order_by(*order))]

    async def version(self) -> str:
        """Returns a token that changes with every write, so that it can key a cache."""
        return str((await self._rows(sa.select(schema.changes.c.token)))[0].token)

    async def ingest(self, push: Push) -> Receipt:
        """Stores the new lines of a push in one transaction, and skips those already stored."""
        return await self._database.run(lambda: self._ingest(push))

    async def rate(self, id: str, rating: Rating) -> Rating:
        """Replaces a session's rating, and returns the new one with its timestamp."""
        return await self._database.run(lambda: self._rate(id, rating))

    async def delete(self, id: str) -> None:
        """Deletes a session for good: pushing it again stores nothing."""
        await self._database.run(lambda: self._delete(id))

    def _ingest(self, push: Push) -> Receipt:
        with self._database.writing(push.session) as connection:
            receipt = writes.ingest(connection, push)
        if push.delete and receipt.changed:
            self._database.truncate_wal()
        return receipt

    def _rate(self, id: str, rating: Rating, *, stamp: bool = True) -> Rating:
        with self._database.writing(metrics.sanitize(id, 100)) as connection:
            return writes.rate(connection, id, rating, stamp=stamp)

    def _delete(self, id: str) -> None:
        with self._database.writing(metrics.sanitize(id, 100)) as connection:
            row = writes.get(connection, id)
            writes.add_tombstone(connection, id, row.head, row)
        self._database.truncate_wal()

    async def _read(self, work: Callable[[Connection], T]) -> T:
        def connected() -> T:
            with self._database.reading() as connection:
                return work(connection)

        return await self._database.run(connected)

    async def _rows(self, statement: sa.Executable) -> Sequence[Record]:
        return await self._read(lambda connection: connection.execute(statement).all())

    def _summary(self, row: Record) -> Summary:
        summary = msgspec.json.decode(row.summary, type=Summary)
        return replace(summary, local=True) if row.machine == self._machine else summary

    def _sessions(self, connection: Connection, query: Query) -> Page:
        conditions = _conditions(sessions, Filter(project=query.project))
        if timed := _conditions(schema.cells, replace(query, project="")):
            conditions.append(sessions.c.key.in_(sa.select(schema.cells.c.session).where(*timed)))
        if query.status:
            conditions.append(sessions.c.status == metrics.sanitize(query.status, 20))
        if query.rated is not None:
            conditions.append(sessions.c.rated == query.rated)
        limit, offset = (
            _clamp(query.limit, MAX_SESSIONS),
            _clamp(query.offset, _MAX_INT),
        )
        page = sa.select(sessions.c.summary, sessions.c.machine).order_by(*_LATEST_FIRST)
        if wanted := metrics.query_words(
            query.words
        ):  # the words are read once, for page and total
            has = (self._database.contains(words.c.text, word) for word in wanted)
            conditions.append(sessions.c.key.in_(sa.select(words.c.session).where(*has)))
            found = sa.select(sessions.c.key).where(*conditions).order_by(*_LATEST_FIRST)
            keys = connection.scalars(found).all()
            total, page = len(keys), page.where(sessions.c.key.in_(keys[offset:][:limit]))
        else:
            counted = sa.select(sa.func.count()).select_from(sessions).where(*conditions)
            total = connection.execute(counted).scalar_one()
            page = page.where(*conditions).limit(limit).offset(offset)
        return Page([self._summary(row) for row in connection.execute(page)], total)

    def _detail(self, connection: Connection, id: str) -> Detail:
        row = writes.get(connection, id)
        found = sa.select(logs).where(logs.c.session == row.key, logs.c.agent != "")
        children = [
            (msgspec.json.decode(each.tally, type=metrics.LogMetrics), each.agent, each.lines)
            for each in connection.execute(found)
        ]
        children.sort(key=lambda each: (each[0].started, each[1]))
        agents = [folded.agent(agent, lines) for folded, agent, lines in children]
        undone = msgspec.json.decode(row.marks, type=Marks).undone
        return Detail(**vars(self._summary(row)), agents=agents, undone=undone)


def _lines(connection: Connection, id: str, agent: str, after: int, limit: int) -> list[LogLine]:
    session = writes.get(connection, id).key
    which = (logs.c.session == session, logs.c.agent == metrics.sanitize(agent, 101))
    if (log := connection.scalar(sa.select(logs.c.key).where(*which))) is None:
        raise UnknownSessionError(agent)

    def first(count: int, column: sa.ColumnElement[Any]) -> Sequence[Any]:
        span = (events.c.seq > after, events.c.seq <= min(after + count, _MAX_INT))
        found = sa.select(column).where(events.c.log == log, *span).order_by(events.c.seq)
        return connection.scalars(found).all()

    sizes = first(limit, sa.func.length(events.c.data))
    fitting = max(sum(size <= MAX_BYTES for size in accumulate(sizes)), 1)
    found = first(fitting, events.c.data) if sizes else ()
    return [LogLine(seq, data) for seq, data in enumerate(found, after + 1)]


def _conditions(table: sa.Table, where: Filter) -> list[sa.ColumnElement[bool]]:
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


def _clamp(number: int, maximum: int) -> int:
    return min(max(number, 0), maximum)
