"""A change that may not be the agent's is left or named."""

import asyncio
import re
import time

import pytest

from kthulu.features.checkpoints.tracker import ChangeTracker
from kthulu.workspace.changes import revert
from tests.support.machine import eventually
from tests.support.server import call
from tests.support.trees import put


async def test_another_sessions_running_command_keeps_its_changes(opened, server, project):
    def until(name):
        return f"until [ -e {name} ]; do sleep 0.02; done"

    async with opened() as one, opened() as two:
        server.will(call("Bash", command=f"f=one; touch $f; {until('two')}"))
        first = asyncio.create_task(one.submit("First"))
        await asyncio.to_thread(eventually, (project / "one").exists)
        server.will(call("Bash", command=f"sleep 0.1; f=two; touch $f; {until('stop')}"))
        second = asyncio.create_task(two.submit("Second"))
        await first
        report = await one.command("/undo")
        put(project, {"stop": ""})
        await second
        assert "removed  one" in report and "left     two: this or another session" in report
        assert (project / "two").exists()


async def save_during(session, server, project, command, files):
    server.will(call("Bash", command=f"{command}; until [ -e stop ]; do sleep 0.02; done"))
    running = asyncio.create_task(session.submit("Go"))
    await asyncio.to_thread(eventually, lambda: (project / "a").read_text() == "new\n")
    put(project, files | {"stop": ""})
    await running


@pytest.mark.parametrize(
    ("command", "name"), [("sh -c 'cat notes; echo new > a'", "notes"), ("echo new > a", "a")]
)
async def test_a_save_that_may_be_a_commands_is_named(opened, server, project, command, name):
    put(project, {"notes": "old", "a": "old"})
    async with opened() as session:
        await save_during(session, server, project, command, {name: "mine"})
        report = await session.command("/undo")
        assert name in re.search(r"possibly by you: (.*)\. Redo", report)[1].split(", ")
        await session.command("/redo")
    assert (project / name).read_text() == "mine"


async def test_a_save_that_cannot_be_the_commands_is_left(opened, server, project):
    put(project, {"notes": "old", "a": "old"})
    async with opened() as session:
        await save_during(session, server, project, "cat notes; echo new > a", {"notes": "mine"})
        assert "left     notes: you or another program" in await session.command("/undo")
    assert [(project / name).read_text() for name in ("a", "notes")] == ["old", "mine"]


async def test_a_save_during_the_undo_is_left(opened, turn, project, monkeypatch):
    def save(_):
        time.sleep(0.03)
        put(project, {"a": "mine"})

    monkeypatch.setattr(revert, "skip_open_files", save)
    async with opened() as session:
        await turn(session, "echo new > a")
        assert "left     a: it was changed afterwards" in await session.command("/undo")
    assert (project / "a").read_text() == "mine"


@pytest.mark.parametrize("automatic", [True, False])
async def test_what_a_check_destroyed_comes_back(opened, turn, project, configure, automatic):
    configure('verify.commands = ["rm dev.db; : > notes"]')
    put(project, {"dev.db": "rows", "notes": "mine"})
    async with opened() as session:
        if automatic:
            await turn(session, call("Write", file_path="a.py", content="a"))
        else:
            await session.command("/verify")
        assert "dev.db" not in await session.command("/diff")
        report = await session.command("/undo")
        assert "restored dev.db" in report and "left     notes: a check or you" in report
        await session.command("/undo force")
    assert {p.name: p.read_text() for p in project.iterdir()} == {"dev.db": "rows", "notes": "mine"}


async def test_what_a_daemon_destroyed_comes_back(opened, turn, project):
    put(project, {"notes": "mine"})
    script = "until [ -e go ]; do sleep 0.02; done; rm note? go; sleep 60"

    def let_go(_):
        put(project, {"go": ""})
        eventually(lambda: not (project / "go").exists())
        time.sleep(0.05)
        return "Done."

    async with opened() as session:
        await turn(session, f"setsid sh -c '{script}' >/dev/null 2>&1 & sleep 0.2", let_go)
        await session.command("/undo")
    assert (project / "notes").read_text() == "mine"


async def test_a_save_just_after_an_edit_is_named(opened, turn, project, monkeypatch):
    note = ChangeTracker.note_edit_written

    def save_afterwards(tracker):  # as while a language server checks the edit
        note(tracker)
        time.sleep(0.03)
        put(project, {"a": "mine"})

    monkeypatch.setattr(ChangeTracker, "note_edit_written", save_afterwards)
    async with opened() as session:
        await turn(session, call("Write", file_path="a", content="new"))
        assert "possibly by you: a." in await session.command("/undo")


async def test_undoing_an_install_counts_its_files(opened, server, project):
    put(project, {"node_modules/old/index.js": "", "package.json": ""})
    install = "mkdir node_modules/new; touch node_modules/new/a node_modules/new/b"
    server.will(call("Bash", command=f"sh -c '{install}; echo new > package.json'"))
    async with opened() as session:
        await session.submit("Go")
        report = await session.command("/undo")
    assert "removed  node_modules/new/ (2 files)" in report
    assert "possibly by you: package.json. " in report
    assert not (project / "node_modules/new").exists()
