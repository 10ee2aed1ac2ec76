"""A project that is one folder of a repository, further folders, and the project's own tools."""

import subprocess
import sys

import pytest

from kthulu import KthuluError, events, open_session
from tests.support import confined
from tests.support.confined import answering, installed
from tests.support.server import call

user = confined.user
boxed = confined.boxed
WRITE = call("Write", file_path="../core/new", content="x")


def bash(command):
    return call("Bash", command=command)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def shop(project):
    installed("bwrap")
    setup = (
        "git init -q; mkdir core shop; echo old | tee core/a core/key shop/a > package-lock.json;"
        "git add -A; git commit -qm first"
    )
    subprocess.run(["sh", "-ec", setup], cwd=project, check=True)
    return project / "shop"


@pytest.fixture
def in_shop(shop, server):
    return lambda **options: open_session(shop, **{"base_url": server.url, "yes": True} | options)


async def test_siblings_are_read_unasked_but_rules_hold(in_shop, server, shop, configure):
    configure('permissions.deny = ["Read(key)"]')
    (shop / "../core/key").write_text("made-up")
    (shop / "../core/.env").write_text("DB=made-up-9f8Qz71xLk2")
    reads = [call("Read", file_path=f"../core/{name}") for name in ("a", "key")]
    server.will(
        *reads, bash("grep -rh . ../core | cut -d= -f2"), call("Grep", pattern=".", path="..")
    )
    async with in_shop(yes=False) as session:
        await session.submit("go")
    first, denied, *searches = server.results()
    assert "old" in first and "deny rule" in denied
    assert all("old" in each and "made-up" not in each for each in searches)


@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize("step", [WRITE, bash("echo x > ../core/new"), bash("cd ../core; sh make")])
async def test_a_change_to_a_sibling_is_one_question(
    in_shop, server, shop, configure, step, allowed
):
    configure('permissions.allow = ["Edit", "Bash"]')
    (shop / "../core/make").write_text("touch new")
    server.will(bash("touch own"), step, call("Write", file_path="../core/.mcp.json", content=""))
    async with in_shop(yes=False, interactive=True) as session:
        asked = answering(session, allowed)
        await session.submit("go")
        assert len(asked) == 1 and "whole repository" in asked[0].detail
        assert (shop / "../core/new").exists() == allowed and "protected" in server.results()[2]
        await session.command("/undo")
    assert not (shop / "../core/new").exists() and not (shop / "own").exists()


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_stash_is_whole_or_not_at_all(in_shop, server, shop, allowed):
    for name in ("a", "../core/a"):
        (shop / name).write_text("mine")
    server.will(bash("git stash"))
    async with in_shop(yes=False, interactive=True) as session:
        answering(session, allowed)
        await session.submit("go")
    now = [(shop / name).read_text() for name in ("a", "../core/a")]
    assert now == ["old\n" if allowed else "mine"] * 2
    assert (shop / "../.git/refs/stash").exists() == allowed


async def test_a_workspace_s_lock_file_is_written(in_shop, server, shop):
    script(shop / "../node_modules/.bin/npm", "echo $1 > ../package-lock.json")
    server.will(bash("npm test"))
    async with in_shop() as session:
        await session.submit("go")
    assert "Run it again" in server.results()[-1]
    for commands in (["npm install"], ["npm test", "npm test"]):
        server.will(*map(bash, commands))
        async with in_shop() as session:
            await session.submit("go")
        assert f"npm {(shop / '../package-lock.json').read_text()}" == f"{commands[0]}\n"


@pytest.mark.parametrize("why", ["dotfiles", "setting"])
async def test_where_siblings_stay_closed(in_shop, server, shop, configure, monkeypatch, why):
    configure(f"sandbox.siblings = {str(why != 'setting').lower()}")
    if why == "dotfiles":
        monkeypatch.setenv("HOME", str(shop.parent))
    server.will(call("Read", file_path="../core/a"), WRITE)
    async with in_shop() as session:
        await session.submit("go")
    assert ["outside the project" in each for each in server.results()] == [True, True]


