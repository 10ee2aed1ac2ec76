"""Large files, ignored folders, and files that another program is writing."""

import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from kthulu.workspace.changes import scan
from kthulu.workspace.changes.location import location
from kthulu.workspace.changes.objects import Objects
from tests.support.machine import need
from tests.support.server import call
from tests.support.trees import put, state

MIB = 1 << 20


def stored(project):
    return sum(path.stat().st_size for path in location(project).glob("objects/*/*"))


@pytest.mark.parametrize("command", ["rm -r dat?", "find . -type f -exec truncate -s1 {} +"])
async def test_an_ignored_folder_is_saved_whatever_it_holds(
    opened, turn, project, monkeypatch, command
):
    monkeypatch.setattr(scan, "MAX_GENERATED_BYTES", MIB)
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 1)
    put(project, {".gitignore": "data/\n", "data/dump": os.urandom(2 * MIB), "data/in/a": "mine"})
    before = state(project)
    async with opened() as session:
        await turn(session, command)
        await session.command("/undo")
    assert state(project) == before


async def test_past_the_listed_files_a_deletion_is_undone_and_a_write_named(
    opened, turn, project, monkeypatch
):
    monkeypatch.setattr(scan, "MAX_LISTED_IGNORED_FILES", 0)
    put(project, {".gitignore": "data/\n", "data/x/gone": "old", "data/y/written": "old"})
    before = state(project)
    time.sleep(0.05)
    async with opened() as session:
        await turn(session, "f=dat; rm ${f}a/x/gone; echo new > ${f}a/y/written")
        report = await session.command("/undo")
        assert "restored data/x/gone" in report and "left     data/y/written" in report
        await session.command("/undo force")
    assert state(project) == before


async def test_a_file_too_large_to_copy_is_linked_only_while_needed(
    opened, turn, project, configure
):
    configure("checkpoints.largest_file_mib = 1")
    put(project, {"gone": os.urandom(2 * MIB), "kept": os.urandom(2 * MIB)})
    before = state(project)
    async with opened() as session:
        await turn(session, "rm gone")
    assert os.listdir(project) == ["kept"] and (project / "kept").stat().st_nlink == 1
    async with opened(continue_latest=True) as session:
        await session.command("/undo")
    assert state(project) == before


async def test_a_write_to_a_file_too_large_to_copy_is_stopped(
    opened, turn, server, project, configure
):
    need(shutil.which("bwrap"), "bubblewrap")
    configure("checkpoints.largest_file_mib = 1")
    put(project, {"big": (content := os.urandom(2 * MIB))})
    async with opened() as session:
        await turn(session, "head -c 2M /dev/zero > own; echo >> own", "echo > own; echo > big")
    assert ((project / "big").read_bytes(), (project / "own").read_text()) == (content, "\n")
    assert "big is read-only, because it is too large" in str(server.requests[-1]["messages"])


@pytest.mark.parametrize("command", ["echo > b", "mv b c", "mv $(ls | tail -1) $RANDOM"])
async def test_past_what_one_snapshot_copies(opened, turn, project, configure, command):
    configure("checkpoints.most_new_mib = 1")
    put(project, {"a": os.urandom(MIB - 2), "b": os.urandom(MIB - 1)})
    before = state(project)
    async with opened() as session:
        await turn(session, command)
        assert "left" not in await session.command("/undo")
    assert state(project) == before


def logging(project):
    def step(_):
        with (project / "dev.log").open("a") as file:
            file.write("GET /\n")
        return call("Bash", command=f"touch {os.urandom(4).hex()}")

    return step


async def test_a_growing_log_is_stored_once(opened, turn, project):
    put(project, {"dev.log": os.urandom(8 * MIB)})
    async with opened() as session:
        await turn(session, *[logging(project)] * 5)
    assert 8 * MIB < stored(project) < 10 * MIB


async def test_a_large_live_file_is_not_read_at_every_command(opened, turn, project, monkeypatch):
    monkeypatch.setattr(scan, "LARGE_FILE_BYTES", MIB)
    reads, put_chunks = [], Objects.put_chunks
    monkeypatch.setattr(Objects, "put_chunks", lambda *given: reads.append(1) or put_chunks(*given))
    put(project, {"dev.log": bytes(2 * MIB)})
    async with opened() as session:
        await turn(session, *[logging(project)] * 8)
    assert len(reads) <= 4


async def test_a_log_that_still_grows_is_left(opened, turn, project):
    put(project, {"dev.log": "1\n"})
    async with opened() as session:
        await turn(session, "echo 2 >> dev.log")
        put(project, {"dev.log": "1\n2\n3\n"})
        assert "left     dev.log" in await session.command("/undo")
    assert (project / "dev.log").read_text() == "1\n2\n3\n"


async def test_an_open_database_is_not_swapped(opened, turn, project):
    insert = "import sqlite3; sqlite3.connect('dev.db').executescript('insert into t values (1)')"
    with closing(sqlite3.connect(project / "dev.db", isolation_level=None)) as database:
        database.executescript("pragma journal_mode = wal; create table t (n)")
        async with opened() as session:
            await turn(session, f'touch a; python3 -c "{insert}"')
            for command in ("/undo", "/undo force"):
                assert "dev.db-wal: it is in use by" in await session.command(command)
        database.execute("insert into t values (2)")
    with closing(sqlite3.connect(project / "dev.db")) as database:
        assert database.execute("select n from t").fetchall() == [(1,), (2,)]
    assert not (project / "a").exists()
