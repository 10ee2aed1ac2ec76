"""Points editable installs at a copy of the project, in any Python environment on the machine.

Each copy gets this file on its PYTHONPATH, so the project's own Python runs it at start-up. It has
to work on old versions too. The file `folders` beside it names the copy and then the originals.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

HERE = os.path.dirname(__file__)


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def run_shadowed_sitecustomize() -> None:
    """Run the one that this file hides, on which Homebrew's Python depends."""
    later = sys.path[sys.path.index(HERE) + 1 :]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.origin:
        exec(read(spec.origin), {"__name__": "sitecustomize", "__file__": spec.origin})


def point_at_copy() -> None:
    mirror, *originals = read(os.path.join(HERE, "folders")).split("\0")

    def moved(path: str) -> str:
        if not path.startswith("/") or path.startswith(os.path.dirname(mirror)):
            return path
        real = os.path.realpath(path)
        inside = any((real + "/").startswith(each + "/") for each in originals)
        return mirror + real if inside else path

    sites = [each for each in sys.path if each.endswith("-packages") and os.path.isdir(each)]
    sys.path[:] = [each if each in sites else moved(each) for each in sys.path]
    # Python has skipped the lines that name the original, if the sandbox hides it.
    for site in sites:
        for name in sorted(each for each in os.listdir(site) if each.endswith(".pth")):
            lines = [line.strip() for line in read(os.path.join(site, name)).splitlines()]
            sys.path += [new for new in map(moved, lines) if new not in (*lines, *sys.path)]
    # A module that a .pth file imported may be an import hook, with the paths in its source.
    for module in list(sys.modules.values()):
        file = getattr(module, "__file__", None) or ""
        if file.endswith(".py") and os.path.dirname(file) in sites:
            source = before = vars(module).get("__moved_source__") or read(file)
            for quote in "'\"":
                source = quote.join(map(moved, source.split(quote)))
            if source != before:
                vars(module)["__moved_source__"] = source  # for a copy of this copy
                exec(source, vars(module))


if __name__ == "sitecustomize":
    run_shadowed_sitecustomize()
    point_at_copy()
