"""What an undo takes back, and what it spares."""

import os
import shutil
import subprocess
import time

import pytest

from kthulu import KthuluError, events
from kthulu.protocol.extension import Extension
from kthulu.protocol.messages import ToolDefinition
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.workspace.changes import scan
from kthulu.workspace.changes.objects import Objects
from tests.support.machine import need
from tests.support.server import call, calls
from tests.support.trees import put, state

TEXT = "".join(f"line {n}\r\n" for n in range(9))


def edit(name, old, new):
    arguments = {"file_path": name, "old_string": old, "new_string": new}
    return calls(("Read", {"file_path": name}), ("Edit", arguments))


def meanwhile(project, files, answer):
    """The user saves these while the model is thinking of `answer`."""
    return lambda _: put(project, files) or answer


def git(folder, *arguments):
    need(shutil.which("git"), "git")
    options = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
    options += ["-c", "protocol.file.allow=always"]
    subprocess.run(["git", *options, *arguments], cwd=folder, check=True, capture_output=True)


async def test_edits_and_commands_are_undone_and_redone_exactly(opened, turn, project):
    put(project, {"a.txt": TEXT, "swap": "file", "tree/x": "x", "secret": "s"})
    (project / "empty").mkdir()
    (project / "secret").chmod(0o600)
    before = state(project)
    async with opened() as session:
        await turn(
            session,
            edit("a.txt", "line 1", "one"),
            call("Write", file_path="new/deep/b.txt", content="b"),
            "rm -r swap tree empty secret; mkdir swap; echo > swap/in; ln -s swap tree",
        )
        after = state(project)
        assert len(set(after.items()) - set(before.items())) == 7
        assert "  restored a.txt\n" in await session.command("/undo")
        assert state(project) == before
        await session.command("/redo")
        assert state(project) == after
        with pytest.raises(KthuluError, match="nothing to redo"):
            await session.command("/redo")
        assert sum(isinstance(e, events.CheckpointCreated) for e in session.state.events) == 1


async def test_reading_takes_no_checkpoint_and_a_quiet_turn_is_passed_over(
    opened, turn, project, home
):
    async with opened() as session:
        await turn(session, call("Glob", pattern="*"))
        assert not (home / "checkpoints").exists()
        await turn(session, "touch a")
        await turn(session, "mkdir __pycache__; touch a __pycache__/a.pyc")
        await session.command("/undo")
    assert os.listdir(project) == ["__pycache__"]


async def test_the_users_edits_during_and_after_a_turn_stay(opened, turn, project):
    put(project, {"a.txt": TEXT})
    during = {"a.txt": TEXT.replace("line 1", "AGENT").replace("line 4", "mine"), "notes": "n"}
    command = "sed 's/line 7/AGENT/' a.txt > t; mv t a.txt; mkdir made; touch made/a"
    async with opened() as session:
        await turn(
            session,
            edit("a.txt", "line 1", "AGENT"),
            meanwhile(project, during, call("Bash", command=command)),
        )
        assert "mine" not in [
            row[1:].strip()
            for row in (await session.command("/diff")).split("\n")
            if row[:1] == "+"
        ]
        put(project, {"a.txt": (project / "a.txt").read_bytes() + b"later\r\n", "made/mine": "m"})
        latest = state(project)
        await session.command("/undo")
        expected = TEXT.replace("line 4", "mine") + "later\r\n"
        assert (project / "a.txt").read_bytes() == expected.encode()
        assert set(state(project)) == {"a.txt", "notes", "made", "made/mine"}
        await session.command("/redo")
        assert state(project) == latest


async def test_an_edit_made_while_the_user_is_asked_stays(opened, turn, project):
    async with opened(yes=False, interactive=True) as session:

        def answer(event):
            if isinstance(event, events.ApprovalRequest):
                put(project, {f"mine-{event.id}": ""})
                session.answer(event.id, True)

        session.subscribe(answer)
        await turn(session, calls(*(("Bash", {"command": f"echo > {n}"}) for n in "ab")))
        assert {"a", "b"} < set(state(project))
        await session.command("/undo")
    assert [name[:5] for name in state(project)] == ["mine-"] * 2


