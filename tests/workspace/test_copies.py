import asyncio
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from uv import find_uv_bin

from kthulu.config.settings import PermissionSettings, SandboxSettings, Settings
from kthulu.protocol.errors import ToolError
from kthulu.workspace.copies import CopyError, builder, open_copy, plan
from kthulu.workspace.copies.relocation import Relocation
from kthulu.workspace.sandbox import backends
from kthulu.workspace.workspace import Workspace
from kthulu.workspace.worktrees import worktree
from kthulu.workspace.worktrees.guard import WorktreeGuard
from tests.support.confined import Box, installed, only, user  # noqa: F401

EVERY_SANDBOX = pytest.mark.parametrize("kind", ["bubblewrap", "Landlock", "none"])


@pytest.fixture
def original(project, tmp_path, monkeypatch):
    kinds = backends.KINDS["linux"]

    def make(kind="bubblewrap", *, root=project, deny=(), add_dirs=(), **sandbox):
        monkeypatch.setitem(backends.KINDS, "linux", kinds)
        only(monkeypatch, kind)
        workspace = Workspace(root, tmp_path / "output")
        rules, sandbox = PermissionSettings(deny=deny), SandboxSettings(**sandbox)
        workspace.guard.configure(Settings(add_dirs=add_dirs, permissions=rules, sandbox=sandbox))
        workspace.shell.confined = kind != "none"
        return workspace

    return make


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def sh(folder, command):
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)


