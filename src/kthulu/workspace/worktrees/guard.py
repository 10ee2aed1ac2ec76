"""A worktree is no way around what is closed in the checkout that it came from."""

import os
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
        self._top, self._there = worktree.top, Guard(source, (), output)
        self._worktree, self._packages = worktree, list[Path]()
        super().__init__(worktree.root, (), output)

    def readable(self, written: str) -> Path:
        path = super().readable(written)
        lent = any(map(path.is_relative_to, self._packages))
        return self._there.readable(str(path)) if lent else path

    def withholds(self, name: str) -> bool:
        return super().withholds(name) or (
            not name.startswith(f"{self._top}/") and self._there.withholds(name)
        )

    def writable(self, written: str) -> Path:
        path = super().writable(written)
        self._worktree.note_written(path)
        return path

    def configure(self, settings: Settings) -> None:
        there, sandbox = self._there, settings.sandbox
        there.configure(settings)
        source = repo_root(there.root)
        self._lend_packages()

        def mirrored(path: Path) -> Path:
            return self._top / path.relative_to(source) if path.is_relative_to(source) else path

        def apart(paths: list[Path]) -> tuple[str, ...]:
            """What may be written in the checkout may be written in the worktree instead."""
            return tuple(str(each) for each in map(mirrored, paths) if os.path.exists(each))

        added = apart(list(there.roots[1:]))
        super().configure(replace(settings, add_dirs=added))
        closed = [*there.paths(sandbox.hidden), *covered(there.no_read, (source,), whole=False)]
        copies = (each for each in map(mirrored, closed) if not self.no_read.covering(each))
        sandbox = replace(
            sandbox,
            hidden=tuple(map(str, dict.fromkeys((*closed, *copies)))),
            writable=apart(there.paths(sandbox.writable)),
            readable=tuple(map(str, (*there.paths(sandbox.readable), self._top))),
        )
        super().configure(replace(settings, add_dirs=added, sandbox=sandbox))

    def _lend_packages(self) -> None:
        """Where its links lead. What is lent is readable even inside a hidden folder."""
        record, there = self._worktree.record, self._there
        folders = (Path(record.repository, name) for name in record.lent)
        others, hidden = [p for p in self.lent if p not in self._packages], there.secrets()
        self._packages = [
            each
            for each in folders
            if there.may_read(each) or not any(map(each.is_relative_to, hidden))
        ]
        self.lent = [*others, *self._packages]