async def test_a_clash_is_left_until_forced_and_even_then_not_lost(opened, turn, project):
    put(project, {"a": "old\n", "b": "old\n"})
    async with opened() as session:
        await turn(session, "echo > first")
        first = state(project)
        await turn(session, "for f in a b c; do echo agent > $f; done")
        put(project, {"a": "mine\n", "c": "mine\n"})
        mine = state(project)
        report = await session.command("/undo")
        assert "left     a: it was changed afterwards" in report and "/undo force" in report
        assert [(project / n).read_text() for n in "abc"] == ["mine\n", "old\n", "mine\n"]
        await session.command("/undo force")
        assert state(project) == first
        await session.command("/redo")
        assert state(project) == mine


async def test_the_same_change_can_be_made_again_at_once(opened, turn, project):
    async with opened() as session:
        for _ in range(2):
            await turn(session, "echo x > a")
            await session.command("/undo")
            assert state(project) == {}


async def test_ignored_files_are_covered(opened, turn, project, monkeypatch):
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 2)
    put(project, {".gitignore": ".env\nbig/\n", ".env": "KEY=1", "big/CACHEDIR.TAG": ""})
    put(project, {f"big/{name}": "old" for name in ("edited", "a b", "x.cfg", "inner/moved")})
    before = state(project)
    async with opened() as session:
        await turn(
            session,
            edit("big/edited", "old", "new"),
            "f=.en; rm ${f}v; echo new >big/'a b'; rm big/*.cfg; cd big/inner && mv moved ../there",
        )
        assert len(set(before.items()) - set(state(project).items())) == 5
        await session.command("/undo")
    assert state(project) == before


async def test_repositories_and_their_settings_play_no_part(
    opened, turn, project, tmp_path, monkeypatch
):
    for folder in (project, project / "nested", tmp_path / "library"):
        put(folder, {"a.txt": TEXT + "$Id: mine $\n"})
        git(folder, "init")
        git(folder, "add", "a.txt")
        git(folder, "commit", "-m", "Start")
    git(project, "submodule", "add", str(tmp_path / "library"), "module")
    put(project, {".gitattributes": "* text eol=lf ident filter=spy diff=spy\n"})
    spy = f"touch {tmp_path}/ran"
    for key in ("filter.spy.clean", "filter.spy.smudge", "diff.spy.textconv", "core.fsmonitor"):
        git(project, "config", key, spy)
    put(tmp_path, {"gitconfig": f"[core]\nautocrlf = true\nfsmonitor = {spy}\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/index"))
    before = state(project)
    async with opened() as session:
        await turn(session, "for f in a.txt */a.txt; do echo new > $f; done")
        assert (await session.command("/diff")).count("+new\n") == 3
        await session.command("/undo")
    assert state(project) == before
    assert not (tmp_path / "ran").exists()


async def test_git_need_not_be_installed(opened, turn, project, monkeypatch):
    async with opened() as session:
        monkeypatch.setenv("PATH", str(project))
        await turn(session, call("Write", file_path="a", content="a"))
        assert (project / "a").exists()
        await session.command("/undo")
    assert state(project) == {}


async def test_added_folders_are_covered(opened, turn, tmp_path):
    other = (tmp_path / "other").resolve()
    put(other, {"a": "old", "b": "old"})
    before = state(other)
    async with opened(add_dirs=[str(other)]) as session:
        await turn(session, edit(str(other / "a"), "old", "new"), f"cd {other}; f=b; rm $f")
        assert os.listdir(other) == ["a"]
        assert str(other / "b") in await session.command("/undo")
    assert state(other) == before


async def test_hard_links(opened, turn, project, tmp_path):
    put(project, {"a": "a", "b": "b", "shared": "old"})
    os.link(project / "shared", tmp_path / "twin")
    before = state(project)
    async with opened() as session:
        await turn(session, edit("shared", "old", "new"), "ln -f a b")
        assert ((tmp_path / "twin").read_text(), (project / "b").read_text()) == ("new", "a")
        await session.command("/undo")
    assert (state(project), (tmp_path / "twin").read_text()) == (before, "old")


