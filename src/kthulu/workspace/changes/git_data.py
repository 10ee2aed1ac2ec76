"""Brings back what was destroyed in version control folders, and takes nothing out of them.

Copying such a folder back file by file would drop later commits, and would be defeated by a mere
`git status` or `git gc`. So refs, reflogs and the index are compared by what they say.
"""

import os
import re
import stat
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from kthulu.workspace import git
from kthulu.workspace.changes import revert
from kthulu.workspace.changes.objects import Change, DamagedError, Entry, Objects, net_changes
from kthulu.workspace.changes.revert import CHANGED_SINCE, Reversal
from kthulu.workspace.changes.store import SnapshotStore

_FILE = stat.S_IFREG | 0o644
_WORKTREE_BRANCHES = "refs/heads/kthulu/"
_OBJECT = re.compile(r"((lfs|annex)/)?objects/(?!info/).*|sharedindex\.\w+")
_SETTING = re.compile(r"(hooks|info|reftable)/(?!refs$).*|config(\.worktree)?|description")
_IN_PROGRESS = re.compile(r"(MERGE|CHERRY_PICK|REVERT|BISECT)_\w+|(rebase-\w+|sequencer)(/.*)?")
_VALID = {
    "HEAD": re.compile(rb"(ref: refs/\S+|[0-9a-f]{40,64})\s*"),
    "packed-refs": re.compile(rb"((#.*|\^[0-9a-f]+|[0-9a-f]{40,64} refs/\S+)\n)+"),
    "index": re.compile(rb"DIRC.*", re.DOTALL),
}
_Index = dict[bytes, list[bytes]]
"""Each path has its rows of `git ls-files --stage`, of which a conflict has several."""


def plans(
    store: SnapshotStore, changes: Sequence[Change], *, force: bool = False
) -> Iterator[Reversal]:
    """Yields plans to apply one by one: git can read a repository only once it is whole."""
    by_folder: dict[str, list[Change]] = {}
    for change in changes:
        if os.path.basename(change.path) in (".hg", ".svn", ".jj"):
            if change.after is None:
                yield store.plan(list(store.objects.changes_inside(*change[:3])))
            continue
        for each in _git_folders(store.objects, change):
            by_folder.setdefault(each.path, []).append(each)
    for each_folder in by_folder.values():
        try:
            yield from _Repository(store, each_folder, force).plans()
        except (DamagedError, git.GitError) as error:
            yield Reversal(left={each_folder[0].path: str(error)})


def _git_folders(objects: Objects, change: Change) -> Iterator[Change]:
    """Yields a changed git folder, then its existing linked worktrees and submodules."""
    if change.before == change.after or not (change.before and change.before.is_folder):
        return
    old, new = (objects.tree(e.id if e and e.is_folder else "") for e in change[1:3])
    names = list(old)
    if b"HEAD" in old:
        yield change
        names = [name for name in names if name in (b"worktrees", b"modules")]
    for name in names:
        path = f"{change.path}/{os.fsdecode(name)}"
        yield from _git_folders(objects, Change(path, old[name], new.get(name)))


class SavedGitFolder:
    """Reads a git folder as a snapshot holds it."""

    def __init__(self, objects: Objects, entry: Entry | None) -> None:
        self._objects, self._entry = objects, entry

    def read(self, name: str) -> bytes:
        entry = self._entry
        for part in os.fsencode(name).split(b"/"):
            entry = self._objects.tree(entry.id).get(part) if entry and entry.is_folder else None
        return self._objects.get(entry.id) if entry and entry.is_file else b""

    def ref(self, name: str) -> str:
        return os.fsdecode(self.read(name)).strip() or self.packed.get(name, "")

    @cached_property
    def packed(self) -> dict[str, str]:
        return _packed(self.read("packed-refs"))


def _packed(data: bytes) -> dict[str, str]:
    return {name: id for id, name in re.findall(r"(?m)^(\w+) (refs/\S+)$", os.fsdecode(data))}


