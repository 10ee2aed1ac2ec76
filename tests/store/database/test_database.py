import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import msgspec
import pytest
import sqlalchemy as sa
from alembic import command as alembic
from alembic.config import Config
from alembic.migration import MigrationContext

from kthulu.analytics.analyzer import analyze
from kthulu.protocol.errors import UsageError
from kthulu.store import wire
from kthulu.store.database import migrations, schema, writes
from kthulu.store.database.archive import open_archive
from kthulu.store.database.connection import Database
from kthulu.store.errors import DatabaseUnavailableError
from kthulu.store.records import DIMENSIONS, Marks, Rating
from kthulu.store.wire import Chunk
from tests.support.logs import lines, log, opening, step, turn, whole

WORKER = """
import asyncio, sys
from alembic import command
from kthulu.store.database.archive import open_archive
from kthulu.store.wire import Chunk, Push, digest
data = open(sys.argv[2], "rb").read()
async def main():
    async with open_archive(sys.argv[1]) as archive:
        for n in range(10):
            await archive.ingest(Push(f"s{n}", digest(data), "m", "", [Chunk(data)]))
print(flush=True), input()
asyncio.run(main())
"""


async def test_the_migrations_give_the_tables_that_the_code_expects(url):
    database = Database(url)
    database.migrate()
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "flight_version"})
        assert context.get_current_revision() == schema.REVISION
        made = sa.MetaData()
        made.reflect(connection, only=lambda name, _: name != schema.VERSION_TABLE)
    named = [each for each in vars(schema).values() if isinstance(each, sa.TableClause)]
    assert {t.name: t.c.keys() for t in named} == {n: t.c.keys() for n, t in made.tables.items()}
    with database.writing("test") as connection:
        connection.exec_driver_sql("UPDATE flight_version SET version_num = '99'")
    with pytest.raises(UsageError, match="newer Kthulu"):
        database.migrate()
    await database.close()


async def test_a_database_of_the_first_release_keeps_its_pushed_sessions(url):
    failing = step("Bash", "TypeError: no\nNode.js v20.1.0", is_error=True)
    own = lines([*opening("s"), *turn(), *turn("Killed")[:1]])
    child = lines([*opening("a", "tiny", "/worktree", "s"), *turn("Look", *failing)])
    marks, database = Marks(Rating(5, 4, 3, 2, "Tidy", 9), [3]), Database(url)
    with database.writing("test") as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", migrations.__path__[0])
        alembic.upgrade(config, "1")

        def add(table, *values):
            connection.execute(
                sa.insert(table).values(dict(zip(table.c.keys(), values, strict=False)))
            )

        about = ("s", wire.digest(own), "far", "", "/code/shop", "unfinished", 1, True)
        add(schema.sessions, 101, *about, msgspec.json.encode(marks), b'{"host":"laptop"}')
        add(schema.words, 101, "s killed")
        for key, agent, data in ((101, "a", child), (102, "", own)):
            at = wire.Position().advanced(data.splitlines())
            add(schema.logs, key, 101, agent, *vars(at).values(), b'{"error":""}')
            add(schema.cells, key, "2026-03-01", "coder", 101, "", bytes(104), b"", b"", b"")
            add(schema.tools, "Bash", key, "2026-03-01", "coder", "", 1, 1, 0, 0, 1)
            for seq, line in enumerate(data.splitlines(), 1):
                add(schema.events, key, seq, line)
    await database.close()
    async with open_archive(url) as archive:
        found, report = await archive.session("s"), await analyze(archive)
        assert (found.host, found.rating, found.undone) == ("laptop", marks.rating, [3])
        assert [line.data for line in await archive.lines("s")] == own.splitlines()
        assert (report.total.done, report.total.unfinished, report.tools[0].calls) == (1, 1, 1)
        assert [each.key for each in report.by_project] == ["/code/shop"]
        assert [(f.message, f.latest.agent) for f in report.failures] == [("TypeError: no", "a")]
        await archive.ingest(whole("s", own + lines(turn()[1:], after=6), "far"))
        total = (await analyze(archive)).total
        assert (total.done, total.unfinished) == (2, 0)


