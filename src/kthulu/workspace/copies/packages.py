"""Links a project's installed packages into a copy, so that the project's tests run there.

One link to the whole folder would not do. An editable install or a workspace's package leads back
into the original, so the tests would pass or fail on the wrong code. So each package gets a link of
its own, and whatever names the original is copied and made to name the copy.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from kthulu.workspace.copies.files import MAX_REWRITTEN_BYTES, copy_file
from kthulu.workspace.copies.relocation import Relocation

_CONTAINERS = re.compile(r"\.?bin|lib(64)?|lib(64)?/[^/]+(/site-packages)?|@[^/]+")
"""The folders of an installation that hold its packages or their scripts."""
_LEFT_OUT = {".gitignore", ".cache", ".tmp", ".vite", ".vite-temp", "__pycache__"}


def link_packages(
    source: Path, target: Path, relocation: Relocation, withheld: Callable[[str], bool]
) -> None:
    """Recreate a virtual environment or `node_modules`.

    A withheld file is linked and never copied, which leaves it as unreadable as the original.
    """

    def fill(prefix: str) -> None:
        (target / prefix).mkdir(parents=True, exist_ok=True)
        for entry in list(os.scandir(source / prefix)):
            name, copy = prefix + entry.name, f"{target}/{prefix}{entry.name}"
            if entry.name in _LEFT_OUT or os.path.lexists(copy):
                continue
            if entry.is_symlink():
                os.symlink(relocation.text(os.readlink(entry)), copy)
            elif entry.is_dir() and (
                _CONTAINERS.fullmatch(name) or os.path.exists(f"{entry.path}/direct_url.json")
            ):
                fill(f"{name}/")
            elif entry.is_file() and _is_small(entry) and not withheld(entry.path):
                copy_file(entry.path, copy, relocation.data)
            else:
                os.symlink(entry.path, copy)

    fill("")
    if not os.path.lexists(target / ".gitignore"):  # else the project tracks one
        (target / ".gitignore").write_text("*\n")


def _is_small(file: os.DirEntry[str]) -> bool:
    return file.stat().st_size <= MAX_REWRITTEN_BYTES
