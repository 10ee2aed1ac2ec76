"""Kills, cancels, full disks, neighbours and old age."""

import asyncio
import errno
import json
import os
import subprocess
import sys
import time

import pytest

from kthulu import KthuluError, events
from kthulu.workspace.changes import disk_sync, recorder, revert
from kthulu.workspace.changes.location import location
from kthulu.workspace.changes.objects import Objects
from kthulu.workspace.changes.store import DAY
from tests.support.machine import KTHULU, eventually
from tests.support.server import call
from tests.support.trees import put, state


def full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_the_command(kthulu, server, project):
    assert "changed nothing" in kthulu("undo", "--list").stdout
    assert kthulu("undo").returncode == 1
    assert kthulu("undo", "--redo", "--list").returncode == 2
    server.will(call("Bash", command=r"touch $'a\e[31m\xff'"))
    kthulu("-p", "Make a", "--yes", "--base-url", server.url)
    assert kthulu("undo", "--list").stdout.endswith("1 file  Make a\n")
    assert kthulu("undo").stdout.startswith('Undid "Make a"\n  removed  a\\x1b[31m\\xff\n')
    assert (kthulu("undo").returncode, os.listdir(project)) == (1, [])
    assert (kthulu("undo", "--redo").returncode, len(os.listdir(project))) == (0, 1)


def test_after_a_kill_only_what_came_before_it_is_undone(kthulu, server, project):
    put(project, {"a": "old", "b": "old", "c": "old"})
    server.will(call("Bash", command="rm b; echo new > a; touch ready; sleep 60"))
    arguments = [KTHULU, "-p", "Go", "--yes", "--base-url", server.url]
    with subprocess.Popen(arguments, cwd=project, stdin=subprocess.DEVNULL) as run:
        try:
            eventually((project / "ready").exists)
            assert "right now" in kthulu("undo").stderr
        finally:
            run.kill()
    (pulse,) = location(project).glob("pulses/*")
    eventually(lambda: pulse.stat().st_size)
    put(project, {"c": "mine", "later": "mine"})
    assert "left     c: the interrupted command or you" in kthulu("undo").stdout
    contents = {name: content for name, (_, content) in state(project).items()}
    assert contents == {"a": b"old", "b": b"old", "c": b"mine", "later": b"mine"}


def test_what_a_busy_command_writes_as_it_is_killed_is_undone_too(kthulu, server, project):
    put(project, {f"f{n:04}": "old" for n in range(2000)})
    before = state(project)
    server.will(call("Bash", command="for f in f*; do echo new > $f; done; sleep 60"))
    arguments = [KTHULU, "-p", "Go", "--yes", "--base-url", server.url]
    with subprocess.Popen(arguments, cwd=project, stdin=subprocess.DEVNULL) as run:
        while (project / "f0100").read_text() == "old" and run.poll() is None:
            pass
        run.kill()
    time.sleep(0.5)
    assert "possibly by you" in kthulu("undo").stdout and state(project) == before


async def test_a_cancelled_command_is_undone(opened, server, project):
    server.will(call("Bash", command="touch a; sleep 60"))
    async with opened() as session:
        running = asyncio.create_task(session.submit("Go"))
        await asyncio.to_thread(eventually, (project / "a").exists)
        with pytest.raises(KthuluError, match="A turn is running"):
            await session.command("/undo")
        session.cancel()
        await running
        assert "b/a" in await session.command("/diff")
        put(project, {"later": ""})
        await session.command("/undo")
    assert os.listdir(project) == ["later"]


async def test_what_a_job_does_while_it_is_waited_for_is_undone(opened, turn, project):
    start = call(
        "Bash", command="until [ -e go ]; do sleep 0.05; done; sleep 1; touch a", background=True
    )
    async with opened() as session:
        await turn(session, start, lambda _: put(project, {"go": ""}) or call("Job", id=1, wait=30))
        assert (project / "a").exists()
        await session.command("/undo")
    assert os.listdir(project) == ["go"]


async def test_two_sessions_undo_their_own(opened, turn, server, project):
    async with opened() as one, opened() as two:
        server.will(call("Bash", command="touch one; until [ -e stop ]; do sleep 0.02; done"))
        running = asyncio.create_task(one.submit("Wait"))
        await asyncio.to_thread(eventually, (project / "one").exists)
        await turn(two, call("Write", file_path="two", content="2"))
        put(project, {"stop": ""})
        await running
        await one.command("/undo")
        assert sorted(os.listdir(project)) == ["stop", "two"]
        with pytest.raises(KthuluError, match="nothing to undo"):
            await one.command("/undo")
        await two.command("/undo")
        assert os.listdir(project) == ["stop"]


async def test_without_a_checkpoint_only_a_person_goes_on(
    opened, turn, server, project, monkeypatch
):
    monkeypatch.setattr(Objects, "put", full)
    server.will(call("Write", file_path="a", content="a"))
    async with opened() as session:
        result = await session.submit("Go")
    assert result.is_error and "No space left" in result.result and state(project) == {}
    async with opened(interactive=True) as session:
        asked = []

        def allow(event):
            if isinstance(event, events.ApprovalRequest):
                asked.append(event.kind)
                session.answer(event.id, True)

        session.subscribe(allow)
        await turn(session, *(call("Write", file_path=name, content="x") for name in "ab"))
    assert asked == ["checkpoint"] and set(state(project)) == {"a", "b"}