def state(folder):
    return {p: p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def install_editable(project, environment):
    """With the real uv and setuptools, which write a .pth path for `src/` and else a finder."""
    uv = [find_uv_bin(), "--quiet", "--offline", "--no-cache", "--no-config"]
    subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
    install = "pip install --no-index --no-build-isolation --no-deps -e . --python"
    subprocess.run(
        [*uv, *install.split(), environment],
        cwd=project,
        env=os.environ | {"PYTHONPATH": str(Path(find_spec("setuptools").origin).parents[1])},
        check=True,
    )


@EVERY_SANDBOX
async def test_commands_work_on_the_copy_and_leave_the_project_alone(original, project, home, kind):
    put(project, {"a.txt": "committed", "gone/b.txt": "b", ".gitignore": "out/\n.env\n"})
    sh(project, "git init -q && git add . && git commit -qm first")
    put(project, {"a.txt": "edited", "new.txt": "new", "out/made.txt": "made"})
    put(project, {".env": f"DATA={project}/out/made.txt\n"})
    before = state(project)
    files = {project / "new.txt": b"replaced", project / "gone/b.txt": None}
    async with open_copy(original(kind), files) as copy:
        box = Box(copy.workspace)
        assert (
            await box.ok("cat a.txt new.txt out/made.txt; test ! -e gone") == "editedreplacedmade"
        )
        assert await box.ok("git log --format=%s; git show HEAD:a.txt") == "first\ncommitted"
        assert await box.ok("git status --short") == " M a.txt\n D gone/b.txt\n?? new.txt\n"
        assert copy.changes() == {}
        await box.ok(f". ./.env; echo x > $DATA; echo $PWD > {project}/c.txt; rm a.txt")
        await box.ok("touch new.txt; git add -A; git commit -qm second; git gc -q")
        assert await box.ok("cat out/made.txt") == "x\n"
        assert copy.changes() == {
            project / "a.txt": None,
            project / "c.txt": b"%b\n" % bytes(project),
        }
    assert state(project) == before
    assert list((home / "copies").iterdir()) == [] and not (home / "projects").exists()


@pytest.mark.parametrize(("folder", "inside"), [("src/", True), ("", True), ("src/", 0), ("", 0)])
async def test_an_editable_install_resolves_to_the_copy(
    original, project, tmp_path, monkeypatch, folder, inside
):
    module = project / folder / "shop/__init__.py"
    metadata = '[project]\nname = "shop"\nversion = "1"\nscripts = { shop = "shop:main" }\n'
    put(project, {"pyproject.toml": metadata, module: "def main(): print('original')", "t/x": ""})
    put(project, {} if folder else {"setup.cfg": "[options]\npackages = shop\n"})
    environment = project / ".venv" if inside else tmp_path / "environment"
    install_editable(project, environment)
    assert bool(list(environment.rglob("*_finder.py"))) != bool(folder)
    monkeypatch.setenv("PATH", f"{environment}/bin:{os.environ['PATH']}")
    command = "cd t && shop && python -c 'import shop; shop.main()'"
    for kind in ("bubblewrap", "Landlock", "none"):
        async with open_copy(original(kind), {module: b"def main(): print(1)"}) as copy:
            assert await Box(copy.workspace).ok(command) == "1\n1\n"
            deeper = {copy.path_of(module): b"def main(): print(2)"}
            async with open_copy(copy.workspace, deeper) as second:
                assert await Box(second.workspace).ok(command) == "2\n2\n"
            copy.write({module: None})
            await Box(copy.workspace).fails(command, "No module named 'shop'")
            assert copy.changes() == {module: None}


@EVERY_SANDBOX
async def test_a_workspace_package_resolves_to_the_copy(original, project, kind):
    installed("npm")
    library = project / "packages/lib/index.js"
    put(project, {"package.json": json.dumps({"workspaces": ["packages/*"]})})
    put(project, {"packages/lib/package.json": '{"name": "@shop/lib", "version": "1.0.0"}'})
    put(project, {library: "module.exports = 'original'", ".gitignore": "node_modules/\n"})
    sh(project, "npm install --offline --no-audit --no-fund --no-update-notifier")
    # As pnpm lays out a dependency and a workspace's package.
    put(project, {"node_modules/.pnpm/dep@1/node_modules/dep/index.js": "module.exports = 'dep'"})
    (project / "packages/app/node_modules").mkdir(parents=True)
    links = {"dep": "../../../node_modules/.pnpm/dep@1/node_modules/dep", "lib": "../../lib"}
    for name, target in links.items():
        (project / "packages/app/node_modules" / name).symlink_to(target)
    before = state(project)
    async with open_copy(original(kind), {library: b"module.exports = 'copy'"}) as copy:
        box, code = Box(copy.workspace), "['@shop/lib', 'lib', 'dep'].map(require).join()"
        assert await box.ok(f'cd packages/app; node -p "{code}"') == "copy,copy,dep\n"
        await box.run("echo broken > packages/app/node_modules/dep/index.js")
        copy.write({project / "node_modules/.pnpm/dep@1/node_modules/dep/index.js": b"patched"})
        assert await box.ok("cat packages/app/node_modules/dep/index.js") == "patched"
    assert state(project) == before


@EVERY_SANDBOX
async def test_large_ignored_files_are_readable_and_a_live_database_is_copied(
    original, project, monkeypatch, kind
):
    monkeypatch.setattr(plan, "MAX_IGNORED_FILE_BYTES", 4)
    monkeypatch.setattr(plan, "IGNORED_FILES_ALLOWANCE", 6)
    put(project, {".gitignore": "data/\n", "data/big": "large", "data/tiny": "t"})
    put(project, {f"data/many/{n}": "m" for n in range(7)})
    with closing(sqlite3.connect(project / "data/live", isolation_level=None)) as live:
        live.executescript("pragma journal_mode=wal; create table t(n); insert into t values (7)")
        async with open_copy(original(kind, writable=("data/many", ".."))) as copy:
            box = Box(copy.workspace)
            assert await box.ok("cat data/big data/many/3 data/tiny") == "largemt"
            await box.run("echo > data/big; echo > data/many/3; echo > data/tiny")
            code = "import sqlite3; db = sqlite3.connect('data/live', isolation_level=None); "
            code += "print(db.execute('select n from t').fetchall()); db.execute('delete from t')"
            assert await box.ok(f'python -c "{code}"') == "[(7,)]\n"
        assert live.execute("select n from t").fetchall() == [(7,)]
    assert [(project / "data" / n).read_text() for n in ("big", "many/3", "tiny")] == [
        *("large", "m", "t")
    ]


async def test_added_folders_and_neighbours_keep_their_places(original, project, tmp_path):
    put(tmp_path, {"lib/a": "a", "shared/b": "b", "project/node_modules/own/c": "c"})
    added = ("../lib", "node_modules/own")
    async with open_copy(original(add_dirs=added, readable=("../shared",))) as copy:
        output = await Box(copy.workspace).ok(
            "cat ../lib/a ../shared/b; printf x | tee ../lib/a node_modules/own/c"
        )
        assert output == "abx"
        assert copy.changes() == {tmp_path / "lib/a": b"x", project / "node_modules/own/c": b"x"}
    assert (tmp_path / "lib/a").read_text() + (project / "node_modules/own/c").read_text() == "ac"


async def test_git_works_in_a_subfolder_of_a_linked_worktree_with_a_submodule(original, tmp_path):
    put(tmp_path, {"main/app/a": "a", "sub/s": "s"})
    sh(tmp_path / "sub", "git init -q && git add . && git commit -qm inner")
    sh(tmp_path / "main", "git init -q && git add . && git commit -qm outer")
    sh(tmp_path / "main", "git worktree add -q -b topic ../linked")
    sh(tmp_path / "linked/app", f"git -c protocol.file.allow=always submodule add {tmp_path}/sub")
    async with open_copy(original(root=tmp_path / "linked/app")) as copy:
        box = Box(copy.workspace)
        assert await box.ok("git branch --show-current; git -C sub log --format=%s") == (
            "topic\ninner\n"
        )
        assert await box.ok("echo > sub/s; git -C sub status --short") == " M s\n"
        assert copy.changes() == {tmp_path / "linked/app/sub/s": b"\n"}


async def test_what_is_closed_in_the_original_is_closed_in_the_copy(original, project, monkeypatch):
    monkeypatch.setattr(plan, "MAX_IGNORED_FILE_BYTES", 4)
    closed = ["relative", "absolute", "hidden", "data/linked"]
    put(project, {".gitignore": "data/\n", "open": "fine"} | dict.fromkeys(closed, "classified"))
    deny = ("Read(relative)", f"Read(/{project}/absolute)", "Read(data/linked)")
    async with open_copy(original(deny=deny, hidden=("hidden",))) as copy:
        names = [*closed, *(str(project / name) for name in closed)]
        quoted = " ".join(name.replace("project", "pro''ject") for name in names)
        _, output = await Box(copy.workspace).run(f"cat {quoted} open")
        assert "classified" not in output and output.endswith("fine")
        for name in names:
            with pytest.raises(ToolError, match=r"deny rule|hidden because|outside the project"):
                copy.workspace.guard.readable(name)
        with pytest.raises(ToolError, match="outside the project"):
            copy.workspace.guard.writable(str(project / "open"))


async def test_programs_load_dotenv_and_its_values_stay_masked(original, project):
    put(project, {".gitignore": ".env\n", ".env": "API_KEY=zq8Xv27LmPa0Rt5w\n"})
    async with open_copy(original()) as copy:
        output = await Box(copy.workspace).ok(". ./.env; echo ${#API_KEY} $API_KEY")
    assert output.startswith("16 [secret:")


async def test_planted_links_and_pipes_are_not_followed(original, project, tmp_path):
    put(project, {"a": "a", "folder/b": "b", "c": "c"})
    put(tmp_path, {"outside/b": "private"})
    os.mkfifo(project / ".gitignore")
    async with open_copy(original()) as copy:
        await Box(copy.workspace).ok(
            f"rm -r a folder c; ln -s {tmp_path}/outside/b a; ln -s {tmp_path}/outside folder;"
            "mkfifo c d"
        )
        assert copy.changes() == {project / "c": None, project / "folder/b": None}
        copy.write({project / "folder/b": None})
        written = {project / name: b"new" for name in ("a", "folder/b", "c")}
        copy.write(written)
        assert copy.changes() == written
        with pytest.raises(CopyError, match="is outside the project"):
            copy.write({project / "../outside/b": b"new"})
    assert (tmp_path / "outside/b").read_text() == "private"


async def test_a_file_that_is_no_longer_ignored_is_no_change(original, project):
    put(project, {".gitignore": "live.log\n", "live.log": "old"})
    async with open_copy(original()) as copy:
        copy.write({project / ".gitignore": b""})
        assert copy.changes() == {project / ".gitignore": b""}


async def test_a_denied_or_merely_touched_file_is_no_change(original, project):
    put(project, {"key": "a", "large": "x" * (2 << 20), "small": "x"})
    async with open_copy(original("none", deny=("Read(key)",))) as copy:
        await Box(copy.workspace).ok("touch large small; echo b > key")
        assert copy.changes() == {}


async def test_kthulu_home_may_lie_inside_the_project(original, project, monkeypatch):
    monkeypatch.setenv("KTHULU_HOME", str(project / "state"))
    put(project, {"a": "a", "state/token": "private"})
    sh(project, "git init -q")
    async with open_copy(original()) as copy:
        assert await Box(copy.workspace).ok("ls; printf b > $PWD/a") == "a\n"
        assert copy.changes() == {project / "a": b"b"}


async def test_a_repository_around_kthulu_home_is_not_the_copy_s(original, project, home):
    sh(home, "git init -q")
    async with open_copy(original("none")) as copy:
        await Box(copy.workspace).fails("git status", "not a git repository")


async def test_a_worktree_is_copied_with_its_linked_packages(original, project, tmp_path):
    put(project, {".gitignore": "node_modules/\n", "node_modules/dep/x": "x", "a": "a"})
    sh(project, "git init -q && git add . && git commit -qm first")
    tree = worktree.create("topic", project, project, lambda name: False)
    workspace = original().derive(WorktreeGuard(tree, project, tmp_path / "output"))
    async with open_copy(workspace, {tree.root / "a": b"b"}) as copy:
        output = await Box(copy.workspace).ok("cat node_modules/dep/x a; git status -s")
        assert output == "xb M a\n"
    tree.remove()


async def test_a_huge_project_is_refused_before_it_is_copied(original, project, home):
    with (project / "huge").open("wb") as file:
        file.truncate(plan.MAX_BYTES + 1)
    with pytest.raises(CopyError, match=r"^the project has over 4.0 GiB to copy$"):
        async with open_copy(original()):
            pass
    assert list((home / "copies").iterdir()) == []


async def test_a_cancelled_copy_stops_and_is_removed(original, project, home, monkeypatch):
    put(project, {str(n): "" for n in range(50)})
    started, copied = threading.Event(), []

    def slowly(source, target, rewrite):
        started.set()
        time.sleep(0.1)
        copied.append(shutil.copy(source, target))

    monkeypatch.setattr(builder, "copy_file", slowly)
    task = asyncio.create_task(open_copy(original()).__aenter__())
    await asyncio.to_thread(started.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(copied) < 50 and list((home / "copies").iterdir()) == []


KILLED = """
import asyncio, os, pathlib
from kthulu.workspace.copies import open_copy
from kthulu.workspace.workspace import Workspace

async def main():
    async with open_copy(Workspace(pathlib.Path.cwd(), pathlib.Path("../output"))) as copy:
        await copy.workspace.shell.start("while :; do mkdir -p $PWD/again; sleep 0.01; done")
        os.kill(os.getpid(), 9)

asyncio.run(main())
"""


def test_a_copy_is_removed_after_sigkill_and_after_a_power_cut(project, home):
    put(home, {"copies/stale/lock": ""})
    os.utime(home / "copies/stale", (0, 0))
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=project).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 30
    while list((home / "copies").iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("text", "moved"),
    [
        ("cd /app && cc -I/app/include", "cd /copy && cc -I/copy/include"),
        ("URL=sqlite:////app/db file:///app", "URL=sqlite:////copy/db file:///copy"),
        ("#!/app/.venv/bin/python", "#!/copy/.venv/bin/python"),
        ("http://app/ src/app ~/app $X/app /app2 /app/home/x", None),
    ],
)
def test_only_whole_absolute_paths_are_relocated(text, moved):
    relocation = Relocation({Path("/app"): Path("/copy"), Path("/app/home"): Path("/app/home")})
    assert relocation.text(text) == (moved or text)
