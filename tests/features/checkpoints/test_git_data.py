"""What a command destroys in a repository comes back, and what it or the user adds stays."""

import shutil
import subprocess

import pytest

from kthulu import KthuluError
from tests.support.machine import need
from tests.support.server import call
from tests.support.trees import put


def sh(folder, command):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


def repository(folder):
    """With an unmerged branch, a tag, two stashes, and a staged file that was changed again."""
    need(shutil.which("git"), "git")
    put(folder, {"a": "a\n", "b": "b\n"})
    sh(
        folder,
        "git init -qb main && git config user.name T && git config user.email t@example.com && "
        "git add . && git commit -qm First && git checkout -qb feature && "
        "git commit -q --allow-empty -m Unpushed && git tag v1 && git checkout -q main && "
        "echo 2 > b && git commit -qam Second && echo s1 > a && git stash -q && "
        "echo s2 > a && git stash -q && echo staged > a && git add a && echo working > a",
    )


def said(folder):
    return sh(
        folder,
        "git fsck --no-dangling && git for-each-ref && git stash list --format='%H %gs' && "
        "git ls-files -s && git show :a && git status -sb && cat a",
    )


@pytest.mark.parametrize(
    ("prepare", "command"),
    [
        (":", "find . -mindepth 1 -delete"),
        ("git gc -q", "find . -mindepth 1 -delete"),
        (":", "git stash drop stash@{1}"),
        (":", "git stash drop"),
        ("git gc -q", "git stash clear; git branch -D feature; git tag -d v1"),
        (
            ":",
            "git branch -D feature; git tag -d v1; "
            "git reflog expire --expire=now --all; git gc --prune=now",
        ),
        (":", "git reset --hard HEAD~1"),
        (":", "git commit -a --amend -m Other"),
        (":", "git branch -f feature main; git tag -f v1"),
        (":", "git rm -qf a; git add -A"),
        ("git gc -q", "cd .git; for f in HEAD index packed-refs; do echo junk > $f; done"),
        (":", "chmod -R u+w .git/objects; find .git/objects -type f -exec truncate -s0 {} +"),
    ],
)
async def test_destroyed_git_data_comes_back(opened, turn, project, prepare, command):
    repository(project)
    sh(project, prepare)
    before = said(project)
    async with opened() as session:
        await turn(session, command)
        if "/undo force" in await session.command("/undo"):
            assert "truncate" in command  # a write to an object is seen only at the turn's end
            await session.command("/undo force")
    assert said(project) == before


async def test_the_users_later_work_in_git_stays(opened, turn, project):
    repository(project)
    async with opened() as session:
        await turn(session, "git reset --hard; git branch -D feature; git stash drop")
        sh(project, "echo 3 > b; git stash -qm mine; echo c > c; git add c; git commit -qm Mine")
        sh(project, "git gc -q; git status")
        assert "left" not in await session.command("/undo")
    assert sh(project, "git log -1 --format=%s; git show :a; cat a") == "Mine\nstaged\nworking\n"
    assert sh(project, "git log -1 --format=%s feature") == "Unpushed\n"
    assert sh(project, "git show stash@{0}:b stash@{1}:a stash@{2}:a") == "3\ns2\ns1\n"


async def test_a_rewritten_branch_that_moved_on_is_left_until_forced(opened, turn, project):
    repository(project)
    async with opened() as session:
        await turn(session, "git reset --soft HEAD~1", "git commit -m Squashed")
        sh(project, "git commit -qam Mine")
        assert "left     .git/refs/heads/main" in await session.command("/undo")
        assert sh(project, "git log -1 --format=%s") == "Mine\n"
        await session.command("/undo force")
        assert sh(project, "git log -1 --format=%s") == "Second\n"
        await session.command("/redo")
    assert sh(project, "git log -1 --format=%s") == "Mine\n"


async def test_a_turn_that_only_adds_to_git_is_nothing_to_undo(opened, turn, project):
    repository(project)
    async with opened() as session:
        await turn(
            session, "touch b; git status; git commit -m Third; git switch -c new; git tag v2"
        )
        with pytest.raises(KthuluError, match="nothing to undo"):
            await session.command("/undo")


async def test_a_nested_repository_comes_back_whole(opened, turn, project):
    repository(project / "libs/deep/mine")
    before = said(project / "libs/deep/mine")
    async with opened(no_sandbox=True) as session:
        await turn(session, "rm -rf libs")
        assert not (project / "libs").exists()
        await session.command("/undo")
    assert said(project / "libs/deep/mine") == before


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_hook_in_a_nested_repository_is_stopped_or_undone(opened, turn, project, sandbox):
    need(shutil.which("bwrap"), "bubblewrap")
    repository(project / "libs/mine")
    hook = project / "libs/mine/.git/hooks/pre-commit"
    async with opened(no_sandbox=not sandbox) as session:
        await turn(session, f"touch c; echo true > {hook}")
        assert hook.exists() != sandbox
        await session.command("/undo")
    assert not hook.exists()


async def test_in_a_project_with_too_many_files(opened, turn, project, configure):
    configure("checkpoints.most_files = 1")
    repository(project)
    before = said(project)
    async with opened(no_sandbox=True) as session:
        await turn(session, "git branch -D feature")
        await session.command("/undo")
    assert said(project) == before


def test_from_a_subfolder(kthulu, server, project):
    repository(project)
    (project / "sub").mkdir()
    before = said(project)
    server.will(call("Bash", command="git branch -D feature"), "Done.")
    kthulu("-p", "Go", "--yes", "--base-url", server.url, cwd=project / "sub")
    assert said(project) != before
    kthulu("undo", cwd=project / "sub")
    assert said(project) == before


def test_from_a_worktree(kthulu, server, project):
    repository(project)
    server.will(call("Bash", command="git branch -D feature; git stash clear"), "Done.")
    assert "kthulu undo" in kthulu("-p", "Go", "-w", "--yes", "--base-url", server.url).stderr
    assert sh(project, "git stash list") == ""
    kthulu("undo")
    assert sh(project, "git log -1 --format=%s feature; git show stash@{1}:a") == "Unpushed\ns1\n"


async def test_from_a_sub_agents_worktree(opened, turn, project):
    repository(project)
    agent = "---\nname: apart\ndescription: Works apart\nisolation: worktree\n---\nWork.\n"
    put(project, {".claude/agents/apart.md": agent})
    before = said(project)
    async with opened() as session:
        start = call("Agent", subagent_type="apart", prompt="Tidy")
        await turn(session, start, "git branch -D feature", lambda _: "Tidied.")
        assert "feature" not in sh(project, "git branch")
        await session.command("/undo")
    assert said(project) == before


async def test_what_the_user_does_in_git_beside_a_worktrees_command_stays(opened, turn, project):
    repository(project)
    theirs = f"git -C {project} commit -qa --amend -m Mine"  # as from another terminal
    async with opened(worktree=True, no_sandbox=True) as session:
        await turn(session, f"touch c; {theirs}")
        after = said(project)
        assert "refs/heads/main" in await session.command("/undo")
        assert said(project) == after
