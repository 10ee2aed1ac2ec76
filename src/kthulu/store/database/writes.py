"""Writes to the tables, changing events and their metrics in one transaction."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict
from sqlalchemy import Connection, Row, bindparam

from kthulu.store import annotations, metrics, wire
from kthulu.store.database import schema
from kthulu.store.database.schema import cells, events, failures, logs, sessions, tools, words
from kthulu.store.errors import UnknownSessionError
from kthulu.store.metrics import LogMetrics
from kthulu.store.records import Marks, Rating, Summary
from kthulu.store.wire import Position, Push, Receipt

Record: TypeAlias = "Row[*tuple[Any, ...]]"

# Built once: building a statement costs more than running it.
_SESSION = sa.select(sessions).where(sessions.c.id == bindparam("of"))
_TOMBSTONE = sa.select(schema.deleted).where(schema.deleted.c.digest == bindparam("of"))
_POSITIONS = sa.select(*logs.c["key", "agent", "lines", "size", "last"]).where(
    logs.c.session == bindparam("of")
)
_METRICS = sa.select(logs.c.tally).where(logs.c.key == bindparam("of"))
_WORDS = sa.select(words.c.text).where(words.c.session == bindparam("of"))
_LINES = (
    sa.select(events.c.data)
    .where(events.c.log == bindparam("of"), events.c.seq.between(bindparam("a"), bindparam("z")))
    .order_by(events.c.seq)
)
_SET_SESSION = sa.update(sessions).where(sessions.c.key == bindparam("of"))
_SET_LOG = sa.update(logs).where(logs.c.key == bindparam("of"))
_SET_WORDS = sa.update(words).where(words.c.session == bindparam("of"))
_SET_TOKEN = sa.update(schema.changes)
_ADD = {table: sa.insert(table) for table in (words, cells, tools, failures)}
_ADD |= {table: sa.insert(table).returning(table.c.key) for table in (sessions, logs)}
_CLEAR = {
    t: sa.delete(t).where(t.c.log == bindparam("of")) for t in (cells, tools, failures, events)
}


class _LogRef(NamedTuple):
    key: int
    agent: str
    session: int
    id: str
    project: str
    """The last three are the session's, also for a sub-agent's log."""


class _NewRows:
    """Collects the rows that need no key back, and inserts each table's in one statement."""

    def __init__(self) -> None:
        self.events: list[tuple[int, int, bytes]] = []
        self.of: dict[sa.TableClause, list[dict[str, Any]]] = {
            table: [] for table in (words, cells, tools, failures)
        }

    def insert(self, connection: Connection) -> None:
        if self.events:  # SQLAlchemy would take as long to prepare these as to store them
            marks = "?, ?, ?" if connection.dialect.positional else "%s, %s, %s"
            statement = f"INSERT INTO {events.name} (log, seq, data) VALUES ({marks})"
            connection.exec_driver_sql(statement, self.events)
        for table, rows in self.of.items():
            if rows:
                connection.execute(_ADD[table], rows)


def find(connection: Connection, id: str) -> "Record | None":
    return connection.execute(_SESSION, {"of": id}).first() if wire.is_valid_id(id) else None


def get(connection: Connection, id: str) -> Record:
    if (row := find(connection, id)) is None:
        raise UnknownSessionError(id)
    return row


def ingest(connection: Connection, push: Push) -> Receipt:
    if connection.execute(_TOMBSTONE, {"of": _tombstone_key(push.session, push.head)}).first():
        return Receipt(deleted=True)
    row = find(connection, push.session)
    if row and row.head != push.head:
        raise wire.conflict()
    if push.delete:
        add_tombstone(connection, push.session, push.head, row)
        return Receipt(deleted=True, changed=row is not None)
    if not row and not push.has_first_line:
        return Receipt()
    receipt = _Ingest(connection, push, row, rows := _NewRows()).run()
    if receipt.changed:
        rows.insert(connection)
        _bump_version(connection)
    return receipt


