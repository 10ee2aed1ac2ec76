import json
import os
import shutil
import stat

import pytest
from click.testing import CliRunner

from kthulu import KthuluError, events, open_session
from kthulu.cli.undo import command as undo_command
from kthulu.config.project_state import save_decisions
from kthulu.protocol.errors import ToolError
from kthulu.workspace.worktrees import merge, worktree
from tests.support.agents import Cast, answering, git, kept, of, repository
from tests.support.confined import only
from tests.support.server import call

FILES = {"a.txt": "1\n2\n3\n", "old/b.txt": "b\n", "run.sh": "x\n", ".gitignore": ".env\nbuild/\n"}
ISOLATED = call("Agent", prompt="Do it.", isolation="worktree")
WRITE = call("Write", file_path="new.txt", content="new\n")


@pytest.fixture
def repo(project):
    repository(project, FILES)
    return project


@pytest.fixture
def tree(repo):
    made = worktree.create("work", repo, repo, lambda _: False)
    made.release()
    return made


def files(top):
    found = (p for p in top.rglob("*") if ".git" not in p.relative_to(top).parts)
    return {
        str(p.relative_to(top)): (
            p.lstat().st_mode,
            os.readlink(p) if p.is_symlink() else p.is_file() and p.read_bytes(),
        )
        for p in found
    }


def test_it_starts_from_what_the_user_has_and_runs_no_hook_or_filter(repo, tmp_path):
    (repo / ".gitattributes").write_text("* filter=spy\n")
    (repo / "a.txt").write_text("edited\n")
    (repo / "run.sh").unlink()
    (repo / ".env").write_text("KEY=1\n")
    spy = f"touch {tmp_path}/ran; cat"
    for key in ("filter.spy.smudge", "filter.spy.clean", "core.fsmonitor"):
        git(repo, "config", key, spy)
    for name in ("post-checkout", "reference-transaction", "post-index-change"):
        (repo / ".git/hooks").mkdir(exist_ok=True)
        (repo / ".git/hooks" / name).write_text(f"#!/bin/sh\n{spy}\n")
        (repo / ".git/hooks" / name).chmod(0o755)
    wanted = files(repo)
    (repo / "build").mkdir()
    (repo / "build/out").touch()

    made = worktree.create("work", repo, repo, lambda _: False)
    assert files(made.top) == wanted
    assert merge.remove_if_clean(made, repo) == "" and not made.top.exists()
    assert not (tmp_path / "ran").exists()
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(git(repo, "worktree", "list").splitlines()) == 1


async def test_every_kind_of_change_survives_and_is_undone(opened, repo, tree):
    before, top = files(repo), tree.top
    (top / "old").rename(top / "new")
    (top / "run.sh").chmod(0o755)
    (top / "picture.bin").write_bytes(b"\0\xff\r\n")
    (top / "link").symlink_to("run.sh")
    (top / "a.txt").unlink()
    (top / "a.txt").mkdir()
    (top / "a.txt/é b").write_text("inside")
    wanted = files(top)
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, True)
        await session.command("/worktrees apply work")
        assert files(repo) == wanted and not top.exists()
        for shown in ("+inside", "new mode 100755", "Binary files", "deleted file"):
            assert shown in asked[0].diff
        await session.command("/undo")
    assert files(repo) == before


async def test_a_conflict_applies_nothing_until_it_is_forced(opened, repo, tree):
    (tree.top / "a.txt").write_text("theirs\n2\n3\n")
    (tree.top / "fine.txt").write_text("fine")
    (repo / "a.txt").write_text("mine\n2\n3\n")
    before = files(repo)
    async with opened() as session:
        with pytest.raises(KthuluError, match=r"Conflicts: a.txt \(both sides changed it\)"):
            await session.command("/worktrees apply work")
        assert files(repo) == before
        assert "2 changed files, 1 conflict" in await session.command("/worktrees")
        await session.command("/worktrees apply work force")
    assert (repo / "a.txt").read_text() == "theirs\n2\n3\n" and (repo / "fine.txt").exists()


def test_a_write_that_fails_takes_the_others_back(repo, tree):
    (tree.top / "a.txt").write_text("changed")
    (tree.top / "z").mkdir()
    (tree.top / "z/file").write_text("z")
    (repo / "z").symlink_to("old")
    before = files(repo)
    with pytest.raises(ToolError, match="Nothing was applied"):
        merge.Merge(tree, repo).apply()
    assert files(repo) == before


def test_a_link_in_place_of_a_folder_is_not_followed(repo, tree, tmp_path):
    (tmp_path / "b.txt").write_text("private")
    shutil.rmtree(tree.top / "old")
    (tree.top / "old").symlink_to(tmp_path)
    planned = merge.Merge(tree, repo)
    assert "private" not in planned.diff(planned.work)


@pytest.mark.parametrize("name", [".mcp.json", "run.sh"])
async def test_protected_and_denied_paths_stop_a_merge(opened, repo, tree, name):
    for each in (name, "a.txt"):
        (tree.top / each).write_text("{}")
    before = files(repo)
    async with opened(settings={"permissions": {"deny": ["Edit(run.sh)"]}}) as session:
        with pytest.raises(KthuluError, match=f"Nothing was applied.*{name}"):
            await session.command("/worktrees apply work")
    assert files(repo) == before and tree.top.exists()


@pytest.mark.parametrize("detached", [False, True])
def test_commits_are_work_and_outlive_their_worktree(repo, tree, detached):
    if detached:
        git(tree.top, "checkout", "-q", "--detach")
    git(tree.top, "commit", "--allow-empty", "-qm", "Kept")
    assert merge.remove_if_clean(tree, repo) == "1 commit" and tree.top.exists()
    assert git(repo, "log", "-1", "--format=%s", tree.remove()) == "Kept"


