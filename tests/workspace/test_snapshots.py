import os
import shutil
import subprocess
import time
from contextlib import closing

import pytest

from kthulu import KthuluError
from kthulu.config.settings import CheckpointSettings
from kthulu.workspace.changes import scan
from kthulu.workspace.changes.location import location, remove_expired
from kthulu.workspace.changes.objects import Objects
from kthulu.workspace.changes.store import SnapshotStore
from kthulu.workspace.changes.text_diff import merge
from tests.support.machine import need
from tests.support.trees import put, state


@pytest.fixture
def store(project):
    with closing(
        SnapshotStore(project, CheckpointSettings(largest_file_mib=1, most_new_mib=2))
    ) as opened:
        yield opened


def restore(store, snapshot):
    return store.apply(store.plan(store.changes(snapshot, store.take(snapshot)), force=True))


def changed(store, before):
    return {store.show(c.path): c.is_saved for c in store.changes(before, store.take())}


def test_git_reads_the_store_and_cannot_spoil_it(store, project):
    need(shutil.which("git"), "git")
    put(project, {"a/b": "one\r\n", "a.b": "two", "a-": "three"})
    (project / "a.b").chmod(0o600)
    snapshot = store.take()
    store.keep("first", snapshot)

    def git(*arguments):
        return subprocess.check_output(["git", f"--git-dir={store.path}", *arguments])

    assert git("show", "checkpoints/first:a/b") == b"one\r\n"
    assert git("ls-tree", "-r", "--name-only", "checkpoints/first") == b"a-\na.b\na/b\n"
    git("gc", "-q")
    shutil.rmtree(project / "a")
    restore(store, snapshot)
    assert (project / "a/b").read_bytes() == b"one\r\n"


def test_the_diff_is_one_that_git_applies(store, project):
    need(shutil.which("git"), "git")
    put(project, {"a": "1\n2\n", "gone": "x\n", "no end": "x", "run": ""})
    before = store.take()
    put(project, {"a": "1\n3\n", "new/file": "y\n", "no end": "y"})
    (project / "gone").unlink()
    (project / "run").chmod(0o755)
    expected, diff = state(project), store.diff(store.changes(before, store.take()))
    restore(store, before)
    subprocess.run(["git", "apply"], cwd=project, input=diff, text=True, check=True)
    assert state(project) == expected


@pytest.mark.parametrize("settled", [False, True])
def test_an_edit_that_keeps_size_and_time_is_seen(store, project, settled):
    put(project, {"deep/er/a": "one"})
    path = project / "deep/er/a"
    status = path.stat()
    time.sleep(0.05 * settled)
    before = store.take()
    path.write_text("two")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert changed(store, before) == {"deep/er/a": True}


def test_a_new_process_reads_only_what_changed(project, monkeypatch):
    put(project, {"a/1": "1", "a/2": "2", "b/3": "3"})
    time.sleep(0.05)
    with closing(SnapshotStore(project, CheckpointSettings())) as store:
        before = store.take()
    put(project, {"a/2": "two", "b/4": "4"})
    read, saved = [], scan.save
    monkeypatch.setattr(scan, "save", lambda *given: read.append(given[1]) or saved(*given))
    with closing(SnapshotStore(project, CheckpointSettings())) as store:
        assert changed(store, before) == {"a/2": True, "b/4": True}
    assert sorted(map(os.path.basename, read)) == [b"2", b"4"]


def test_what_was_too_large_to_save_is_never_deleted(store, project, monkeypatch):
    monkeypatch.setattr(Objects, "put_link", lambda *_: None)  # as on another file system
    put(project, {"big": b"x" * (2 << 20)})
    before = store.take()
    (project / "big").rename(project / "moved")
    assert set(restore(store, before).left) == {str(project / "big"), str(project / "moved")}
    assert (project / "moved").stat().st_size == 2 << 20


def test_small_files_come_first_when_not_all_fits(store, project):
    empty = store.take()
    put(project, {f"data{n}": bytes([n]) * (900_000 + n) for n in range(3)} | {"z.py": "x"})
    assert changed(store, empty) == {"data0": True, "data1": True, "data2": True, "z.py": True}
    assert [path.name for path in project.iterdir() if path.stat().st_nlink > 1] == ["data2"]