def add_new(connection: Connection, pushes: Sequence[Push], stamps: Mapping[str, str]) -> list[str]:
    """Stores whole sessions together, and returns their ids. It skips an id with any history."""
    ids = {_tombstone_key(each.session, each.head): each.session for each in pushes}
    deleted = sa.select(schema.deleted).where(schema.deleted.c.digest.in_(ids))
    stored = sa.select(sessions.c.id).where(sessions.c.id.in_(ids.values()))
    known = {*connection.scalars(stored), *(ids[key] for key in connection.scalars(deleted))}
    new, rows = [each for each in pushes if each.session not in known], _NewRows()
    for push in new:
        _Ingest(connection, push, None, rows).run(stamps[push.session])
    rows.insert(connection)
    _bump_version(connection)
    return [each.session for each in new]


def rate(connection: Connection, id: str, rating: Rating, *, stamp: bool) -> Rating:
    row = get(connection, id)
    before = msgspec.json.decode(row.marks, type=Marks)
    rating = annotations.timestamped(rating, before.rating) if stamp else rating
    summary = replace(msgspec.json.decode(row.summary, type=Summary), rating=rating)
    values = _columns(summary, replace(before, rating=rating))
    connection.execute(_SET_SESSION, {"of": row.key, **values})
    _bump_version(connection)
    return rating


def add_tombstone(connection: Connection, id: str, head: str, row: "Record | None") -> None:
    connection.execute(sa.insert(schema.deleted), {"digest": _tombstone_key(id, head)})
    if row:
        remove(connection, row)


def remove(connection: Connection, row: Record) -> None:
    keys = [{"of": log.key} for log in connection.execute(_POSITIONS, {"of": row.key})]
    for statement in _CLEAR.values():
        connection.execute(statement, keys)
    connection.execute(sa.delete(logs).where(logs.c.session == row.key))
    connection.execute(sa.delete(words).where(words.c.session == row.key))
    connection.execute(sa.delete(sessions).where(sessions.c.key == row.key))
    _bump_version(connection)


def recount(connection: Connection) -> None:
    """Computes every summary and metric again from the events, which pushed sessions need too."""
    run = connection.execute
    for table in (cells, tools, failures):
        run(sa.delete(table))
    for row in run(sa.select(sessions)).all():
        project, rows = "", _NewRows()
        for log in sorted(run(_POSITIONS, {"of": row.key}), key=lambda each: each.agent):
            folded = LogMetrics(is_agent=bool(log.agent))
            folded.add(run(_LINES, {"of": log.key, "a": 1, "z": log.lines}).scalars().all())
            if not log.agent:
                project, host = folded.project, msgspec.json.decode(row.summary)["host"]
                marks = msgspec.json.decode(row.marks, type=Marks)
                summary = folded.summary(row.id, log.lines, host, marks, local=False)
                run(_SET_SESSION, {"of": row.key, **_columns(summary, marks)})
            run(_SET_LOG, {"of": log.key, "tally": msgspec.json.encode(folded)})
            _add_metrics(rows, _LogRef(log.key, log.agent, row.key, row.id, project), folded)
        rows.insert(connection)
    _bump_version(connection)


