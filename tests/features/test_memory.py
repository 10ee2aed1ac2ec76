import asyncio
import os
import re
import shutil
import subprocess

import pytest

from kthulu import open_session
from kthulu.features import memory as memory_feature
from kthulu.features.memory.notes import MemoryStore
from kthulu.protocol.errors import KthuluError
from tests.support.doctor import findings
from tests.support.knowledge import only_grew, sent, warnings
from tests.support.server import call
from tests.support.trees import put


def save(name, text, **more):
    return call("Memory", action="save", name=name, text=text, **more)


async def test_a_note_reaches_the_next_session_and_the_rest_is_on_demand(turn, server):
    await turn(save("Ports", "Staging is on 5433. " + "Filler. " * 40 + "The end."), yes=False)
    (read,) = await turn(call("Memory", action="read", name="ports"))
    assert "project/ports: Staging is on 5433." in sent(server, -2)
    assert "The end." not in sent(server, -2) and read.endswith("The end.")


async def test_what_needs_a_yes_and_what_plan_mode_refuses(turn, project):
    (unasked,) = await turn(save("a", "x", scope="user"), yes=False)
    (planned,) = await turn(save("b", "x"), mode="plan")
    assert "approval" in unasked and "plan mode" in planned and not MemoryStore(project).all()
    await turn(save("../../a", "x", scope="user"))
    (by_name,) = await turn(save("a", "y"), yes=False)
    assert "approval" in by_name
    assert [(each.label, each.text) for each in MemoryStore(project).all()] == [("user/a", "x")]


async def test_worktrees_share_notes_and_other_projects_do_not(server, project, tmp_path):
    author = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    steps = (["init"], [*author, "commit", "--allow-empty", "-mx"], ["worktree", "add", "../tree"])
    for step in steps:
        subprocess.run(["git", *step], cwd=project, check=True, capture_output=True)
    async with open_session(project) as session:
        await session.command("/memory add Deploy on Fridays")
        await session.command("/memory add --user Be terse")
    (tmp_path / "other").mkdir()
    for name, shared in (("tree", True), ("other", False)):
        async with open_session(tmp_path / name, base_url=server.url) as session:
            await session.submit("Go.")
        assert ("Fridays" in sent(server), "Be terse" in sent(server)) == (shared, True)


@pytest.mark.parametrize("files", [{".git/description": "", ".git/HEAD": ""}, {"a.py": ""}])
def test_notes_follow_a_move_but_not_a_copy_or_a_namesake(tmp_path, files):
    def notes(name):
        return [note.text for note in MemoryStore(tmp_path / name).all()]

    def make(name, seconds):
        put(tmp_path / name, files)
        for each in files:  # the clock may not tick between two of these
            os.utime(tmp_path / name / each, ns=(0, seconds * 10**9 + 1))

    make("first", 1)
    MemoryStore(tmp_path / "first").add("project", "ports", "On 5433.")
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    assert notes("copy") == []
    (tmp_path / "first").rename(tmp_path / "renamed")
    assert notes("copy") == []
    make("unrelated", 2)
    make("first", 3)
    assert (notes("unrelated"), notes("renamed"), notes("first")) == ([], ["On 5433."], [])

    # As a move to another file system does, or a copy from a drive that is then unplugged.
    record = MemoryStore(tmp_path / "renamed").folder("project") / ".location.json"
    record.write_text(re.sub(r'"inode":\[\d+', '"inode":[-1', record.read_text()))
    shutil.copytree(tmp_path / "renamed", tmp_path / "elsewhere")
    (tmp_path / "renamed").rename(tmp_path / "unplugged")
    assert notes("elsewhere") == ["On 5433."]
    (tmp_path / "unplugged").rename(tmp_path / "renamed")
    assert notes("renamed") == ["On 5433."]


async def test_a_hand_edit_is_not_overwritten_unseen(turn, project):
    folder = MemoryStore(project).folder("project")
    put(folder, {"My Ports.md": "Old."})

    def after_an_edit(_):
        put(folder, {"My Ports.md": "By hand.".encode("utf-16")})
        return save("my-ports", "Mine.")

    refused, saved = await turn(after_an_edit, save("my-ports", "By hand. Mine."))
    assert "Not saved" in refused and "By hand." in refused and "Saved" in saved
    notes = {path.name: path.read_text() for path in folder.glob("[!.]*")}
    assert notes == {"My Ports.md": "By hand. Mine.\n"}


async def test_two_sessions_lose_nothing(opened, project):
    async with opened() as one, opened() as two:
        async with MemoryStore(project).locked():
            lines = [(s, f"/memory add the same four words {n}") for n, s in enumerate([one, two])]
            adding = asyncio.gather(*(session.command(line) for session, line in lines))
            await asyncio.sleep(0)
            assert not MemoryStore(project).all()
        await adding
    assert sorted(note.text[-1] for note in MemoryStore(project).all()) == ["0", "1"]


async def test_the_command_and_what_the_model_hears_of_it(opened, server, project):
    async with opened() as session:
        await session.submit("One.")
        assert "memory-index" not in sent(server)
        assert await session.command("/memory add Use uv") == "Saved as project/use-uv."
        assert str(MemoryStore(project).folder("project")) in await session.command("/memory")
        assert (await session.command("/memory show use-uv")).endswith("use-uv.md\n\nUse uv")
        await session.submit("Two.")
        await session.command("/memory forget use-uv")
        await session.submit("Three.")
        await session.submit("Four.")
        for line, reason in [
            ("show use-uv", "no note use-uv"),
            ("add", "Use one of"),
            ("add --user", "note is empty"),
            ("add " + "x" * 20_001, "at most 20,000"),
            ("frob", "Use one of"),
        ]:
            with pytest.raises(KthuluError, match=reason):
                await session.command(f"/memory {line}")
    assert [sent(server).count(each) for each in ("use-uv: Use uv", "use-uv: (removed)")] == [1, 1]
    assert only_grew(server)


async def test_the_index_is_bounded(opened, server, project):
    notes = MemoryStore(project)
    put(notes.folder("user"), {"me.md": "Be terse.", "bad.md": b"\x80"})
    put(notes.folder("project"), {f"n{n}.md": "A fact. " * 50 for n in range(200)})
    server.will(call("Memory", action="list", scope="user"))
    async with opened() as session:
        await session.submit("Go.")
    assert len(sent(server, 0)) < 6000 and "Be terse." in sent(server, 0)
    assert server.results() == ["- user/me: Be terse."] and "bad.md" in warnings(session)


async def test_a_note_takes_no_checkpoint(opened, server, project):
    server.will(save("a", "x"))
    async with opened() as session:
        await session.submit("Go.")
    assert MemoryStore(project).all()
    assert "checkpoint_created" not in {event.type for event in session.state.events}


def test_doctor_points_at_notes_from_claude_code_until_they_are_copied(project, tmp_path):
    def said():
        return str(findings(memory_feature, project))

    theirs = tmp_path / "claude/projects" / re.sub(r"[\W_]", "-", str(project)) / "memory"
    put(theirs, {"ports.md": "Staging is on 5433."})
    MemoryStore(project).add("project", "own", "Ours.")
    assert f"{theirs} are not read" in said()
    shutil.copytree(theirs, MemoryStore(project).folder("project"), dirs_exist_ok=True)
    assert "not read" not in said() and "Notes: 2" in said()
