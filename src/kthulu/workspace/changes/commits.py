"""Finds the files in a new commit that hold more than the agent's changes."""

import hashlib
import os
from pathlib import Path

from kthulu.config.project import repo_root
from kthulu.workspace import git
from kthulu.workspace.changes.journal import Journal
from kthulu.workspace.changes.objects import Change
from kthulu.workspace.changes.store import SnapshotStore

_SUBMODULE = "160000"


def head(folder: Path) -> str:
    """Returns the id of the current commit, or "" if there is none."""
    return git.answer(folder, "rev-parse", "--quiet", "--verify", "HEAD")


def is_merging(folder: Path) -> bool:
    """Returns whether the next commit ends a merge or its like, and so holds others' work."""
    names = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
    return any(git.answer(folder, "rev-parse", "--quiet", "--verify", name) for name in names)


def others_files(store: SnapshotStore, old_head: str) -> list[str]:
    """Returns the files in which someone else's edits were committed since `old_head`.

    Those are named only beside the agent's own: a commit of nothing else mixes nothing up.
    """
    root = repo_root(store.project)
    if (new_head := head(root)) in ("", old_head):
        return []
    trees = (old_head, new_head) if old_head else ("--root", "--no-commit-id", new_head)
    rows = git.rows(root, "diff-tree", "-r", "-z", "--no-renames", *trees)
    blobs = {
        str(root / name): [id if id.strip("0") else "" for id in row.split()[2:4]]
        for row, name in zip(rows[::2], rows[1::2], strict=True)
        if _SUBMODULE not in row[1:].split()[:2]
        and not (row.endswith("D") and os.path.lexists(root / name))  # as by `git rm --cached`
    }
    own: dict[str, list[Change]] = {}
    for change in (c for turn in Journal(store).turns() for c in turn.changes if c.path in blobs):
        own.setdefault(change.path, []).append(change)
    mixed = [path for path in own if not _lead(own[path], *({id} for id in blobs[path]))]
    # A checkpoint holds a file's bytes, and git may hold them with other line ends.
    content = git.blobs(root, (id for path in mixed for id in blobs[path]))
    mixed = [p for p in mixed if not _lead(own[p], *(_ids(content.get(id)) for id in blobs[p]))]
    return sorted([*mixed, *blobs.keys() - own]) if own else []


def _lead(changes: list[Change], start: set[str], end: set[str]) -> bool:
    """Returns whether these changes alone lead from one version to another. "" is no file."""
    reached = set(start)
    for change in changes:
        before, after = (side.id if side else "" for side in (change.before, change.after))
        if before in reached:
            reached.add(after)
    return not reached.isdisjoint(end)


def _ids(data: bytes | None) -> set[str]:
    if data is None:
        return {""}
    blobs = (b"blob %d\0%s" % (len(each), each) for each in (data, data.replace(b"\n", b"\r\n")))
    return {hashlib.sha1(each, usedforsecurity=False).hexdigest() for each in blobs}
