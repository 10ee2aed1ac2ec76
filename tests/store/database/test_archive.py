"""This machine's logs and their index."""

import os
from dataclasses import replace

import pytest

from kthulu.store import annotations, index, session_files
from kthulu.store.database import scanner, writes
from kthulu.store.database.archive import open_archive
from kthulu.store.errors import SessionOpenError
from kthulu.store.records import Filter, Rating
from kthulu.store.sessions import child_log_path, log_path
from tests.support.logs import log, whole


@pytest.fixture
async def archive():
    async with open_archive() as opened:
        yield opened


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


async def test_the_index_follows_the_disk(url, monkeypatch):
    monkeypatch.setattr(session_files, "BATCH_LINES", 4)
    data = log("s1", turns=2)
    path = write(log_path("s1"), data[:-20])
    write(log_path("empty"), b"")
    log_path("folder").mkdir()
    async with open_archive(url) as archive:
        await archive.ingest(whole("pushed", log("pushed")))
        assert (await archive.sync(), await archive.sync()) == (["s1"], [])
        assert (await archive.session("s1")).events == 15
        write(path, data)
        write(child_log_path(write(child_log_path(path, "a1"), log("a1")), "a2"), log("a2"))
        annotations.rate(path, Rating(5, 4, 3, 2))
        assert await archive.sync("s1") == ["s1"]
        found = await archive.session("s1")
        assert found.rating == annotations.read(path).rating
        assert (found.local, found.events, len(found.agents)) == (True, 16, 2)
        for other in (log("s1", turns=1), log("s1", "New", turns=3), log("s1", cwd="/new")):
            write(path, other)
            assert await archive.sync() == ["s1"]
            assert b"".join(line.data + b"\n" for line in await archive.lines("s1")) == other
            assert (await archive.session("s1")).events == other.count(b"\n")
    path.unlink()
    async with open_archive(url) as archive:
        assert await archive.sync() == ["s1"]
        assert [each.id for each in (await archive.sessions()).sessions] == ["pushed"]
        write(path, data)
        assert await archive.sync() == ["s1"]


async def test_among_many_logs_a_quick_look_leaves_only_changes_to_old_ones(archive, monkeypatch):
    monkeypatch.setattr(scanner, "FULL_SCAN_LIMIT", 3)
    monkeypatch.setattr(scanner, "MAX_RUNNING", 1)
    for age, id in enumerate(("latest", "old", "gone", "oldest")):
        os.utime(write(log_path(id), log(id)), (1e9 - age, 1e9 - age))
    assert await archive.sync(thorough=False) == ["latest", "old", "gone", "oldest"]
    log_path("gone").unlink()
    for id in ("latest", "old", "new"):
        write(log_path(id), log(id, turns=2))
    assert sorted(await archive.sync(thorough=False)) == ["gone", "latest", "new"]
    assert await archive.sync() == ["old"]
    log_path("new").unlink()
    write(log_path("oldest"), log("oldest", turns=2))
    assert await archive.sync(thorough=False) == ["new", "oldest"]


async def test_a_server_with_a_new_home_keeps_what_the_old_one_had(tmp_path, monkeypatch):
    write(log_path("s1"), log("s1"))
    for name in ("home", "new"):
        monkeypatch.setenv("KTHULU_HOME", str(tmp_path / name))
        async with open_archive(f"sqlite:///{tmp_path}/team") as archive:
            await archive.sync()
            assert (await archive.session("s1")).local == (name == "home")


async def test_a_rating_of_a_local_session_reaches_the_disk(archive):
    path = write(log_path("s1"), log("s1"))
    rating = await archive.rate("s1", Rating(5, 4, 3, 2, "Good."))
    assert annotations.read(path).rating == (await archive.session("s1")).rating == rating


async def test_a_local_session_and_a_pushed_one_share_an_id(archive):
    await archive.ingest(whole("s1", log("s1", cwd="/theirs")))
    path, name = write(log_path("s1"), log("s1")), session_files.alias("s1")
    assert await archive.sync() == [name]
    await archive.rate("s1", Rating(1, 1, 1, 1))
    assert annotations.read(path).rating is None
    assert await archive.rate(name, Rating(5, 5, 5, 5)) == annotations.read(path).rating
    await archive.delete("s1")
    assert path.exists()
    await archive.delete(name)
    assert not path.exists()


async def test_deleting_leaves_no_trace_and_waits_for_the_session(archive, opened, home):
    async with opened() as session:
        await session.submit("About walruses")
        await archive.rate(session.id, Rating(1, 1, 1, 1, "walruses"))
        assert index.search("walruses")
        with pytest.raises(SessionOpenError, match="Quit that one"):
            await archive.delete(session.id)
    await archive.delete(session.id)
    assert await archive.sync() == []
    assert (await archive.sessions()).total == 0
    assert [p for p in home.rglob("*") if p.is_file() and b"walruses" in p.read_bytes()] == []


async def test_a_log_that_is_deleted_while_it_is_indexed_is_dropped(archive, monkeypatch):
    path, push = write(log_path("s1"), log("s1")), session_files.push_session
    await archive.sync("s1")
    write(path, log("s1", turns=2))

    def push_and_delete(*given):
        receipt = push(*given)
        path.unlink()
        return receipt

    monkeypatch.setattr(session_files, "push_session", push_and_delete)
    assert await archive.sync("s1") == ["s1"]
    assert not (await archive.sessions()).sessions


async def test_many_new_logs_are_stored_in_batches_just_as_one_by_one(url, tmp_path, monkeypatch):
    monkeypatch.setattr(session_files, "BATCH_BYTES", len(log("s1", turns=3)))
    for number in range(6):
        write(log_path(f"s{number}"), log(f"s{number}", day=f"2026-03-0{number + 1}"))
    write(child_log_path(log_path("s1"), "a1"), log("a1"))
    annotations.rate(log_path("s2"), Rating(5, 4, 3, 2))
    for id, data in {"torn": log("torn")[:-9], "empty": b"", "long": log("long", turns=9)}.items():
        write(log_path(id), data)
    for age, id in enumerate(("taken", "deleted"), 1):
        os.utime(write(log_path(id), log(id)), (4e9 - age, 4e9 - age))  # in the first batch
    found, batches, add_new = [], [], writes.add_new
    monkeypatch.setattr(
        writes, "add_new", lambda *all: batches.append(add_new(*all)) or batches[-1]
    )
    for address, size in ((f"sqlite:///{tmp_path}/other", 100), (url, 3)):
        monkeypatch.setattr("kthulu.store.database.archive.BATCH_LOGS", size)
        async with open_archive(address) as archive:
            await archive.ingest(whole("taken", log("taken", cwd="/theirs")))
            await archive.ingest(replace(whole("deleted", log("deleted")), delete=True))
            ids = []
            while more := await archive.sync():
                ids += more
            stored = [(await archive.session(id), await archive.lines(id)) for id in ids]
            found.append((ids, stored, await archive.tools(Filter()), archive.backlog))
    assert found[0] == found[1] and len(ids) == 9 and max(map(len, batches)) > 1
