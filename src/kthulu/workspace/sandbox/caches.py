"""Build caches that commands can write, without touching the ones that the user's tools trust."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import home, private_folder
from kthulu.runtime import locks
from kthulu.runtime.folders import entries, remove_tree

MAX_UNUSED_DAYS = 30
MAX_BYTES = 20 << 30
"""This limit is for the caches of all projects together."""
_DAY = 86_400


class Cache(Struct, frozen=True):
    usual: str
    variable: str = ""
    downloads: bool = False
    """It holds packages, so the user's, read-only, beats an empty one until more are needed."""
    shared: tuple[str, ...] = ()
    """A private cache links to these entries of the user's."""
    overlay: bool = True
    """This is False where the folder may hold projects, whose changes an overlay would swallow."""

    @property
    def name(self) -> str:
        return self.usual.strip(".").replace("/", "-")

    @property
    def path(self) -> Path:
        moved = os.environ.get(self.variable, "")
        return (Path(moved) if os.path.isabs(moved) else Path.home() / self.usual).resolve()


_INSTALLED = ("ms-playwright", "puppeteer", "Cypress", "huggingface", "torch", "pypoetry", "node")
_GO_MODULES = Cache("go/pkg/mod", "GOMODCACHE", downloads=True)
CACHES = (
    Cache(".cache", "XDG_CACHE_HOME", shared=_INSTALLED),
    Cache(".npm", "npm_config_cache"),
    Cache(".cargo", "CARGO_HOME", downloads=True, shared=("config.toml", "bin")),
    _GO_MODULES,
    Cache("go/pkg/sumdb"),  # a download writes here too, and only GOPATH moves it
    Cache("go", "GOPATH", downloads=True, shared=("bin", "src"), overlay=False),
    Cache(".gradle", "GRADLE_USER_HOME", shared=("init.d",)),
    Cache(".ccache", "CCACHE_DIR"),
    Cache(".nuget/packages", "NUGET_PACKAGES", downloads=True),
    Cache(".bun/install/cache", "BUN_INSTALL_CACHE_DIR"),
    *map(Cache, (".m2", ".ivy2", ".sbt", ".yarn", ".local/share/pnpm", ".pub-cache", ".hex")),
)


class Caches:
    """Each cache gets an overlay that keeps changes apart, or else is moved by its variable."""

    def __init__(self, store: Path, scratch: Path, writable: tuple[Path, ...]) -> None:
        (used := private_folder(store) / "used").touch(0o600)
        prune()  # before the lock, so that this project's caches are held to the limit too
        self._used = locks.wait_for(used, shared=True)
        self.moved = private_folder(store / "moved")
        self._layers, self.scratch = scratch / "layers", scratch
        self._all = [c for c in CACHES if not any(map(c.path.is_relative_to, writable))]
        self._read_only: list[Cache] = []
        self._outgrown: set[Cache] = set()
        self._lock = os.open(store, os.O_RDONLY)
        with suppress(OSError):  # two overlays cannot share a layer: a second session starts cold
            if locks.lock(self._lock):
                self._layers = store / "layers"

    def overlays(self) -> list[tuple[Path, Path, Path, Path]]:
        """Return, for each cache, its folder, its changes, the work folder and the mount point."""
        with suppress(OSError):
            CACHES[0].path.mkdir(mode=0o700, exist_ok=True)  # many tools ignore the variable
        return [
            (
                cache.path,
                private_folder(self._layers / cache.name / "changes"),
                private_folder(self._layers / cache.name / "work"),
                private_folder(self.scratch / "caches" / cache.name),
            )
            for cache in self._all
            if cache.overlay and os.path.isdir(cache.path)
        ]

    def variables(self, overlaid: Mapping[Path, Path], *, network: bool) -> dict[str, str]:
        movable = [cache for cache in self._all if cache.variable and cache.path not in overlaid]
        self._read_only = [
            cache
            for cache in movable
            if cache.downloads and not network and os.path.isdir(cache.path)
            if cache not in self._outgrown
        ]
        found = {c.variable: str(self._private(c)) for c in movable if c not in self._read_only}
        if "GOPATH" in found:  # the modules would move with it
            found.setdefault("GOMODCACHE", str(_GO_MODULES.path))
        if "XDG_CACHE_HOME" in found:  # on macOS these two do not follow it
            found |= {n: f"{found['XDG_CACHE_HOME']}/{n}" for n in ("GOCACHE", "PIP_CACHE_DIR")}
        return found

    def replace_named(self, output: str) -> Path | None:
        """Give later commands private caches for the read-only ones that an error names."""
        named = [c for c in self._read_only if f"{c.path}/" in output]
        self._outgrown.update(named)
        return named[0].path if named else None

    def close(self) -> None:
        os.close(self._lock)
        with suppress(OSError):
            os.utime(self._used)
        os.close(self._used)

    def _private(self, cache: Cache) -> Path:
        folder = self.moved / cache.name
        if not os.path.lexists(folder):
            folder.mkdir(exist_ok=True)
            for name in cache.shared:
                if os.path.exists(cache.path / name):
                    with suppress(OSError):
                        (folder / name).symlink_to(cache.path / name)
        return folder


def prune() -> None:
    """Empty the caches that are long unused, and the least recently used beyond the size limit."""
    found = []
    for store in home().glob("projects/*/cache"):
        with suppress(OSError):
            if not (store / "used").exists():
                (store / "used").touch(0o600)
            found.append(((store / "used").stat().st_mtime, store))
    kept = 0
    for used, store in sorted(found, reverse=True):
        with suppress(OSError):
            is_old = time.time() - used > MAX_UNUSED_DAYS * _DAY
            if is_old or kept + (size := _size(store, used)) > MAX_BYTES:
                _empty(store)
            else:
                remove_tree(store / "removed")  # a run that was killed may have left it
                kept += size


def _size(store: Path, used: float) -> int:
    """Return a store's bytes on disk, which are counted at most daily, and only after use."""
    record = store / "size"
    with suppress(OSError, ValueError):
        counted = record.stat().st_mtime
        if used < counted or time.time() - counted < _DAY:
            return int(record.read_bytes())
    size, waiting = 0, [str(store)]
    while waiting:
        for entry in entries(waiting.pop()):
            with suppress(OSError):
                size += entry.stat(follow_symlinks=False).st_blocks * 512
                waiting += [entry.path] * entry.is_dir(follow_symlinks=False)
    record.write_bytes(b"%d" % size)
    return size


def _empty(store: Path) -> None:
    """Remove a store's caches, unless a session uses them."""
    if (lock := locks.take(store / "used")) is None:
        return
    with os.fdopen(lock):
        for name in ("moved", "layers"):
            remove_tree(store / "removed")
            with suppress(FileNotFoundError):  # renamed first: tools would trust half a cache
                (store / name).rename(store / "removed")
        (store / "size").unlink(missing_ok=True)
        remove_tree(store / "removed")
