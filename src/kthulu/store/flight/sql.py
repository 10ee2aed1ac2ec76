"""The store in SQLite or PostgreSQL. No list, search or figure reads the events."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from kthulu.store.flight import interface, schema, sql_writes, tally
from kthulu.store.flight.database import Database
from kthulu.store.flight.interface import EVERYTHING, Cells, UnknownSessionError
from kthulu.store.flight.records import (
    Detail,
    Failure,
    Filter,
    Line,
    Marks,
    Page,
    Query,
    Rating,
    Summary,
    ToolUse,
)
from kthulu.store.flight.schema import events, logs, sessions, words
from kthulu.store.flight.sql_writes import Record
from kthulu.store.flight.wire import Push, Receipt

T = TypeVar("T")
_LARGEST = (1 << 31) - 1
_LATEST_FIRST = (sessions.c.updated.desc(), sessions.c.id.desc())


class SqlStore:
    def __init__(self, database: Database, machine: str = "") -> None:
        """The sessions of `machine` are local."""
        self._database, self._machine = database, machine
        self.kind = database.kind

    async def sessions(self, query: Query = EVERYTHING) -> Page:
        return await self._read(lambda connection: self._sessions(connection, query))

    async def session(self, id: str) -> Detail:
        return await self._read(lambda connection: self._detail(connection, id))

    async def lines(
        self, id: str, *, agent: str = "", after: int = 0, limit: int = 1000
    ) -> list[Line]:
        after, limit = _within(after, _LARGEST), _within(limit, interface.MOST_LINES)
        return await self._read(lambda connection: _lines(connection, id, agent, after, limit))

    async def cells(self, where: Filter) -> Cells:
        found = sa.select(*schema.cells.c[Cells._fields]).where(*_tests(schema.cells, where))
        return Cells(*await self._read(lambda c: self._database.columns(c, found)))

    async def tools(self, where: Filter) -> list[ToolUse]:
        table = schema.tools
        sums = [sa.func.sum(table.c[name]) for name in tally.TOOL_COUNTS]
        found = sa.select(table.c.name, *sums).where(*_tests(table, where)).group_by(table.c.name)
        found = found.order_by(sums[0].desc(), table.c.name).limit(interface.MOST_TOOLS)
        return [tally.tool_use(name, counts) for name, *counts in await self._rows(found)]

    async def failures(self, where: Filter) -> list[Failure]:
        table = schema.failures
        kind, times = (table.c.source, table.c.message), sa.func.sum(table.c.times)
        tests, order = _tests(table, where), (times.desc(), *kind)
        # Counting sessions is the dear part, so it is left until the few kinds are known.
        top = sa.select(*kind).where(*tests).group_by(*kind).order_by(*order)
        top = top.limit(interface.MOST_FAILURES).correlate(None)
        ids = sa.func.count(table.c.id.distinct()), sa.func.max(table.c.id)
        found = sa.select(*kind, times, *ids).where(sa.tuple_(*kind).in_(top), *tests)
        return [Failure(*row) for row in await self._rows(found.group_by(*kind).order_by(*order))]

    async def version(self) -> str:
        """It changes with every write, so it can key a cache."""
        return str((await self._rows(sa.select(schema.changes.c.token)))[0].token)

    async def ping(self) -> None:
        await self.version()

    async def ingest(self, push: Push) -> Receipt:
        return await self._database.run(lambda: self._ingest(push))

    async def rate(self, id: str, rating: Rating) -> Rating:
        return await self._database.run(lambda: self._rate(id, rating))

    async def delete(self, id: str) -> None:
        await self._database.run(lambda: self._delete(id))

    def _ingest(self, push: Push) -> Receipt:
        with self._database.writing(push.session) as connection:
            receipt = sql_writes.ingest(connection, push)
        if push.delete and receipt.changed:
            self._database.scrub()
        return receipt

    def _rate(self, id: str, rating: Rating, *, stamp: bool = True) -> Rating:
        with self._database.writing(tally.plain(id, 100)) as connection:
            return sql_writes.rate(connection, id, rating, stamp=stamp)

    def _delete(self, id: str) -> None:
        with self._database.writing(tally.plain(id, 100)) as connection:
            row = sql_writes.get(connection, id)
            sql_writes.bury(connection, id, row.head, row)
        self._database.scrub()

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
        tests = _tests(sessions, Filter(project=query.project))
        if timed := _tests(schema.cells, replace(query, project="")):
            tests.append(sessions.c.key.in_(sa.select(schema.cells.c.session).where(*timed)))
        if query.status:
            tests.append(sessions.c.status == tally.plain(query.status, 20))
        if query.rated is not None:
            tests.append(sessions.c.rated == query.rated)
        limit, offset = (
            _within(query.limit, interface.MOST_SESSIONS),
            _within(query.offset, _LARGEST),
        )
        page = sa.select(sessions.c.summary, sessions.c.machine).order_by(*_LATEST_FIRST)
        if wanted := tally.words_of(query.words):  # the words are read once, for page and total
            has = (self._database.contains(words.c.text, word) for word in wanted)
            tests.append(sessions.c.key.in_(sa.select(words.c.session).where(*has)))
            found = sa.select(sessions.c.key).where(*tests).order_by(*_LATEST_FIRST)
            keys = connection.scalars(found).all()
            total, page = len(keys), page.where(sessions.c.key.in_(keys[offset:][:limit]))
        else:
            counted = sa.select(sa.func.count()).select_from(sessions).where(*tests)
            total = connection.execute(counted).scalar_one()
            page = page.where(*tests).limit(limit).offset(offset)
        return Page([self._summary(row) for row in connection.execute(page)], total)

    def _detail(self, connection: Connection, id: str) -> Detail:
        row = sql_writes.get(connection, id)
        found = sa.select(logs).where(logs.c.session == row.key, logs.c.agent != "")
        children = [
            (msgspec.json.decode(each.tally, type=tally.Tally), each.agent, each.lines)
            for each in connection.execute(found)
        ]
        children.sort(key=lambda each: (each[0].started, each[1]))
        agents = [folded.agent(agent, lines) for folded, agent, lines in children]
        undone = msgspec.json.decode(row.marks, type=Marks).undone
        return Detail(**vars(self._summary(row)), agents=agents, undone=undone)


def _lines(connection: Connection, id: str, agent: str, after: int, limit: int) -> list[Line]:
    session = sql_writes.get(connection, id).key
    which = (logs.c.session == session, logs.c.agent == tally.plain(agent, 101))
    if (log := connection.scalar(sa.select(logs.c.key).where(*which))) is None:
        raise UnknownSessionError(agent)

    def first(count: int, column: sa.ColumnElement[Any]) -> Sequence[Any]:
        span = (events.c.seq > after, events.c.seq <= min(after + count, _LARGEST))
        found = sa.select(column).where(events.c.log == log, *span).order_by(events.c.seq)
        return connection.scalars(found).all()

    sizes = first(limit, sa.func.length(events.c.data))
    fitting = max(sum(size <= interface.MOST_BYTES for size in accumulate(sizes)), 1)
    found = first(fitting, events.c.data) if sizes else ()
    return [Line(seq, data) for seq, data in enumerate(found, after + 1)]


def _tests(table: sa.Table, where: Filter) -> list[sa.ColumnElement[bool]]:
    tests = []
    if where.since:
        tests.append(table.c.day >= str(where.since))
    if where.until:
        tests.append(table.c.day <= str(where.until))
    if where.model:
        tests.append(table.c.model == tally.plain(where.model, 200))
    if where.project:
        tests.append(table.c.project == tally.plain(where.project, 4096))
    return tests


def _within(number: int, most: int) -> int:
    return min(max(number, 0), most)
