"""Compares protected and denied files with what git has stored for them."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from kthulu.workspace import git

MAX_FILE_BYTES = 16 << 20


def unchanged(root: Path, paths: Collection[Path]) -> set[Path]:
    """Return the paths on which the last commit, the index and the disk agree."""
    staged = _blob_ids(root, paths, "ls-files", "--stage")
    committed = _blob_ids(root, staged, "ls-tree", "HEAD")
    return {
        path for path, id in staged.items() if committed.get(path) == id and _has_blob_id(path, id)
    }


def unstaged(root: Path, paths: Collection[Path]) -> list[Path]:
    """Return the tracked files under `paths` that `git commit -a` would change or delete."""
    staged = _blob_ids(root, paths, "ls-files", "--stage")
    return [path for path, id in staged.items() if not _has_blob_id(path, id)]


def _blob_ids(root: Path, paths: Collection[Path], *listing: str) -> dict[Path, str]:
    rows = (row.partition("\t") for row in _git(root, paths, listing[0], "-z", *listing[1:]))
    return {root / name: max(about.split(), key=len) for about, _, name in rows}


def _has_blob_id(path: Path, id: str) -> bool:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            data, kind = path.read_bytes(), "sha1" if len(id) == 40 else "sha256"
            blobs = (b"blob %d\0%b" % (len(d), d) for d in (data, data.replace(b"\r\n", b"\n")))
            return any(hashlib.new(kind, blob).hexdigest() == id for blob in blobs)
    return False


def _git(root: Path, paths: Collection[Path], *arguments: str) -> list[str]:
    names = [str(path.relative_to(root)) for path in paths if path.is_relative_to(root)]
    return git.rows_if_any(root, "--literal-pathspecs", *arguments, "--", *names) if names else []
