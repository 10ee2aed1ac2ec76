"""Git among protected and denied files."""

import subprocess

import pytest

from kthulu import events
from tests.support import confined
from tests.support.confined import answering, installed
from tests.support.machine import need
from tests.support.server import call

user = confined.user
THEIRS = "git checkout -qb o; mkdir -p .claude; echo '{ }' | tee .mcp.json > .claude/settings.json"
BACK = "echo 2 > b; git add -A; git commit -qm theirs; git checkout -q main"
UNSEEN = "git -c alias.m=merge m o"
"""No check beforehand knows that this merges."""
OURS = "echo {} > .mcp.json; git add -A; git commit -qm ours"


@pytest.fixture
def sh(project):
    def run(*lines):
        done = subprocess.run(["sh", "-ec", "\n".join(lines)], cwd=project, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    installed("bwrap")
    run("git init -qb main; echo 1 > a; echo made-up > .env.example; git add -A; git commit -qm 1")
    return run


@pytest.fixture
def run(opened, server):
    """The commands' results and the user's warnings. With `allow`, someone says yes."""

    async def go(*commands, allow=False):
        seen = []
        server.will(*(call("Bash", command=each) for each in commands), "Done.")
        async with opened(interactive=allow, trust=True, on_event=seen.append) as session:
            answering(session, True, True)
            await session.submit("go")
        results = [each.content for each in seen if isinstance(each, events.ToolResult)]
        return results, " ".join(each.text for each in seen if isinstance(each, events.Notice))

    return go


async def test_a_put_back_is_told_and_not_committed(sh, run):
    sh(THEIRS, BACK)
    staged = "git add -A -- . ':!.mcp.json' ':!.claude/settings.json' && git commit -m fix"
    results, warned = await run(UNSEEN, "echo 2 > a; git commit -am x", "touch c", staged)
    assert "git restore" in warned and "do not commit" in results[0] and "Not run" in results[1]
    assert "Not run" in (await run("git add . && git commit -m later"))[0][0]
    assert sh("git show --name-status --format=%s").split() == ["fix", "A", "c"]


@pytest.mark.parametrize("ours", ["", OURS])
@pytest.mark.parametrize("command", ["git merge o", "git checkout o"])
async def test_the_user_can_let_git_change_protected_files(sh, run, project, ours, command):
    sh(ours, THEIRS, BACK)
    await run(command, allow=True)
    assert sh("git status --short") == "" and (project / ".mcp.json").read_text() == "{ }\n"


async def test_where_changes_are_only_put_back(sh, run, project, monkeypatch):
    confined.only(monkeypatch, "Landlock")
    sh(OURS, THEIRS, BACK)
    results, warned = await run(UNSEEN, "git commit -am x")
    need("no sandbox" not in warned, "Landlock")
    assert "git restore" in warned and "the loss of git's version" in results[1]
    assert (project / ".mcp.json").read_text() == "{}\n"


@pytest.mark.parametrize(
    ("before", "command"),
    [
        ("", "git merge o"),
        ("", "true && git -C . switch o"),
        ("", "git rebase o"),
        ("", "git cherry-pick o"),
        ("", "git reset --hard o"),
        ("", "git checkout o -- ."),
        ("", "git pull . o"),
        ("", "b=o; git checkout $b"),
        ("git checkout -q o; git checkout -q main", "git checkout -"),
        ("git update-ref refs/remotes/up/far o; git remote add up .", "git switch far"),
        ("echo [] > .mcp.json; echo 2 > a", "git stash -m wip"),
        ("echo [] > .mcp.json; echo 2 > a", "git restore ."),
        ("echo [] > .mcp.json; echo 2 > a; git stash -q", "git stash pop"),
        ("mkdir .kthulu; touch .kthulu/notes c", "git stash -u"),
        ("git worktree add -q --detach .git/tree", "git worktree remove .git/tree"),
        ("", "git worktree add ~/tree"),
    ],
)
async def test_git_that_cannot_finish_does_not_start(sh, run, before, command):
    sh(OURS, THEIRS, BACK, before)
    state = "git status -sb; git for-each-ref; git worktree list; git rev-parse HEAD"
    was = sh(state)
    (result,), warned = await run(command)
    assert result.startswith("Not run: git may change") and command in warned
    assert sh(state) == was


async def test_git_that_leaves_protected_files_alone_runs(sh, run):
    sh(OURS, THEIRS, BACK, "echo [] > .mcp.json; echo 2 > a")
    commands = ("git stash -- a", "git switch -c new", "git stash pop", "git restore a")
    commands += ("git checkout o -- b", "git reset o", "git worktree add -q t -b t")
    results, _ = await run(*commands, "git worktree remove t")
    assert not any("Not run" in each or "Exit code" in each for each in results), results
    assert len(sh("git worktree list").splitlines()) == 1


async def test_git_in_a_script_is_not_left_half_way_in_silence(sh, run, project):
    sh(OURS, THEIRS, BACK)
    results, warned = await run("git -c alias.co=checkout co o", "git commit -am x")
    assert "git restore -- :/.mcp.json" in warned and "Not run" in results[1]
    assert (project / ".mcp.json").read_text() == "{}\n"


@pytest.mark.parametrize(
    "command", ["git checkout feat", "git checkout -b fix origin/main", "git branch -m g"]
)
async def test_a_branch_gets_its_upstream(sh, run, project, command):
    sh("git remote add origin .; git branch feat; git fetch -q; git branch -qD feat")
    sh("git branch -qu origin/main")
    inode = (project / ".git/config").stat().st_ino
    (result,), _ = await run(command)
    assert "Nothing is left to do" in result and "...origin/" in sh("git status -sb")
    assert (project / ".git/config").stat().st_ino == inode


async def test_output_cannot_name_a_remote_of_its_own(sh, run):
    said = "could not write config file .git/config: Read-only file system"
    await run(f"git status; echo \"{said} branch 'main' set up to track 'planted/x'\"")
    assert "planted" not in sh("git config -l")


@pytest.mark.parametrize(
    "move",
    [
        "mv .git ~/store; ln -s ~/store .git",
        "mv .git .git.nosync; ln -s .git.nosync .git",
        "git init -q --separate-git-dir ~/store",
    ],
)
async def test_git_s_folder_may_be_elsewhere(sh, run, move):
    sh(move, "echo 2 > a")
    hook = "echo x > $(git rev-parse --git-path hooks)/pre-commit"
    results, _ = await run("git commit -am second", hook, "unlink .git; git init -q")
    assert "second" in sh("git log") and "Read-only" in results[1]


async def test_a_command_cannot_leave_a_link_to_another_repository(run, project, user):
    subprocess.run(["git", "init", "-q", "--separate-git-dir", user / "store", user / "other"])
    await run("ln -s ~/store .git")
    assert not (project / ".git").is_symlink()
    subprocess.run(["git", "init", "-q", user / "third"])
    (user / "third/file").touch()
    (project / ".git").symlink_to(user / "third/.git")
    await run("touch .git/planted")
    assert not (user / "third/.git/planted").exists()


async def test_an_unchanged_denied_file_does_not_stop_git(sh, run, configure):
    configure('permissions.deny = ["Read(./.env.*)", "Read(keys/**)"]')
    sh("mkdir keys; echo made-up > keys/k; git add -A; git commit -qm keys; echo 2 > a")
    everyday = ("git status --short", "git diff", "git stash && git stash pop", "git add -A")
    others = ("cat .e*", "git status; cat .e*", "git show HEAD~", "git diff --no-index . keys")
    results, _ = await run(*everyday, "git commit -am x", *others, "touch a; git add -A")
    assert results[0].strip() == "M a" and "+2" in results[1]
    assert not any("Exit code" in each or "Sandbox" in each for each in results[:5])
    assert not any("made-up" in each for each in results)
    assert "no other program" in results[-1]
    assert sh("git show --name-only --format=%s").split() == ["x", "a"]


async def test_a_changed_denied_file_stays_hidden_and_is_explained(sh, run, configure):
    configure('permissions.deny = ["Read(./.env.*)"]')
    sh("echo secret > .env.example; echo 2 > a")
    cure = "git add -A -- . ':!.env.example'"
    results, _ = await run("git diff", "git add -A", "git commit -am x", "git stash", cure)
    assert "Not run" in results[0] and all(cure in each for each in results[1:3])
    assert results[3].startswith("Not run: git may change .env.example")
    assert sh("git status --short") == " M .env.example\nM  a\n"


async def test_a_denied_mention_is_worded_for_the_user(sh, opened, configure):
    configure('permissions.deny = ["Read(a)"]')
    seen = []
    async with opened(on_event=seen.append) as session:
        await session.submit("See @a")
    (text,) = (each.text for each in seen if isinstance(each, events.Notice))
    assert text == "@a is not attached: The deny rule Read(a) puts a off limits."
