"""Checkpoints that were stored earlier: under another name, or by the first release."""

import hashlib
import json
import os
import shutil
import tempfile
import time
import zlib
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from kthulu.config.settings import CheckpointSettings
from kthulu.workspace.changes.journal import Journal, Started, Undone, erase_prompts
from kthulu.workspace.changes.location import location
from kthulu.workspace.changes.store import SnapshotStore
from tests.support.server import call
from tests.support.trees import put


def delete_draft(kthulu, server, project):
    put(project, {"draft": "mine"})
    server.will(call("Bash", command="rm draft"), "Done.")
    kthulu("-p", "Go", "--yes", "--base-url", server.url)


def test_checkpoints_follow_a_rename(kthulu, server, project):
    delete_draft(kthulu, server, project)
    renamed = project.rename(project.with_name('né"w'))
    assert kthulu("undo", cwd=renamed).returncode == 0
    assert (renamed / "draft").read_text() == "mine" and not project.exists()


def test_neither_a_copy_nor_a_new_folder_takes_them(kthulu, server, project):
    delete_draft(kthulu, server, project)
    copy = shutil.copytree(project, project.with_name("copy"))
    project.rmdir()
    project.with_name("new").mkdir()  # many file systems give it the same inode
    for folder in (copy, project.with_name("new")):
        assert kthulu("undo", cwd=folder).returncode == 1


@pytest.mark.parametrize("is_moved", [True, False])
async def test_checkpoints_follow_a_move_to_another_file_system(
    opened, turn, kthulu, project, configure, is_moved
):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == project.stat().st_dev:
        pytest.skip("there is no second file system")
    configure("checkpoints.largest_file_mib = 1")
    put(project, {"draft": "mine", "linked": (large := os.urandom(2 << 20)), "src/a": "stays"})
    async with opened() as session:
        await turn(session, "rm draft linked")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        there = Path((shutil.move if is_moved else shutil.copytree)(project, f"{folder}/there"))
        assert kthulu("undo", cwd=there).returncode == (0 if is_moved else 1)
        if is_moved:
            assert ((there / "draft").read_text(), (there / "linked").read_bytes()) == (
                "mine",
                large,
            )


def stored_blob(store, data):
    whole = b"blob %d\0%s" % (len(data), data)
    id = hashlib.sha1(whole).hexdigest()
    put(store, {f"objects/{id[:2]}/{id[2:]}": zlib.compress(whole)})
    return [0o100644, id]


def test_a_store_of_format_1_is_undone_and_redone(kthulu, project):
    """Format 1 kept a large file whole, and left `.git` unsaved."""
    store, old, new = location(project), b"old\n" * 600_000, b"new\n" * 600_000

    blob = partial(stored_blob, store)
    changes = [
        [f"{project}/large", blob(old), blob(new), False],
        [f"{project}/gone", blob(b"mine"), None, False],
        [f"{project}/made/.git", None, [0o160000, "0" * 40], False],
    ]
    records = [
        {
            "type": "started",
            "session": "s",
            "seq": 1,
            "prompt": "Go",
            "time": 1.0,
            "checkpoint": {},
        },
        {"type": "step", "pulse": "p", "time": 1.0, "folders": {}, "paths": {}, "is_edit": False},
        {"type": "changed", "changes": changes, "time": 2.0},
    ]
    journal = "".join(f"\n{json.dumps(record)}" for record in records)
    put(store, {"config": "[kthulu]\n\tformat = 1\n", "turns/0a0a0a0a.jsonl": journal})
    put(project, {"large": new})
    os.chmod(project / "large", 0o644)
    assert kthulu("undo").stdout == 'Undid "Go"\n  restored gone\n  restored large\n'
    assert ((project / "large").read_bytes(), (project / "gone").read_text()) == (old, "mine")
    kthulu("undo", "--redo")
    assert os.listdir(project) == ["large"] and (project / "large").read_bytes() == new


async def test_what_the_first_release_had_set_aside_when_killed_comes_back(
    opened, turn, server, project
):
    async with opened() as session:
        await turn(session, "echo work > a")
    (journal,) = location(project).glob("turns/*")
    changes = [[f"{project}/a", stored_blob(location(project), b"work\n"), None, False]]
    records = [
        {"type": "undoing", "changes": changes, "time": time.time()},
        {"type": "undone", "time": time.time(), "left": [], "aside": True},
    ]
    with journal.open("a") as file:
        file.writelines(f"\n{json.dumps(record)}" for record in records)
    (project / "a").unlink()
    async with opened(continue_latest=True) as session:
        await turn(session)
    assert (project / "a").read_text() == "work\n"
    assert "undid" not in str(server.requests[-1]["messages"])


@pytest.mark.parametrize("prompt", ["Go", "", "prompt", 'say "né" \\ and "prompt":"twice"'])
def test_an_erased_prompt_leaves_the_rest_of_the_journal(project, prompt):
    with closing(SnapshotStore(project, CheckpointSettings())) as store:
        journal = Journal(store)
        gone, kept = (journal.start(Started(id, 1, prompt, 1.0, {})) for id in ("gone", "kept"))
        gone.add(Undone(2.0, ["left"]))
        written = gone.path.stat().st_mtime_ns
        erase_prompts({"gone"})
        erased = journal.get(gone.id)
        assert erased.started.prompt == ("(deleted)" if "twice" in prompt else "")
        assert erased.undone == gone.undone and journal.get(kept.id).started.prompt == prompt
        assert not gone.is_stale() and gone.path.stat().st_mtime_ns == written