def test_large_package_folders_are_linked_and_large_caches_left_out(store, project, monkeypatch):
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 3)
    tops = ("src", "out", "env", "node_modules", "target")
    many = {f"{top}/in/{n}": "old" for top in tops for n in range(4)}
    put(project, many | {"env/pyvenv.cfg": "", "target/CACHEDIR.TAG": "", "__pycache__/a": ""})
    put(project, {".gitignore": b"\xef\xbb\xbf/out\r\n!\r\n"})
    before = store.take()
    linked = [top for top in tops if (project / top / "in/0").stat().st_nlink > 1]
    assert linked == ["env", "node_modules"]
    put(project, dict.fromkeys([*many, "__pycache__/a"], "changed"))
    assert set(changed(store, before)) == {name for name in many if "target" not in name}


def test_pipes_and_endless_depth_do_not_stop_a_snapshot(store, project):
    before = store.take()
    os.mkfifo(project / ".gitignore")
    project.joinpath(*"d" * 120).mkdir(parents=True)
    assert len(changed(store, before)) == scan.MAX_DEPTH + 1


def test_a_link_in_a_folders_place_is_not_written_through(store, project, tmp_path):
    put(project, {"folder/a": "1"})
    before = store.take()
    (project / "folder/a").unlink()
    changes = store.changes(before, store.take())
    (project / "folder").rename(tmp_path / "elsewhere")
    (project / "folder").symlink_to(tmp_path / "elsewhere")
    assert "link" in store.apply(store.plan(changes)).left[str(project / "folder/a")]
    assert state(tmp_path / "elsewhere") == {}


def test_a_damaged_copy_is_never_restored(store, project):
    put(project, {"a": "one", "b": "two"})
    before = store.take()
    id = store.look(str(project / "a")).id
    copy = store.path / "objects" / id[:2] / id[2:]
    copy.unlink()
    copy.write_bytes(b"junk")
    put(project, {"a": "new", "b": "new"})
    assert restore(store, before).left == {str(project / "a"): "its saved copy is damaged"}
    assert [(project / name).read_text() for name in "ab"] == ["new", "two"]


def test_a_damaged_cache_or_lost_objects_cost_only_time(project):
    put(project, {"in/a": "one"})
    for spoil in (
        lambda: None,
        lambda: (location(project) / "seen").write_bytes(b"\xc1junk"),
        lambda: shutil.rmtree(location(project) / "objects"),
    ):
        spoil()
        time.sleep(0.03)
        with closing(SnapshotStore(project, CheckpointSettings())) as store:
            before = store.take()
            put(project, {"in/a": "two"})
            restore(store, before)
            time.sleep(0.03)
            store.take()
        assert (project / "in/a").read_text() == "one"


def test_a_newer_format_is_refused(store, project):
    config = store.path / "config"
    config.write_text(config.read_text().replace("\tformat = 2", "\tformat = 3"))
    with pytest.raises(KthuluError, match="newer Kthulu"):
        SnapshotStore(project, CheckpointSettings())


def test_an_abandoned_store_expires_and_an_open_one_does_not(store, tmp_path):
    for name in ("abandoned", "recent"):
        SnapshotStore(tmp_path / name, CheckpointSettings()).close()
    for path in (store.path, location(tmp_path / "abandoned")):
        (path / "expires").write_text("1")
    remove_expired()
    assert set(store.path.parent.glob("*.git")) == {store.path, location(tmp_path / "recent")}


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("1 2 3 ", "a 2 3 ", "1 2 c ", "a 2 c "),
        ("1 2 ", "a 2 ", "1 b ", "a b "),
        ("1 2 ", "1 2 3 ", "1 b ", "1 b 3 "),
        ("1 2 3 ", "a 2 c ", "a 2 3 ", "a 2 c "),
        ("1 2 ", "1 a ", "1 b ", None),
        ("1 2 ", "1 a 2 ", "1 b 2 ", None),
        ("1 2 3 4 ", "1 2 a 3 4 ", "1 4 ", None),
        ("1 2 ", "1 2 3 ", "1 b", None),
        ("1 \0 3 ", "a \0 3 ", "1 \0 c ", None),
    ],
)
def test_merging(base, ours, theirs, expected):
    def lines(text):
        return text and text.replace(" ", "\r\n").encode()

    assert merge(lines(base), lines(ours), lines(theirs)) == lines(expected)