async def test_workers_migrate_and_ingest_at_once(url, tmp_path):
    (tmp_path / "log").write_bytes(log("s"))
    command = [sys.executable, "-c", WORKER, url, tmp_path / "log"]
    workers = [subprocess.Popen(command, stdin=-1, stdout=-1) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    assert [(worker.communicate(), worker.returncode)[1] for worker in workers] == [0, 0]
    async with open_archive(url) as archive:
        total = (await analyze(archive)).total
    assert (total.sessions, total.turns, total.requests) == (10, 10, 20)


async def test_postgresql_crashes_mid_ingest(postgres, monkeypatch):
    """With the lines of one push written and not committed, and other pushes under way."""
    data, last_step, calls, refused = log("s", turns=4), writes._bump_version, iter(range(999)), []
    lines = data.splitlines(keepends=True)

    def crashing(connection):
        if next(calls) == 9:
            postgres.restart()
        last_step(connection)

    async def push(archive, id):
        count = 0
        while count < len(lines):
            chunk = Chunk(b"".join(lines[count : count + 5]), count)
            try:
                receipt = await archive.ingest(replace(whole(id, data), chunks=[chunk]))
                assert receipt.logs[""].lines == count + 5
                count += 5
            except DatabaseUnavailableError:
                refused.append(id)
                await asyncio.sleep(0.05)

    monkeypatch.setattr(writes, "_bump_version", crashing)
    async with open_archive(postgres.new_database()) as archive:
        await asyncio.gather(*(push(archive, id) for id in "abcd"))
        for id in "abcd":
            assert [line.data + b"\n" for line in await archive.lines(id)] == lines
        report = await analyze(archive)
    assert refused
    assert (report.total.turns, report.total.requests, report.tools[0].calls) == (16, 32, 16)


async def test_a_database_that_cannot_be_used_is_named_without_its_password(tmp_path):
    (tmp_path / "text").write_text("Not a database. " * 100)
    for url, kind, words in [
        (
            f"postgres://me:hunter2@/x?host={tmp_path}",
            DatabaseUnavailableError,
            "Check that it runs",
        ),
        (f"postgres://me:p@hunter2@/x?host={tmp_path}", DatabaseUnavailableError, "No such file"),
        (f"sqlite:///{tmp_path}/text", DatabaseUnavailableError, "not a database"),
        ("mysql://me:hunter2@/x", UsageError, "Write it as"),
        ("hunter2", UsageError, "Write it as"),
        ("sqlite://", UsageError, "Write it as"),
    ]:
        with pytest.raises(kind, match=words) as caught:
            async with open_archive(url):
                pass
        assert "hunter2" not in str(caught.value)


async def test_lists_and_figures_never_read_the_events(home):
    async with open_archive() as archive:
        before = await archive.version()
        await archive.ingest(whole("s1", log("s1")))
        assert await archive.version() != before
        with closing(sqlite3.connect(home / "flight.sqlite")) as connection:
            connection.execute("DROP TABLE flight_events")
        assert (await archive.sessions()).total == (await analyze(archive)).total.sessions == 1
    assert (home / "flight.sqlite").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"session": "../up"}, "An id has"),
        ({"format": 2}, "pushes of format 1"),
        ({"head": "other"}, "not the digest"),
        ({"chunks": [{"data": "bm8gZW5k", "after": 1}]}, "whole lines"),
        ({"chunks": [{"data": "Cg==", "after": -1}]}, "0 or more"),
        ({"chunks": [{"data": "Cg==", "agent": "a/b"}]}, "An id has"),
        ({"chunks": [{"data": "Cg==", "after": 1}] * 2}, "one chunk of each log"),
        ({"chunks": 5}, "not a push.*chunks"),
        ({"marks": {"rating": dict.fromkeys(DIMENSIONS, 0)}}, "from 1 to 5"),
    ],
)
def test_a_bad_push_is_refused(change, why):
    push = whole("s1", log("s1"))
    assert wire.decode(msgspec.json.encode(push)) == push
    with pytest.raises(UsageError, match=why):
        wire.decode(msgspec.json.encode(msgspec.to_builtins(push) | change))
