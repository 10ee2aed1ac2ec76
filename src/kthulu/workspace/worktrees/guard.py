"""The path guard of a worktree: what is off limits in the checkout is off limits here too."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from kthulu.config.project import repo_root
from kthulu.config.settings import Settings
from kthulu.workspace.guard import Guard
from kthulu.workspace.sandbox.layout import covered
from kthulu.workspace.worktrees.worktree import Worktree


class WorktreeGuard(Guard):
    def __init__(self, worktree: Worktree, source: Path, output: Path) -> None:
        """Relative paths in settings were written for the folder `source`."""
        self._top, self._checkout = worktree.top, Guard(source, (), output)
        self._worktree, self._packages = worktree, list[Path]()
        super().__init__(worktree.root, (), output)

    def readable(self, written: str) -> Path:
        path = super().readable(written)
        is_linked = any(map(path.is_relative_to, self._packages))
        return self._checkout.readable(str(path)) if is_linked else path

    def withholds(self, name: str) -> bool:
        return super().withholds(name) or (
            not name.startswith(f"{self._top}/") and self._checkout.withholds(name)
        )

    def _writable(self, written: str, linked: Callable[[Path], tuple[str, ...]]) -> Path:
        path = super()._writable(written, linked)
        self._worktree.note_written(path)
        return path

    def configure(self, settings: Settings) -> None:
        checkout, sandbox = self._checkout, settings.sandbox
        checkout.configure(settings)
        source = repo_root(checkout.root)
        self._allow_packages()

        def mirrored(path: Path) -> Path:
            return self._top / path.relative_to(source) if path.is_relative_to(source) else path

        def existing_mirrors(paths: list[Path]) -> tuple[str, ...]:
            """Map the checkout's writable paths to those that exist in the worktree."""
            return tuple(str(each) for each in map(mirrored, paths) if os.path.exists(each))

        added = existing_mirrors(list(checkout.roots[1:]))
        super().configure(replace(settings, add_dirs=added))
        closed = [
            *checkout.paths(sandbox.hidden),
            *covered(checkout.no_read, (source,), whole=False),
        ]
        copies = (each for each in map(mirrored, closed) if not self.no_read.covering(each))
        sandbox = replace(
            sandbox,
            hidden=tuple(map(str, dict.fromkeys((*closed, *copies)))),
            writable=existing_mirrors(checkout.paths(sandbox.writable)),
            readable=tuple(map(str, (*checkout.paths(sandbox.readable), self._top))),
        )
        super().configure(replace(settings, add_dirs=added, sandbox=sandbox))

    def _allow_packages(self) -> None:
        """Make the checkout's linked packages readable, even inside a hidden folder."""
        record, checkout = self._worktree.record, self._checkout
        folders = (Path(record.repository, name) for name in record.lent)
        others = [p for p in self.extra_readable if p not in self._packages]
        hidden = checkout.secrets()
        self._packages = [
            each
            for each in folders
            if checkout.may_read(each) or not any(map(each.is_relative_to, hidden))
        ]
        self.extra_readable = [*others, *self._packages]
