"""Large files, ignored folders, and files that another program is writing."""

import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from kthulu import events
from kthulu.workspace.changes import protection, recorder, scan
from kthulu.workspace.changes.location import location
from kthulu.workspace.changes.objects import Objects
from kthulu.workspace.sandbox import landlock
from tests.support.confined import only
from tests.support.machine import need
from tests.support.server import call
from tests.support.trees import put, state

MIB = 1 << 20
NEW_FILE = {"file_path": "a", "content": "new"}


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
    assert "big is read-only, because undo has no copy" in str(server.requests[-1]["messages"])


@pytest.mark.parametrize("command", ["echo > b", "mv b c", "f=b; mv $f $RANDOM"])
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


async def test_files_past_what_one_snapshot_copies_cannot_be_overwritten(
    opened, turn, project, configure, monkeypatch
):
    need(shutil.which("bwrap"), "bubblewrap")
    configure("checkpoints.most_new_mib = 1")
    monkeypatch.setattr(protection, "MAX_READ_ONLY", 2)
    put(project, {f"data/{n}/x": os.urandom(MIB // 2 + n) for n in range(6)} | {"src/a": "old"})
    before = state(project)
    async with opened() as session:
        await turn(session, "find . -type f -exec truncate -s1 {} +")
        assert (project / "src/a").read_text() == "o"
        await session.command("/undo")
    assert state(project) == before


async def test_ignored_folders_with_too_many_files_cannot_be_emptied(
    opened, turn, project, configure
):
    need(shutil.which("bwrap"), "bubblewrap")
    configure("checkpoints.most_files = 8")
    put(project, {f"data/{n}/{m}": "mine" for n in range(4) for m in range(5)})
    put(project, {".gitignore": "data/\n"})
    before = state(project)
    async with opened() as session:
        await turn(session, "find . -type f -delete")
        assert 0 < len(list(project.glob("data/*/*"))) < 20
        await session.command("/undo")
    assert state(project) == before


async def test_where_the_sandbox_cannot_protect_a_large_file_it_is_copied(
    opened, turn, project, configure, monkeypatch
):
    only(monkeypatch, "Landlock")
    need(landlock.version() >= landlock.MIN_VERSION, "Landlock")
    configure("checkpoints.largest_file_mib = 1")
    put(project, {"big": os.urandom(2 * MIB)})
    before = state(project)
    async with opened() as session:
        await turn(session, "f=bi; echo > ${f}g")
        assert (project / "big").read_text() == "\n"
        await session.command("/undo")
    assert state(project) == before


async def test_a_command_that_could_destroy_unsaved_files_needs_a_person(
    opened, turn, server, project, configure
):
    configure("checkpoints.most_files = 2")
    put(project, dict.fromkeys("abc", "mine"))
    server.will(call("Bash", command="find . -name a -delete"))
    async with opened() as session:
        result = await session.submit("Go")
    assert "The command was not run" in result.result and (project / "a").exists()
    async with opened(interactive=True) as session:
        asked = []

        def allow(event):
            if isinstance(event, events.ApprovalRequest):
                asked.append(event.kind)
                session.answer(event.id, True)

        session.subscribe(allow)
        await turn(session, "find . -name a -delete", "find . -name b -delete")
    assert asked == ["checkpoint"] and os.listdir(project) == ["c"]


@pytest.mark.parametrize("links", [True, False])
async def test_a_large_package_folder_comes_back(opened, turn, project, monkeypatch, links):
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 2)
    if not links:  # as on another file system
        monkeypatch.setattr(Objects, "put_link", lambda *_: None)
    put(project, {f"node_modules/p1/{n}.js": f"module {n}" for n in (0, 1, 2, "index")})
    time.sleep(0.05)
    async with opened() as session:
        await turn(session, "touch a")
    put(project, {"node_modules/p1/index.js": "patched by hand"})
    before = state(project)
    async with opened() as session:
        await turn(session, "rm -r node_m*; mkdir node_modules; echo new > node_modules/x")
        assert ("module 0" in await session.command("/diff")) != links
    async with opened(continue_latest=True) as session:
        await session.command("/undo")
    assert state(project) == before


@pytest.mark.parametrize("folder", ["data", "node_modules"])
@pytest.mark.parametrize("first", [call("Bash", command="touch a"), call("Write", **NEW_FILE)])
@pytest.mark.parametrize("command", ["rm -r {}", "find . -name 'label?' -delete"])
async def test_a_save_in_a_folder_that_quick_scans_skip_is_not_lost(
    opened, turn, project, monkeypatch, folder, first, command
):
    monkeypatch.setattr(scan, "MAX_LISTED_IGNORED_FILES", 0)
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 0)
    monkeypatch.setattr(recorder, "FULL_SCAN_SECONDS", 60)
    put(project, {".gitignore": f"{folder}/\n", f"{folder}/labels": "old"})
    time.sleep(0.05)

    def save(_):
        put(project, {f"{folder}/labels": "mine"})
        return call("Bash", command=command.format(folder))

    async with opened() as session:
        await turn(session, first, save)
        assert not (project / folder / "labels").exists()
        await session.command("/undo")
    assert (project / folder / "labels").read_text() == "mine"


async def test_in_the_home_folder_hidden_files_cannot_be_deleted(
    opened, turn, project, monkeypatch
):
    need(shutil.which("bwrap"), "bubblewrap")
    monkeypatch.setenv("HOME", str(project))
    put(project, {".config/editor/keys": "mine", ".vimrc": "mine", "notes": "mine"})
    before = state(project)
    async with opened() as session:
        await turn(session, "find . -type f -delete", "echo more >> .vimrc")
        assert not (project / "notes").exists() and "more" in (project / ".vimrc").read_text()
        await session.command("/undo")
    assert before.items() <= state(project).items()
