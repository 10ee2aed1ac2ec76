"""Build caches that commands can write, without touching the ones that the user's tools trust."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import private_folder
from kthulu.runtime import locks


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

    def _private(self, cache: Cache) -> Path:
        folder = self.moved / cache.name
        if not os.path.lexists(folder):
            folder.mkdir(exist_ok=True)
            for name in cache.shared:
                if os.path.exists(cache.path / name):
                    with suppress(OSError):
                        (folder / name).symlink_to(cache.path / name)
        return folder
