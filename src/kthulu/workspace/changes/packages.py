"""Tells the files that a package manager wrote from those that someone changed afterwards.

An installer writes a package's files within moments of each other, whichever installer it is and
whether or not it keeps a record. A patched file's time stands apart, or it contradicts the record.
"""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping

from kthulu.workspace.changes.install_records import MAX_GAP_NS, changed_since_install

MIN_INSTALLED, MIN_UPGRADED = 3, 200
"""Fewer files at once in a new package, or in one seen before, may be someone's own work."""
MAX_PATCHED = 2_000
"""If more files stand out, a tool touched them, as `cp -r` does. Copies would slow every scan."""
_LARGE_TOOL_BYTES = 1 << 20
_PACKAGE = re.compile(rb".*/(?:node_modules/(?:@[^/]+/)?|site-packages/)[^/]+", re.DOTALL)


def as_installed(files: Mapping[bytes, os.stat_result], known: Container[bytes]) -> set[bytes]:
    """Returns those of these new files that a reinstall would bring back.

    `known` holds the folders that were seen before.
    """
    installed, backdated = set[bytes](), set[bytes]()
    packages: dict[bytes, list[bytes]] = {}
    for path, status in files.items():
        package = _PACKAGE.match(path)
        if not package and status.st_size > _LARGE_TOOL_BYTES:  # an environment's own binaries
            installed.add(path)
        else:
            packages.setdefault(package[0] if package else os.path.dirname(path), []).append(path)
    for name, paths in packages.items():
        for at, burst in enumerate(_bursts((files[path].st_mtime_ns, path) for path in paths)):
            is_install = at == 0 and name not in known
            if len(burst) >= (MIN_INSTALLED if is_install else MIN_UPGRADED):
                installed.update(burst)
                backdated.update(_backdated(burst, files))
    for patched in (backdated, changed_since_install({path: files[path] for path in installed})):
        if len(patched) <= MAX_PATCHED:
            installed -= patched
    return installed


def _backdated(burst: list[bytes], files: Mapping[bytes, os.stat_result]) -> Iterator[bytes]:
    """Yields the files that were written after most of these, and then given their old time.

    No program can set a ctime back. A new hard link moves it too, as from an installer's cache.
    """
    bursts = _bursts((files[path].st_ctime_ns, path) for path in burst)
    for later in bursts[bursts.index(max(bursts, key=len)) + 1 :]:
        yield from (path for path in later if files[path].st_nlink == 1)


def _bursts(timed: Iterable[tuple[int, bytes]]) -> list[list[bytes]]:
    """Groups the files that were written one right after another, the earliest first."""
    bursts: list[list[bytes]] = []
    last = 0
    for written, path in sorted(timed):
        if not bursts or written - last > MAX_GAP_NS:
            bursts.append([])
        bursts[-1].append(path)
        last = written
    return bursts