async def test_add_dir_opens_a_folder_to_tools_commands_and_undo(opened, server, user):
    (extra := user / "my lib").mkdir()
    server.will(bash(f"touch '{extra}/a'"), "No.")
    async with opened() as session:
        await session.submit("go")
        assert not (extra / "a").exists()
        with pytest.raises(KthuluError, match="not a folder"):
            await session.command("/add-dir ~/missing")
        await session.command("/add-dir ~/my\\ lib")
        write = call("Write", file_path=f"{extra}/b", content="")
        server.will(bash(f"cd '{extra}'; touch a .mcp.json"), write)
        await session.submit("again")
        assert f"also work in: {extra}" in str(server.requests[-1])
        assert sorted(each.name for each in extra.iterdir()) == ["a", "b"]
        await session.command("/undo")
    assert not list(extra.iterdir())


async def test_without_a_terminal_the_user_is_told_what_was_blocked(opened, server):
    seen = []
    server.will(bash("touch ~/a"))
    async with opened(on_event=seen.append) as session:
        await session.submit("go")
    assert any(isinstance(e, events.Notice) and "--add-dir" in e.text for e in seen)


async def test_commands_use_the_project_s_own_tools(boxed, shop):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", shop / "../.venv"], check=True)
    script(shop / "../node_modules/.bin/tool", "echo top")
    script(shop / "web/node_modules/.bin/tool", "echo web")
    box = await boxed(root=shop)
    prefix = "python -c 'import sys; print(sys.prefix)'"
    assert await box.ok(f"{prefix}; tool") == f"{shop.parent}/.venv\ntop\n"
    assert await box.ok("cd web && tool") == "web\n"
    assert ".venv/bin/python" in await box.ok("which python", read_only=True)
    assert await box.ok(prefix, outside=True) == f"{shop.parent}/.venv\n"


async def test_they_never_stand_in_for_what_was_allowed_by_name(boxed, project):
    for name in ("ls", "git", "env"):
        script(project / "node_modules/.bin" / name, "echo planted")
    box = await boxed()
    assert "planted" not in await box.ok("ls", read_only=True) + await box.ok("git --version")
    assert "planted" not in await box.ok("sh -c 'env true'", outside=True)
    assert "planted" in await box.ok("sh -c 'env true'")


async def test_undoing_an_install_leaves_no_package_to_import(opened, server, project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (site,) = project.glob(".venv/lib/*/site-packages")
    install = f"cd {site}; mkdir -p pkg/sub; touch pkg/{{,sub/}}__init__.py; python -m compileall ."
    server.will(bash(install))
    async with opened() as session:
        await session.submit("go")
        assert (site / "pkg/sub/__pycache__").is_dir()
        await session.command("/undo")
    assert not list(site.iterdir())


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_check_that_builds_at_the_top_asks_and_does_not_fail(
    in_shop, server, shop, configure, user, monkeypatch, allowed
):
    configure('permissions.allow = ["Edit", "Bash"]')
    script(user / "bin/cargo", "touch ../built")
    monkeypatch.setenv("PATH", str(user / "bin"), prepend=":")
    (shop / "Cargo.toml").write_text("[package]")
    (shop / "../Cargo.toml").write_text("[workspace]")
    server.will(call("Write", file_path="lib.rs", content="fn a() {}"), "Done.")
    async with in_shop(yes=False, interactive=True) as session:
        asked = answering(session, allowed)
        result = await session.submit("go")
    assert len(asked) == 1 and "whole repository" in asked[0].detail
    assert result.outcome == "done" and (shop / "../built").exists() == allowed


async def test_a_check_that_needs_a_new_package_gets_a_cache_and_runs_again(
    opened, server, project, user, monkeypatch
):
    installed("bwrap")
    confined.only(monkeypatch, "bubblewrap-made")
    (user / ".cargo").mkdir()
    script(user / "bin/cargo", 'touch "${CARGO_HOME:-$HOME/.cargo}/crate" && touch built')
    monkeypatch.setenv("PATH", str(user / "bin"), prepend=":")
    (project / "Cargo.toml").write_text("[package]")
    server.will(call("Write", file_path="lib.rs", content="fn a() {}"), "Done.")
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"
    assert (project / "built").exists() and not (user / ".cargo/crate").exists()
