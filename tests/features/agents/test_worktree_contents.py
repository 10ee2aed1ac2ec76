"""What a worktree has of the files that git ignores, and which of them are work."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from kthulu import events
from kthulu.workspace.worktrees import contents, merge, worktree
from tests.support.agents import Cast, git, kept, of, repository
from tests.support.confined import only
from tests.support.server import call

IGNORED = "out/\n*.log\n*.bin\nnode_modules/\n"


@pytest.fixture
def repo(project):
    repository(project, {"src/mine.py": "WHO = 'user'\n", ".gitignore": IGNORED})
    return project


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"])
async def test_installed_packages_run_on_the_worktrees_own_code(
    opened, server, repo, home, monkeypatch, sandbox
):
    only(monkeypatch, sandbox)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    (site,) = repo.glob(".venv/lib/*/site-packages")
    put(site, {"theirs/__init__.py": "WHO = 'theirs'\n", "mine.pth": f"{repo}/src\n"})
    script = f"#!{repo}/.venv/bin/python\nimport mine, theirs\nprint(mine.WHO, theirs.WHO)\n"
    put(repo, {".venv/.gitignore": "*", ".venv/bin/check": script, "node_modules/@a/b/i.js": "pea"})
    (repo / ".venv/bin/check").chmod(0o755)
    (repo / "node_modules/@a/own").symlink_to("../../src")
    server.will(
        call("Bash", command="echo \"WHO = 'agent'\" > src/mine.py; .venv/bin/check"),
        call("Bash", command="cat node_modules/@a/own/mine.py; git status --short -uno"),
        call("Read", file_path="node_modules/@a/b/i.js"),
        call("Bash", command="echo x > node_modules/@a/b/i.js"),
        call("Write", file_path="node_modules/@a/b/i.js", content="x"),
    )
    async with opened(worktree=True) as session:
        await session.submit("Go.")
    ran, own, read, *_ = server.results()
    assert "agent theirs" in ran and "'agent'" in own and "pea" in read
    (tree,) = worktree.list_worktrees(repo)
    assert merge.Merge(tree, repo).files == ["src/mine.py"]
    assert ".venv" not in git(tree.top, "status", "--short")
    tree.remove()
    assert (repo / "node_modules/@a/b/i.js").read_text() == "pea" and not kept(home)


async def test_lent_packages_are_as_closed_as_in_the_checkout(opened, server, repo):
    put(repo, {"node_modules/a/key": "quince", "node_modules/top": "quince"})
    put(repo, {"node_modules/a/open": "quinoa"})
    names = ("node_modules/a/key", f"{repo}/node_modules/a/key", "node_modules/top")
    server.will(*(call("Read", file_path=name) for name in names))
    server.will(call("Grep", pattern="quin", path="node_modules/a"))
    deny = {"permissions": {"deny": ["Read(node_modules/a/key)", "Read(node_modules/top)"]}}
    async with opened(worktree=True, settings=deny) as session:
        await session.submit("Go.")
    assert "quinoa" in server.results()[3] and "quince" not in "".join(server.results())


async def test_what_a_file_tool_wrote_is_work_even_if_ignored(opened, server, repo):
    writes = [call("Write", file_path=name, content="x") for name in ("out/a/b.md", "notes.log")]
    built = call("Bash", command="touch out/built run.log")
    Cast(server, call("Agent", prompt="Go.", isolation="worktree"), general=[*writes, built])
    async with opened() as session:
        await session.submit("Go.")
    assert (repo / "out/a/b.md").exists() and (repo / "notes.log").exists()
    assert not (repo / "out/built").exists() and not (repo / "run.log").exists()
    assert (worktree.list_worktrees(repo)[0].top / "out/built").exists()


def test_a_new_large_file_is_applied_a_rebuilt_one_kept_and_a_cache_neither(repo):
    put(repo, {"app.bin": "a" * (2 << 20)})
    tree = worktree.create("work", repo, repo, lambda _: False)
    put(tree.top, dict.fromkeys(("app.bin", "weights.bin"), "b" * (2 << 20)))
    put(tree.top, {".pytest_cache/.gitignore": "*\n", ".pytest_cache/README.md": "A cache"})
    assert merge.Merge(tree, repo).files == ["weights.bin"]
    os.remove(tree.top / "weights.bin")
    put(tree.top, {"out/deep/report.csv": "42"})
    assert "(such as app.bin, out/deep/report.csv)" in merge.remove_if_clean(tree, repo)
    put(repo, {"app.bin": "b" * (2 << 20), "out/deep/report.csv": "42"})
    assert merge.remove_if_clean(tree, repo) == ""


async def test_the_model_hears_once_of_work_that_an_interrupt_left(opened, server, repo, home):
    cast = Cast(
        server,
        call("Agent", prompt="Go.", isolation="worktree"),
        general=[call("Write", file_path="new", content="x"), call("Bash", command="sleep 60")],
    )
    async with opened() as first:
        first.subscribe(
            lambda e: (
                isinstance(e, events.ChildActivity) and "sleep" in e.activity and first.cancel()
            )
        )
        assert (await first.submit("Go.")).outcome == "interrupted"
    async with opened(resume=first.id) as session:
        await session.submit("Go on.")
        await session.submit("And on.")
    (top,) = kept(home)
    assert cast.heard("lead").count(f"waits in worktree {top.name}") == 1
    assert top.name in of(session, events.Notice)[-1].text


def test_one_whose_repository_has_moved_is_still_listed(kthulu, project, tmp_path):
    old = tmp_path / "old"
    repository(old, {"a": "a"})
    tree = worktree.create("work", old, old, lambda _: False)
    tree.release()
    assert not worktree.orphaned_worktrees()
    old.rename(tmp_path / "new")
    listed = kthulu("worktrees").stdout
    assert f"{old}, which is gone" in listed and str(tree.top) in listed


@pytest.mark.parametrize(("room", "alone"), [(1 << 20, 0), (200, 1)])
async def test_a_diff_of_many_files_does_not_start_git_for_each(
    opened, server, project, monkeypatch, room, alone
):
    files = {f"f{n}": f"old {n}\n" for n in range(20)} | {"large": "old\n" * 100}
    repository(project, files)
    server.will(call("Bash", command="sed -i s/old/new/ f* large"))
    async with opened(worktree=True) as session:
        await session.submit("Go.")
    merging = merge.Merge(*worktree.list_worktrees(project), project)
    monkeypatch.setattr(contents, "MAX_PRELOADED_BYTES", room)
    monkeypatch.setattr(contents.git, "run", run := Mock(wraps=contents.git.run))
    diff = merging.diff(merging.work)
    assert all(f"-old {n}\n+new {n}\n" in diff for n in range(20)) and diff.count("-old\n") == 100
    assert run.call_count == 2 + alone
