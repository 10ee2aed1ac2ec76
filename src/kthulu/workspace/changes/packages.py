"""Tells the files that a package manager wrote from those that someone changed afterwards.

An installer writes a package's files within moments of each other, whichever installer it is and
whether or not it keeps a record. A patched file's time stands apart.
"""

import os
import re
from collections.abc import Container, Iterator, Mapping

_MAX_GAP_NS = 2_000_000_000
MIN_INSTALLED, MIN_UPGRADED = 3, 200
"""Fewer files at once in a new package, or in one seen before, may be someone's own work."""
_LARGE_TOOL_BYTES = 1 << 20
_PACKAGE = re.compile(rb".*/(?:node_modules/(?:@[^/]+/)?|site-packages/)[^/]+", re.DOTALL)


def as_installed(files: Mapping[bytes, os.stat_result], known: Container[bytes]) -> Iterator[bytes]:
    """Yields those of these new files that a reinstall would bring back.

    `known` holds the folders that were seen before.
    """
    packages: dict[bytes, list[tuple[int, bytes]]] = {}
    for path, status in files.items():
        package = _PACKAGE.match(path)
        if not package and status.st_size > _LARGE_TOOL_BYTES:  # an environment's own binaries
            yield path
        else:
            name = package[0] if package else os.path.dirname(path)
            packages.setdefault(name, []).append((status.st_mtime_ns, path))
    for name, timed in packages.items():
        bursts: list[list[bytes]] = []
        last = 0
        for written, path in sorted(timed):
            if not bursts or written - last > _MAX_GAP_NS:
                bursts.append([])
            bursts[-1].append(path)
            last = written
        for at, burst in enumerate(bursts):
            is_install = at == 0 and name not in known
            if len(burst) >= (MIN_INSTALLED if is_install else MIN_UPGRADED):
                yield from burst
