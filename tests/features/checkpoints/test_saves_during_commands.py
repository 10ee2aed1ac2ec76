"""A command destroys what was saved while it ran, or what only a link or an old copy held."""

import asyncio
import hashlib
import os
import re
import sys
from pathlib import Path

import pytest

from kthulu import KthuluError
from kthulu.config.home import home
from kthulu.workspace.changes import recorder, save_watcher, scan
from kthulu.workspace.changes.file_events import FileEvents
from kthulu.workspace.changes.location import location
from kthulu.workspace.changes.packages import as_installed
from tests.features.checkpoints.test_git_data import repository, sh
from tests.support.machine import eventually, need
from tests.support.server import call
from tests.support.trees import put

MIB = 1 << 20
WAIT = "touch ready; until [ ! -e ready ]; do sleep 0.01; done"
SECOND = 1_000_000_000


def copies(report):
    """Follows the report to the copies, which it names itself or leaves to the list of turns."""
    folders = re.findall(r"replaced are in (.*)\.$", report, re.MULTILINE)
    if "kthulu undo --list" in report:
        folders = home().glob("checkpoints/*/replaced")
    return [p.read_bytes() for folder in folders for p in Path(folder).rglob("*") if p.is_file()]


def is_seen(project, content=None):
    id = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest() if content else "path"
    return any(id in log.read_text() for log in location(project).glob("versions/*"))


async def save_then(session, server, project, command, name, content=b"mine"):
    server.will(call("Bash", command=f"{WAIT}; {command}"), "Done.")
    running = asyncio.create_task(session.submit("Go"))
    await asyncio.to_thread(eventually, (project / "ready").exists)
    put(project.parent, {"swap": content})
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project.parent / "swap").replace(project / name)
    await asyncio.to_thread(eventually, lambda: is_seen(project, content))
    (project / "ready").unlink()
    await running


@pytest.fixture(params=["events", "listing"])
def either_way(request, monkeypatch):
    if request.param == "events":
        need(sys.platform == "linux", "inotify")
        monkeypatch.setattr(save_watcher, "POLL_SECONDS", 3600)
    else:
        monkeypatch.setattr(
            FileEvents, "watch", lambda self, _: setattr(self, "is_complete", False)
        )


@pytest.mark.parametrize("command", ["echo formatted > src/a", "rm -r src", "echo old > src/a"])
async def test_a_save_that_the_command_replaces_is_kept(
    opened, server, project, either_way, command
):
    put(project, {"src/a": "old\n"})
    async with opened() as session:
        await save_then(session, server, project, command, "src/a")
        report = await session.command("/undo")
    assert (project / "src/a").read_text() == "old\n"
    assert report.startswith("Undid") and "src/a" in report.splitlines()[-1]
    assert copies(report) == [b"mine"]


async def test_a_file_that_came_and_went_is_named_but_no_step_to_undo(
    opened, server, project, either_way
):
    async with opened() as session:
        await save_then(session, server, project, "rm -r new", "new/er/a")
        with pytest.raises(KthuluError, match="nothing to undo") as raised:
            await session.command("/undo")
    assert copies(str(raised.value)) == [b"mine"]


@pytest.mark.parametrize("command", ["true", "echo more >> a"])
async def test_a_save_whose_bytes_are_still_there_needs_no_copy(opened, server, project, command):
    put(project, {"a": "old"})
    async with opened() as session:
        await save_then(session, server, project, command, "a")
        assert not copies(await session.command("/undo"))
    assert not (location(project) / "replaced").exists()


@pytest.mark.parametrize(
    ("name", "content", "command", "is_named"),
    [
        ("b", b"2\n", "echo agent > b", False),  # as HEAD has it, and so as a stash leaves it
        ("b", b"mine", "echo agent > b", True),
        ("scratch", b"mine", "rm scratch", False),
    ],
)
async def test_a_turn_without_a_net_change_is_passed_over(
    opened, turn, server, project, kthulu, name, content, command, is_named
):
    repository(project)
    async with opened() as session:
        await turn(session, "echo agent > b")
        await save_then(session, server, project, command, name, content)
        report = await session.command("/undo")
        with pytest.raises(KthuluError, match="nothing to undo"):
            await session.command("/undo")
    assert (project / "b").read_text() == "2\n"
    assert "scratch" not in report and bool(copies(report)) == is_named
    assert copies(kthulu("undo", "--list").stdout) == [content]


@pytest.mark.parametrize(
    ("command", "moved"),
    [("git stash; git stash pop", False), ("git commit -m New", True), ("git switch -c n", True)],
)
async def test_only_commits_and_switches_are_said_to_stay(opened, turn, project, command, moved):
    repository(project)
    async with opened() as session:
        await turn(session, "echo c > c", command)
        assert ("New commits" in await session.command("/undo")) == moved
    assert "c" not in sh(project, "ls")


async def test_a_file_rewritten_twice_gets_one_line_without_a_path(opened, server, project):
    put(project, {"a.py": "old"})
    async with opened() as session:
        await save_then(session, server, project, "echo formatted > a.py", "a.py")
        _, _, note = (await session.command("/undo")).splitlines()
    assert note.count("a.py") == 1 and "/" not in note and len(note) <= 100