class _Ingest:
    def __init__(
        self, connection: Connection, push: Push, row: "Record | None", new: _NewRows
    ) -> None:
        self._run, self._push, self._row = connection.execute, push, row
        self._new = new
        found = list(self._run(_POSITIONS, {"of": row.key})) if row else []
        self._keys: dict[str, int] = {each.agent: each.key for each in found}
        self._at = {each.agent: Position(each.lines, each.size, each.last) for each in found}

    def run(self, stamp: str = "") -> Receipt:
        push, row = self._push, self._row
        added = {}
        for chunk in push.chunks:
            stored = self._at.get(chunk.agent, Position()).lines
            if lines := wire.new_lines(chunk, stored, partial(self._lines, chunk.agent)):
                added[chunk.agent] = lines
        before = msgspec.json.decode(row.marks, type=Marks) if row else Marks()
        now = annotations.merge(before, push.marks)
        if not added and now == before:
            return Receipt(self._at)
        own, lines = self._metrics(""), added.pop("", [])
        texts = own.add(lines)
        total = self._at.get("", Position()).lines + len(lines)
        key = self._session(own, total, now, bool(lines), stamp)
        if lines:
            self._append(key, "", lines, own, own.project)
            self._index_words(key, texts)
        for agent, lines in added.items():
            child = self._metrics(agent)
            child.add(lines)
            self._append(key, agent, lines, child, own.project)
        return Receipt(self._at, changed=True)

    def _lines(self, agent: str, after: int, count: int) -> list[bytes]:
        span = {"of": self._keys[agent], "a": after + 1, "z": after + count}
        return list(self._run(_LINES, span).scalars())

    def _metrics(self, agent: str) -> LogMetrics:
        if agent not in self._keys:
            return LogMetrics(is_agent=bool(agent))
        stored = self._run(_METRICS, {"of": self._keys[agent]}).scalar_one()
        return msgspec.json.decode(stored, type=LogMetrics)

    def _session(self, own: LogMetrics, lines: int, now: Marks, grew: bool, stamp: str) -> int:
        """Saves the session's row, which belongs to the machine that last added to its log."""
        push, row = self._push, self._row
        machine, host = push.machine, push.host
        if row and not grew:
            machine, host = row.machine, msgspec.json.decode(row.summary, type=Summary).host
        summary = own.summary(push.session, lines, host, now, local=False)
        values = {"machine": machine, "stamp": stamp, **_columns(summary, now)}
        if row:
            self._run(_SET_SESSION, {"of": row.key, **values})
            return int(row.key)
        values |= {"id": push.session, "head": push.head}
        return int(self._run(_ADD[sessions], values).scalar_one())

    def _index_words(self, session: int, texts: list[str]) -> None:
        if not self._row:
            text = metrics.add_words(self._push.session.casefold(), texts)
            self._new.of[words].append({"session": session, "text": text})
        elif any(texts):
            known = self._run(_WORDS, {"of": session}).scalar_one()
            self._run(_SET_WORDS, {"of": session, "text": metrics.add_words(known, texts)})

    def _append(
        self, session: int, agent: str, lines: list[bytes], folded: LogMetrics, project: str
    ) -> None:
        before = self._at.get(agent, Position())
        self._at[agent] = before.advanced(lines)
        values = {**vars(self._at[agent]), "tally": msgspec.json.encode(folded)}
        if (log := self._keys.get(agent)) is None:
            log = self._run(_ADD[logs], {"session": session, "agent": agent, **values}).scalar_one()
        else:
            self._run(_SET_LOG, {"of": log, **values})
            for table in (cells, tools, failures):
                self._run(_CLEAR[table], {"of": log})
        self._new.events += ((log, seq, data) for seq, data in enumerate(lines, before.lines + 1))
        _add_metrics(self._new, _LogRef(log, agent, session, self._push.session, project), folded)


def _add_metrics(new: _NewRows, log: _LogRef, folded: LogMetrics) -> None:
    rows = new.of
    for each in folded.slices.values():
        where = {"log": log.key, "day": each.day, "model": each.model, "project": log.project}
        rows[cells].append({"log": log.key, **each.cell(log.session, log.project)._asdict()})
        rows[tools] += ({**where, "name": name, **sums} for name, sums in each.tools.items())
        rows[failures] += (
            {**where, "id": log.id, "agent": log.agent, **vars(kind), **asdict(counted)}
            for kind, counted in each.all_failures()
        )


def _columns(summary: Summary, now: Marks) -> dict[str, object]:
    return {
        "project": summary.project,
        "status": summary.status,
        "updated": summary.updated,
        "rated": now.rating is not None,
        "marks": msgspec.json.encode(now),
        "summary": msgspec.json.encode(summary),
    }


def _tombstone_key(id: str, head: str) -> str:
    return wire.digest(f"{id} {head}".encode())


def _bump_version(connection: Connection) -> None:
    """Must come last in a transaction, since all writers wait for this one row."""
    connection.execute(_SET_TOKEN, {"token": os.urandom(8).hex()})