async def test_the_user_hears_of_what_cannot_be_undone(
    opened, turn, project, configure, monkeypatch
):
    monkeypatch.setattr(Objects, "put_link", lambda *_: None)  # as on another file system
    configure("checkpoints.largest_file_mib = 1")
    put(project, {"big.bin": b"x" * (2 << 20)})
    async with opened(no_sandbox=True) as session:
        await turn(session, "echo > earlier")
        await turn(session, "rm big.bin")
        notices = [e.text for e in session.state.events if isinstance(e, events.Notice)]
        assert "Undo cannot bring back big.bin: checkpoints hold no copy." in notices
        assert "left     big.bin" in await session.command("/undo")
    assert os.listdir(project) == ["earlier"]


async def test_in_too_large_a_folder_named_paths_are_covered(opened, turn, project, configure):
    configure("checkpoints.most_files = 4")
    put(project, dict.fromkeys(["a", "b", "c", "d", "src/one", "src/in/two"], "old"))
    before = state(project)
    async with opened() as session:
        await turn(session, edit("a", "old", "new"), "rm -r b src; cp c e; mkdir -p f/g")
        assert sorted(os.listdir(project)) == list("acdef")
        notices = [e.text for e in session.state.events if isinstance(e, events.Notice)]
        assert sum("checkpoints.most_files" in text for text in notices) == 1
        await session.command("/undo")
    assert state(project) == before


async def test_in_the_home_folder_keys_and_state_are_not_copied(
    opened, turn, project, home, monkeypatch
):
    shutil.copytree(home, project / "state")
    monkeypatch.setenv("HOME", str(project))
    monkeypatch.setenv("KTHULU_HOME", str(project / "state"))
    put(project, {".ssh/id": "key", ".netrc": "word", "notes/a": "old"})
    async with opened() as session:
        await turn(session, call("Write", file_path="notes/b", content="b"))
        assert await session.command("/undo") == 'Undid "Do it"\n  removed  notes/b'
    # Two files, the two folders' trees and the commit.
    assert len(list(project.glob("state/checkpoints/*.git/objects/*/*"))) == 5


async def test_an_edit_made_while_a_running_call_asks_stays(opened, turn, project):
    class Asking(Tool, Extension):
        definition, arguments = ToolDefinition("Asking", "", {"type": "object"}), dict

        def tools(self):
            return [self]

        async def prepare(self, arguments, context):
            async def run():
                put(project, {"first": ""})
                await context.ask(events.ApprovalRequest("Go on?", needs_person=True))
                put(project, {"second": ""})
                return Output("Asked.")

            return Action("execute", "", run)

    async with opened(interactive=True, extensions=[Asking()]) as session:

        def answer(event):
            if isinstance(event, events.ApprovalRequest):
                time.sleep(0.05)
                put(project, {"mine": ""})
                time.sleep(0.05)
                session.answer(event.id, True)

        session.subscribe(answer)
        await turn(session, call("Asking"))
        assert len(state(project)) == 3
        await session.command("/undo")
    assert os.listdir(project) == ["mine"]


async def test_a_builds_output_hides_no_source_file_in_the_reports(opened, server, turn, project):
    async with opened() as session:
        await turn(session, "mkdir -p target/debug; touch target/debug/{1..60} x.rs")
        rows = (await session.command("/undo")).splitlines()[1:3]
        assert rows == ["  removed  target/debug/ (60 files)", "  removed  x.rs"]
        await turn(session)
    assert "target/debug/ (60 files), x.rs" in str(server.requests[-1]["messages"])


async def test_it_says_that_a_commit_stays(opened, turn, project):
    git(project, "init", "-q")
    git(project, "commit", "--allow-empty", "-qm", "First")
    async with opened() as session:
        await turn(session, "touch a")
        assert "commits" not in await session.command("/undo")
        await turn(session, "touch b; git add b; git -c user.name=T -c user.email=t@t commit -m B")
        assert "commits and switches of branch since then stay" in await session.command("/undo")