async def test_many_files_that_one_command_rewrote_are_listed_once(opened, turn, project):
    put(project, {f"file{n}": "old" for n in range(9)})
    async with opened() as session:
        await turn(session, 'for f in file*; do eval "echo new > $f"; done')
        report = await session.command("/undo")
    assert report.count("file") == 9 and "possibly by you: all of the above." in report


async def test_a_kept_version_outlasts_pruning_and_a_rename(opened, server, project, kthulu):
    put(project, {"a": "old"})
    async with opened() as session:
        await save_then(session, server, project, "rm a", "a", content := os.urandom(2 * MIB))
        (location(project) / "pruned").touch()
        os.utime(location(project) / "pruned", (0, 0))
    assert (location(project) / "pruned").stat().st_mtime
    report = kthulu("undo", cwd=project.rename(project.with_name("moved"))).stdout
    assert "Versions of a " in report and copies(report) == [content]


async def test_a_save_that_a_job_replaces_is_kept(opened, turn, project):
    put(project, {"a": "old"})
    async with opened() as session:
        await turn(session, call("Bash", command=f"{WAIT}; echo job > a", background=True))
        await asyncio.to_thread(eventually, (project / "ready").exists)
        await session.command("/diff")  # the turn's end is recorded by now
        put(project, {"a": "mine"})
        await asyncio.to_thread(eventually, lambda: is_seen(project, b"mine"))
        (project / "ready").unlink()
        await asyncio.to_thread(eventually, lambda: (project / "a").read_text() == "job\n")
        assert copies(await session.command("/undo")) == [b"mine"]


async def test_a_file_that_cannot_be_copied_yet_outlasts_its_deletion(
    opened, server, project, monkeypatch
):
    monkeypatch.setattr(save_watcher, "BYTES_A_SECOND", 1)
    held, check = [], save_watcher.SaveWatcher._check_held
    monkeypatch.setattr(
        save_watcher.SaveWatcher, "_check_held", lambda it: held.extend(it._held) or check(it)
    )
    put(project, {"log": "1\n"})
    server.will(call("Bash", command=f"{WAIT}; rm log"), "Done.")
    async with opened() as session:
        running = asyncio.create_task(session.submit("Go"))
        await asyncio.to_thread(eventually, (project / "ready").exists)
        with (project / "log").open("ab", 0) as log:
            for line, is_noticed in (
                (b"2\n", lambda: is_seen(project)),
                (b"3\n", held.copy),
            ):
                log.write(line)
                await asyncio.to_thread(eventually, is_noticed)
            log.write(b"4\n")
        (project / "ready").unlink()
        await running
        assert copies(await session.command("/undo")) == [b"1\n2\n3\n4\n"]


@pytest.mark.parametrize("command", ["find . -name '*.log' -delete", "f=dev; : > $f.log"])
async def test_a_large_live_file_comes_back_as_the_command_found_it(
    opened, turn, project, monkeypatch, command
):
    monkeypatch.setattr(scan, "LARGE_FILE_BYTES", 1)
    monkeypatch.setattr(recorder, "FULL_SCAN_SECONDS", 3600)
    put(project, {"dev.log": "start\n"})

    def logging(command):
        def step(_):
            with (project / "dev.log").open("a") as file:
                file.write("GET /\n")
            return call("Bash", command=command)

        return step

    async with opened() as session:
        await turn(session, *map(logging, ["touch a", "touch b", "touch c", command]))
        await session.command("/undo")
    assert (project / "dev.log").read_text() == "start\n" + "GET /\n" * 4


def install(project, package):
    put(project, {f"{package}/{name}": name for name in ("a.js", "b.js", "c.js", "lib/d.js")})
    for path in (project / package).rglob("*.js"):
        os.utime(path, (0, 1_000_000))


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("package", ["node_modules/@s/p", ".venv/lib/site-packages/p"])
async def test_a_patched_package_file_survives_a_rewrite(
    opened, turn, project, monkeypatch, package, is_known
):
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 0)
    install(project, package)
    async with opened() as session:
        if is_known:
            await turn(session, "touch a")
        put(project, {f"{package}/lib/d.js": "patched by hand"})
        await turn(session, "find . -name 'd.j?' -exec truncate -s1 {} +")
        assert (project / package / "a.js").stat().st_nlink == 2
        await session.command("/undo")
    assert (project / package / "lib/d.js").read_text() == "patched by hand"


async def test_a_package_patched_during_a_command_is_kept(opened, server, project, monkeypatch):
    need(sys.platform == "linux", "inotify")
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 0)
    install(project, "node_modules/p")
    async with opened() as session:
        await save_then(session, server, project, "rm -r node_m*", "node_modules/p/a.js")
        assert b"mine" in copies(await session.command("/undo"))


@pytest.mark.parametrize(
    ("seconds", "is_known", "installed"),
    [
        ([0, 1, 2, 3, 60], False, 4),
        ([0, 0, 0, 60, 60, 60, 60], False, 3),
        ([0, 60, 60, 60], False, 0),
        ([60, 60, 60], True, 0),
        ([60] * 200 + [90], True, 200),
    ],
)
def test_only_files_written_together_count_as_installed(seconds, is_known, installed):
    def status(when):
        return os.stat_result((0,) * 10, {"st_mtime_ns": when * SECOND, "st_ctime_ns": 0})

    files = {b"/node_modules/p/%d" % n: status(when) for n, when in enumerate(seconds)}
    found = as_installed(files, [b"/node_modules/p"] * is_known)
    assert set(found) == set(list(files)[:installed])
