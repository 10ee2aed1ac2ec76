"""Whatever a command makes of whatever tree, undo restores it, and redo takes that back."""

import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.config.settings import CheckpointSettings
from kthulu.workspace.changes.recorder import ChangeRecorder
from kthulu.workspace.changes.store import SnapshotStore
from kthulu.workspace.changes.undo import Undo
from tests.support.trees import state

NAMES = ["a", "b", "a.b", "a-", "-r f", "new\nline", '"é*', ".gitignore", ".gitattributes"]
if sys.platform == "linux":
    NAMES += ["A", os.fsdecode(b"\xff\xfe")]
CONTENTS = [b"", b"a\r\nb\n", b"*\n", b"a/\n!\n[\\", b"* text=auto eol=crlf ident\n", b"$Id: x $"]

files = st.tuples(
    st.just("file"),
    st.sampled_from([0o644, 0o755, 0o600, 0o444, 0o664]),
    st.sampled_from(CONTENTS) | st.binary(max_size=20),
)
links = st.tuples(st.just("link"), st.just(0), st.sampled_from(["a", "b", "..", "../outside", "x"]))


def entries(inner):
    return st.dictionaries(st.sampled_from(NAMES), inner, max_size=4)


def folders(inner):
    return st.tuples(st.just("folder"), st.sampled_from([0o755, 0o700, 0o555]), entries(inner))


trees = entries(st.recursive(files | links, folders, max_leaves=6))


def become(folder, tree):
    """Changes only what differs, and files in place, so that a stale cache would show."""
    for path in folder.iterdir():
        kind = "link" if path.is_symlink() else "folder" if path.is_dir() else "file"
        if kind != "link":
            path.chmod(0o700)
        if kind == "link" or tree.get(path.name, [""])[0] != kind:
            if kind == "folder":
                become(path, {})
            (path.rmdir if kind == "folder" else path.unlink)()
    for name, (kind, mode, content) in tree.items():
        path = folder / name
        if kind == "link":
            path.symlink_to(content)
            continue
        if kind == "file":
            path.write_bytes(content)
        else:
            path.mkdir(exist_ok=True)
            become(path, content)
        path.chmod(mode)


@settings(max_examples=60)
@given(trees, st.lists(st.lists(trees, min_size=1, max_size=2), min_size=1, max_size=3))
def test_undo_restores_any_tree(tmp_path, first, turns):
    scratch = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
    project = scratch / "project"
    project.mkdir()
    (scratch / "outside").mkdir()
    become(project, first)
    states = [state(scratch)]
    with (
        closing(SnapshotStore(project, CheckpointSettings())) as store,
        closing(ChangeRecorder(store, [project])) as recorder,
    ):
        for seq, commands in enumerate(turns):
            turn = recorder.start("session", seq, "prompt")
            for tree in commands:
                recorder.before(turn, [], is_edit=False)
                become(project, tree)
                recorder.after()
            if state(scratch) != states[-1]:
                states.append(state(scratch))

    with closing(SnapshotStore(project, CheckpointSettings())) as store:
        undo = Undo(store)
        assert len(undo.turns()) == len(states) - 1
        for expected in states[-2::-1]:
            assert "  left" not in undo.undo()
            assert state(scratch) == expected
        for expected in states[1:]:
            undo.redo()
            assert state(scratch) == expected
    become(project, {})
    shutil.rmtree(store.path)


@settings(max_examples=30)
@given(trees, trees)
def test_restore_makes_any_tree_of_any_other(tmp_path, first, second):
    project = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
    with closing(SnapshotStore(project, CheckpointSettings())) as store:
        become(project, first)
        expected, snapshot = state(project), store.take()
        become(project, second)
        changes = store.changes(snapshot, store.take())
        assert not store.apply(store.plan(changes, force=True)).left
        assert state(project) == expected
        assert store.take() == snapshot
    become(project, {})
