"""Listing and removing folders that commands have worked in."""

import os
from collections.abc import Iterator
from contextlib import suppress


def entries(folder: str | os.PathLike[str]) -> Iterator[os.DirEntry[str]]:
    """Yield a folder's entries, or none if it is gone or cannot be read."""
    with suppress(OSError), os.scandir(folder) as found:
        yield from found


def remove_tree(folder: str | os.PathLike[str]) -> None:
    """Remove a folder even if parts of it are read-only, as Go's module cache is."""
    import shutil

    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