class _Repository:
    """Plans how to bring back what a turn destroyed in one git folder."""

    def __init__(self, store: SnapshotStore, changes: list[Change], force: bool) -> None:
        self._store, self._objects, self._force = store, store.objects, force
        self._path = changes[0].path
        self._git_dir = f"--git-dir={self._path}"
        self._sides = [[SavedGitFolder(store.objects, side) for side in c[1:3]] for c in changes]
        self._first = self._sides[0][0]
        self._files: dict[str, list[Change]] = {}
        inside = [c for each in changes for c in store.objects.changes_inside(*each[:3])]
        for change in net_changes(inside):
            name = os.path.relpath(change.path, self._path)
            if not name.startswith(("worktrees/", "modules/")) and not name.endswith(".lock"):
                self._files.setdefault(name, []).append(change)

    def plans(self) -> Iterator[Reversal]:
        checkout = os.fsdecode(self._first.read("gitdir")).strip()
        if checkout and not os.path.lexists(os.path.join(self._path, checkout)):
            return  # a linked worktree that has been removed
        yield self._plan(self._destroyed(), force=True)
        yield self._plan([c for c in self._matching(_SETTING) if self._is_own() or not c.after])
        head = self._head()
        yield self._refs()
        yield self._reflogs()
        # Unless a commit or switch stays, the checkout goes back to just how it was.
        went_back = self._head() != head
        exact = self._head() == self._old_head() and (went_back or self._is_own())
        yield self._index(exact)
        yield self._plan(self._matching(_IN_PROGRESS) if exact else [])

    def _matching(self, names: re.Pattern[str]) -> list[Change]:
        return [c for name, each in self._files.items() if names.fullmatch(name) for c in each]

    def _plan(self, changes: list[Change], *, force: bool = False) -> Reversal:
        return revert.plan(self._objects, changes, self._store.look, force or self._force)

    def _destroyed(self) -> list[Change]:
        """Returns the lost or damaged objects, and the lost files that git cannot work without."""
        found = []
        broken = self._is_broken("HEAD")
        for name, changes in self._files.items():
            if not (change := next((each for each in changes if each.before), None)):
                continue
            gone = not os.path.lexists(change.path)
            if name in _VALID:
                lost = self._is_broken(name)
            elif _OBJECT.fullmatch(name):
                lost = not change.is_folder and (gone or "multi-pack-index" not in name)
            else:
                lost = gone and (broken or name in ("objects", "refs", "commondir", "gitdir"))
                lost |= gone and name in ("shallow", "objects/info/alternates")
            found += [change] * lost
        return found

    def _is_broken(self, name: str) -> bool:
        return not _VALID[name].fullmatch(self._read(name))

    def _refs(self) -> Reversal:
        """Plans to restore the refs that were deleted, or moved off their commits."""
        moves: dict[str, list[tuple[str, str]]] = {}
        files = (name for name, changes in self._files.items() if not changes[0].is_folder)
        loose = {name for name in files if name.startswith("refs/")}
        for before, after in self._sides:
            for name in loose | {name for name, _ in before.packed.items() ^ after.packed.items()}:
                if (old := before.ref(name)) != (new := after.ref(name)):
                    moves.setdefault(name, []).append((old, new))
        reversal, packed = Reversal(), _packed(self._read("packed-refs"))
        for name, each in sorted(moves.items()):
            old, new = each[0][0], each[-1][1]
            now = os.fsdecode(self._read(name)).strip() or packed.get(name, "")
            if not old or old in (new, now) or not self._is_lost(name, old, now):
                continue
            if new and not self._is_lost(name, old, new):
                continue  # the turn did no harm, and what came later is the user's
            if new and not now and name.startswith(_WORKTREE_BRANCHES):
                continue  # it went with its worktree
            if self._force or (now == new and not self._moved_by_its_user(name)):
                reversal.changes.append(self._write(name, os.fsencode(f"{old}\n")))
            else:
                reversal.left[f"{self._path}/{name}"] = CHANGED_SINCE
        return reversal

    def _moved_by_its_user(self, name: str) -> bool:
        """Returns whether another checkout has this branch, and its reflog shows work on it."""
        theirs = not self._is_own() and self._first.ref("HEAD") == f"ref: {name}"
        return theirs and "logs/HEAD" in self._files and bool(self._files["logs/HEAD"][-1].after)

    def _is_lost(self, name: str, old: str, now: str) -> bool:
        if not re.fullmatch(r"[0-9a-f]{40,64}|ref: .*", now):
            # Kthulu deletes a worktree's branch once the checkout has all of its commits.
            return not (name.startswith(_WORKTREE_BRANCHES) and self._holds("HEAD", old))
        if name == "refs/stash" or name.startswith("refs/remotes/"):
            return False  # the reflog is the list of stashes, and a remote's branch is a copy
        return not (name.startswith("refs/heads/") and self._holds(now, old))

    def _holds(self, tip: str, commit: str) -> bool:
        try:
            self._git("merge-base", "--is-ancestor", "--end-of-options", commit, tip)
        except git.GitError:
            return False
        return True

    def _reflogs(self) -> Reversal:
        """Plans to put dropped reflog entries back among those that were added since."""
        reversal, packed = Reversal(), _packed(self._read("packed-refs"))
        for name, changes in self._files.items():
            ref = name.removeprefix("logs/")
            if ref == name or changes[0].is_folder or not (self._read(ref) or ref in packed):
                continue
            sides = [[_entries(self._content(side)) for side in c[1:3]] for c in changes]
            dropped = {key for before, after in sides for key in before.keys() - after.keys()}
            old, now = sides[0][0], _entries(self._read(name))
            if not dropped.intersection(old) - now.keys():
                continue
            rows = {row: None for row in old if row in dropped or row in now} | now
            ids = [row.split()[0] for row in rows]
            earlier = [b"0" * len(ids[0]), *ids]
            lines = (b"%s %s" % each for each in zip(earlier, rows, strict=False))
            reversal.changes.append(self._write(name, b"".join(lines)))
            if ref == "refs/stash":
                reversal.changes.append(self._write(ref, ids[-1] + b"\n"))
        reversal.changes = [each for each in reversal.changes if each.before != each.after]
        return reversal

    def _index(self, exact: bool) -> Reversal:
        """Plans to restore index entries: unless `exact`, only those staged and not committed."""
        reversal = Reversal()
        if "index" not in self._files:
            return reversal
        with tempfile.TemporaryDirectory() as scratch:
            # With an empty work tree, git has no file to run a repository's filter on.
            empty, copy = Path(scratch, "empty"), Path(scratch, "index")
            empty.mkdir()

            def run(*arguments: str, input: bytes = b"") -> bytes:
                options = (f"--work-tree={empty}", "-c", "core.splitIndex=false")
                return self._git(*options, *arguments, index=str(copy), input=input)

            def listed(data: bytes) -> _Index:
                copy.unlink(missing_ok=True)
                if _VALID["index"].match(data):
                    copy.write_bytes(data)
                return _index_rows(run("ls-files", "--stage", "-z"))

            steps = [[listed(self._content(e)) for e in c[1:3]] for c in self._files["index"]]
            if all(before == after for before, after in steps):
                return reversal
            committed: _Index = {}
            if not exact and (head := self._old_head()):
                run("read-tree", "--end-of-options", head)
                committed = _index_rows(run("ls-files", "--stage", "-z"))
            now = listed(self._read("index"))
            rows = self._index_edits(steps, now, None if exact else committed, reversal)
            if rows:
                run("update-index", "-z", "--index-info", input=b"\0".join(rows) + b"\0")
                reversal.changes.append(self._write("index", copy.read_bytes()))
        return reversal

    def _index_edits(
        self, steps: list[list[_Index]], now: _Index, committed: _Index | None, reversal: Reversal
    ) -> list[bytes]:
        """Returns the input for `git update-index --index-info`."""
        moves: dict[bytes, list[list[bytes] | None]] = {}
        for before, after in steps:
            for name in (n for n in before.keys() | after.keys() if before.get(n) != after.get(n)):
                moves.setdefault(name, [before.get(name), None])[1] = after.get(name)
        rows = []
        for name, (old, new) in moves.items():
            if old in (new, now.get(name)):
                continue
            if committed is not None and (not old or len(old) > 1 or old == committed.get(name)):
                continue
            theirs = committed is not None and not self._is_own()
            if (theirs or now.get(name) != new) and not self._force:
                reversal.left[f"{self._path}/index"] = CHANGED_SINCE
                continue
            id = (old or now[name])[0].split()[1]
            rows += [b"0 %s\t%s" % (b"0" * len(id), name), *(old or ())]
        return rows

    def _is_own(self) -> bool:
        """Returns False for another checkout of the repository, where someone else works."""
        own, *shared = self._store.git_folders or [""]
        return self._path == own or not (self._path in shared or self._first.read("commondir"))

    def _head(self) -> str:
        return git.answer(Path("/"), self._git_dir, "rev-parse", "-q", "--verify", "HEAD")

    def _old_head(self) -> str:
        head = self._first.ref("HEAD")
        name = head.removeprefix("ref: ")
        if name == head:
            return head
        if self._first.read("commondir"):  # its branches are elsewhere, and its reflog is here
            rows = self._first.read("logs/HEAD").splitlines()
            return rows[-1].split()[1].decode() if rows else self._head()
        return self._first.ref(name)

    def _git(self, *arguments: str, index: str = "", input: bytes = b"") -> bytes:
        return git.run(Path("/"), self._git_dir, *arguments, index=index, input=input)

    def _read(self, name: str) -> bytes:
        return self._content(self._store.look(f"{self._path}/{name}"))

    def _content(self, entry: Entry | None) -> bytes:
        return self._objects.get(entry.id) if entry and entry.is_file else b""

    def _write(self, name: str, data: bytes) -> Change:
        now = self._store.look(path := f"{self._path}/{name}")
        mode = now.mode if now and now.is_file else _FILE
        return Change(path, now, Entry(mode, self._objects.put(data)))


def _entries(reflog: bytes) -> dict[bytes, None]:
    """Returns a reflog's lines without their first field, which repeats the line before."""
    return dict.fromkeys(re.findall(rb"(?m)^\w{40,} (\w{40,} .*\n)", reflog))


def _index_rows(listed: bytes) -> _Index:
    found: _Index = {}
    for row in filter(None, listed.split(b"\0")):
        found.setdefault(row.partition(b"\t")[2], []).append(row)
    return found