def test_one_that_was_deleted_by_hand_is_not_a_deletion_of_everything(repo, tree):
    shutil.rmtree(tree.top)
    assert worktree.list_worktrees(repo) == []


async def test_a_refused_merge_keeps_the_work_and_says_where(opened, server, repo, home):
    cast = Cast(server, ISOLATED, general=[WRITE])
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, True, False, False, True)
        await session.submit("Go.")
        (folder,) = kept(home)
        assert "+new" in asked[1].diff and not (repo / "new.txt").exists()
        assert "is not in the project" in cast.results()[0]
        assert any(str(folder) in each.text for each in of(session, events.Notice))
        with pytest.raises(KthuluError, match="stays"):
            await session.command(f"/worktrees discard {folder.name}")
        await session.command(f"/worktrees discard {folder.name}")
    assert not kept(home)


async def test_a_worktree_opens_nothing_that_the_checkout_closes(opened, server, repo):
    (repo / ".env").write_text("quince")
    tries = (
        f"python3 -c \"print(open('{repo}/.e' + 'nv').read())\"",
        "python3 -c \"print(open('old/b' + '.txt').read() * 3)\"",
        f"touch {repo}/escaped",
        "python3 -c \"print(open('a' + '.txt').read().split())\"",
    )
    cast = Cast(server, ISOLATED, general=[call("Bash", command=each) for each in tries])
    closed = {"permissions": {"deny": ["Read(.env)", f"Read(/{repo}/old/b.txt)"]}}
    async with opened(settings=closed | {"sandbox": {"readable": [str(repo)]}}) as session:
        await session.submit("Go.")
    said = "".join(cast.results("general"))
    assert cast.results("general")[-1] == "['1', '2', '3']"  # so the others did run
    assert "quince" not in said and "b\nb" not in said and not (repo / "escaped").exists()


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"])
async def test_a_session_commits_in_its_worktree_and_resumes_there(
    server, repo, home, monkeypatch, sandbox
):
    only(monkeypatch, sandbox)
    folder = repo / "old"
    save_decisions(folder, allow=("Edit", "Bash"))
    commit = "git add -A && git -c user.name=T -c user.email=t@example.com commit -qm Mine"
    server.will(WRITE, call("Bash", command=commit), "Done.", call("Read", file_path="new.txt"))
    async with open_session(folder, base_url=server.url, worktree=True) as session:
        await session.submit("One.")
    (top,) = kept(home)
    assert git(top, "log", "-1", "--format=%s") == "Mine" and not git(repo, "status", "--short")
    assert "1 changed file, 1 commit" in of(session, events.Notice)[-1].text
    async with open_session(folder, base_url=server.url, continue_latest=True) as session:
        await session.submit("Two.")
    assert "new" in server.results()[-1] and kept(home) == [top]


async def test_a_clean_one_goes_and_is_made_again_on_resuming(opened, server, repo, home):
    async with opened(worktree=True) as first:
        await first.submit("One.")
        async with opened() as other:
            with pytest.raises(KthuluError, match="in use"):
                await other.command("/worktrees discard session")
    assert not kept(home)
    async with opened(resume=first.id) as session:
        assert [str(each) for each in kept(home)] * 2 == [
            e.path for e in of(session, events.InWorktree)
        ]


async def test_no_repository_or_no_commit_is_a_clear_error(opened, server, project):
    cast = Cast(server, ISOLATED)
    async with opened() as session:
        await session.submit("Go.")
    assert "needs a git repository" in cast.results()[0]
    git(project, "init", "-q")
    with pytest.raises(KthuluError, match="has none yet"):
        async with opened(worktree=True):
            pass


def test_the_flag_and_the_command(kthulu, server, repo, home):
    server.will(WRITE)
    done = kthulu("--base-url", server.url, "-w", "-y", "-p", "Go.")
    (top,) = kept(home)
    assert done.stdout == "Done.\n" and f"kthulu worktrees apply {top.name}" in done.stderr
    assert kthulu("worktrees", "apply", top.name, "--yes").returncode == 0
    assert stat.S_ISREG((repo / "new.txt").stat().st_mode) and not kept(home)


async def test_undo_follows_the_latest_turn_into_its_worktree(opened, server, repo, monkeypatch):
    def undo(*flags):
        return CliRunner().invoke(undo_command, flags, catch_exceptions=False).output

    monkeypatch.chdir(repo)
    for name, where in (("mine.txt", False), ("apart.txt", "work")):
        server.will(call("Write", file_path=name, content="x\n"), "Done.")
        async with opened(worktree=where) as session:
            await session.submit(f"Write {name}")
            assert "apart" not in undo("--list")  # an open session has its own /undo
    apart = worktree.find("work", repo).top / "apart.txt"
    assert "Write mine.txt\nIn worktree work:\n" in undo("--list")
    assert undo().startswith('In worktree work:\nUndid "Write apart.txt"')
    assert not apart.exists() and (repo / "mine.txt").exists()
    assert undo().startswith('Undid "Write mine.txt"')
    assert undo("--redo").startswith('Redid "Write mine.txt"') and not apart.exists()
    assert undo("--redo").startswith("In worktree work:") and apart.exists()


async def test_a_trusted_hook_holds_in_a_childs_worktree(opened, server, repo):
    guard = {"type": "command", "command": "grep -q forbidden && exit 2; exit 0"}
    (repo / ".claude").mkdir()
    hooks = {"PreToolUse": [{"matcher": "Write", "hooks": [guard]}]}
    (repo / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    Cast(server, ISOLATED, general=[call("Write", file_path="forbidden", content="x"), WRITE])
    async with opened(trust=True) as session:
        await session.submit("Go.")
    assert (repo / "new.txt").exists() and not (repo / "forbidden").exists()
