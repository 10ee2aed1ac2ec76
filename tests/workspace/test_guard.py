import subprocess

import pytest

from kthulu.protocol.errors import ToolError, UsageError
from kthulu.workspace.guard import Guard
from tests.support import confined

user = confined.user


@pytest.fixture
def guard(project, tmp_path):
    return Guard(project, (), tmp_path / "output")


def test_paths_are_judged_by_where_they_lead(guard, project, user):
    (project / "out").symlink_to(user)
    (project / "dangling").symlink_to(user / "new")
    (project / "in").symlink_to("a")
    assert guard.writable("in") == guard.readable(f"{project}/b/../a") == project / "a"
    for written in ("../x", "~/x", "out/x", "dangling", f"{project}-2/x", "a\0"):
        for check in (guard.readable, guard.writable):
            with pytest.raises(ToolError, match=r"outside the project|NUL character"):
                check(written)


def test_what_decides_what_runs_is_protected_under_any_name(guard, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    subprocess.run(["git", "config", "core.hooksPath", "tools/hooks"], cwd=project, check=True)
    (project / "alias").symlink_to(".git")
    (project / ".mcp.json").symlink_to("servers.json")
    names = (".git/config", "a/.GIT/hooks/x", "alias/config", ".kthulu/x", "servers.json")
    for written in (*names, ".claude/settings.local.json", "tools/hooks/pre-commit"):
        with pytest.raises(ToolError, match="protected"):
            guard.writable(written)
    assert guard.writable(".gitignore") and guard.readable(".git/config")


def test_a_project_that_holds_the_home_folder(tmp_path, user, home):
    guard = Guard(tmp_path, (), home / "output")
    for written in ("~/.ssh/id", str(home / "config.toml")):
        with pytest.raises(ToolError, match=r"credentials|private"):
            guard.readable(written)
    with pytest.raises(ToolError, match="protected"):
        guard.writable("~/.bashrc")
    assert guard.readable(str(home / "output/a.txt"))


def test_added_folders(project, user, tmp_path):
    assert Guard(project, ["~"], tmp_path / "output").writable("~/a") == user / "a"
    with pytest.raises(UsageError, match="--add-dir"):
        Guard(project, ["missing"], tmp_path / "output")