@pytest.mark.parametrize("same_run", [True, False])
async def test_a_command_that_fills_the_disk_is_undone_later(
    opened, turn, project, monkeypatch, same_run
):
    put_object = Objects.put

    def put_unless_full(*given):
        return full() if (project / "filler").exists() else put_object(*given)

    async def free_and_undo(session):
        (project / "filler").unlink()
        time.sleep(0.05)
        put(project, {"later": ""})
        await session.command("/undo")

    monkeypatch.setattr(Objects, "put", put_unless_full)
    async with opened() as session:
        await turn(session, "touch a filler")
        if same_run:
            await free_and_undo(session)
    if not same_run:
        async with opened(continue_latest=True) as session:
            await free_and_undo(session)
    assert os.listdir(project) == ["later"]


async def test_an_undo_cut_short_can_be_finished_and_redone(opened, turn, project, monkeypatch):
    put(project, {"a": "old", "b": "old"})
    before, replace = state(project), revert._replace
    async with opened() as session:
        await turn(session, "echo new | tee a b c")
        after = state(project)
        with monkeypatch.context() as patch, pytest.raises(KthuluError, match="No space left"):
            patch.setattr(
                revert, "_replace", lambda p, *r: (full if p[-1] == "b" else replace)(p, *r)
            )
            await session.command("/undo")
        with next(location(project).glob("turns/*")).open("a") as file:
            file.write('\n{"type":"undo')
        await session.command("/undo")
        assert state(project) == before
        await session.command("/redo")
        assert state(project) == after


async def test_old_turns_and_their_copies_are_pruned(opened, turn, project, configure):
    def stored(pattern):
        return list(location(project).glob(pattern))

    configure("checkpoints.turns = 2")
    async with opened() as session:
        for number in range(5):
            await turn(session, f"echo {number} > a")
        await turn(session, "touch a")
        objects = len(stored("objects/*/*"))
    assert len(stored("turns/*")) == len(stored("refs/checkpoints/*")) == 2
    assert len(stored("objects/*/*")) < objects
    async with opened(continue_latest=True) as session:
        await session.command("/rewind 1 files")
        assert (project / "a").read_text() == "2\n"
        for path in (*stored("turns/*"), *stored("pruned")):
            os.utime(path, (0, time.time() - 31 * DAY))
    assert stored("turns/*") == []


async def test_a_checkpoint_is_synced_while_its_command_runs(opened, server, project, monkeypatch):
    synced, sync = [], disk_sync.sync

    def noting(folder):
        if folder == location(project):
            records = "".join(path.read_text() for path in folder.glob("turns/*"))
            sync(folder)
            synced.append(records)

    monkeypatch.setattr(disk_sync, "sync", noting)
    server.will(call("Bash", command="touch a; until [ -e stop ]; do sleep 0.02; done"))
    async with opened() as session:
        running = asyncio.create_task(session.submit("Go"))
        await asyncio.to_thread(eventually, synced.copy)
        assert '"step"' in synced[0] and '"changed"' not in synced[0]
        put(project, {"stop": ""})
        await running
    eventually(lambda: '"changed"' in synced[-1])


async def test_after_a_power_cut_the_turns_checkpoint_stands_in(opened, turn, kthulu, project):
    put(project, {"a": "old"})
    async with opened() as session:
        await turn(session, "touch b", "rm a")
    (journal,) = location(project).glob("turns/*")
    *records, step, _ = journal.read_text().split("\n")
    journal.write_text("\n".join([*records, step]))
    tree = json.loads(step)["folders"][str(project)][1]
    (location(project) / "objects" / tree[:2] / tree[2:]).unlink()
    put(location(project), {f"pulses/{json.loads(step)['pulse']}": "\n"})
    assert "restored a" in kthulu("undo").stdout and (project / "a").read_text() == "old"


@pytest.mark.parametrize("command", [False, True])
async def test_in_a_large_project_an_edit_waits_for_no_snapshot(
    opened, turn, project, monkeypatch, command
):
    monkeypatch.setattr(recorder, "MAX_FILES_BEFORE_EDIT", 2)
    put(project, {"a": "a", "in/b": "b", "in/c": "c"})
    before = state(project)
    edit = call("Write", file_path="new/d", content="d")
    async with opened() as session:
        await turn(session, edit, *["find . -type f -delete"] * command)
        assert len(list(location(project).glob("refs/checkpoints/*"))) == command
        assert (len(list(location(project).glob("objects/*/*"))) == 1) != command
        await session.command("/undo")
    assert state(project) == before


def test_a_run_that_changes_nothing_does_not_load_the_store(server, project):
    program = (
        "import asyncio, sys, kthulu\n"
        "async def main():\n"
        f"    async with kthulu.open_session(base_url={server.url!r}) as session:\n"
        "        assert not (await session.submit('Hi')).is_error\n"
        "asyncio.run(main())\n"
        "print([name for name in sys.modules if 'workspace.changes.store' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=project) == b"[]\n"


async def test_switched_off(opened, turn, home, configure):
    configure("checkpoints.enabled = false")
    async with opened() as session:
        await turn(session, "touch a")
        with pytest.raises(KthuluError, match="Checkpoints are off"):
            await session.command("/undo")
    assert not (home / "checkpoints").exists()
