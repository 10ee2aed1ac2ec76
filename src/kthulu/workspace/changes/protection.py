"""Keeps commands from destroying what checkpoints hold no copy of.

The sandbox makes those paths read-only. Where it cannot, `exposed` names them, so that the caller
can copy them after all or ask the user.
"""

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from kthulu.workspace.changes.command_paths import only_unlinks
from kthulu.workspace.changes.disk import lstat_in_place
from kthulu.workspace.changes.journal import CallStart
from kthulu.workspace.changes.objects import link_id
from kthulu.workspace.changes.store import SnapshotStore
from kthulu.workspace.guard import Guard
from kthulu.workspace.protected import protected_in_git

MAX_READ_ONLY = 200
"""Each read-only path is a mount, which adds to the start of every command."""


class WriteProtection:
    def __init__(self, store: SnapshotStore, guard: Guard) -> None:
        self.created: set[str] = set()
        """The paths that the agent created in this session, which need no protection."""
        self.uncopied: list[str] = []
        self._store, self._guard = store, guard
        self._git_settings: list[Path] | None = None

    def update(self, step: CallStart, command: str) -> None:
        """Tells the sandbox what the step's command must not write to.

        That includes the hooks and config of the nested repositories that the scan has found.
        """
        guard, link = self._guard, self._store.objects.link
        roots = [str(root) for root in guard.roots]
        reports = [self._store.reports[root] for root in roots if root in self._store.reports]
        if self._git_settings is None:  # a repository that a command makes, a command may remove
            gits = [Path(os.fsdecode(git)) for each in reports for git in each.repositories]
            gits = [git for git in gits if git.parent not in guard.roots]
            self._git_settings = [p for git in gits[:MAX_READ_ONLY] for p in protected_in_git(git)]
        copied = {path for path, e in step.paths.items() if e and e.is_file and not link(e.id)}
        paths = {os.fsdecode(path) for each in reports for path in each.uncopied}
        paths = paths - copied - self.created
        if paths and only_unlinks(command):  # a hard link survives that
            paths = {p for p in paths if (now := lstat_in_place(p)) and not link(link_id(now))}
        self.uncopied = sorted(paths)
        guard.uncopied = [Path(path) for path in sorted(_covering(paths, roots))]
        guard.git_settings = self._git_settings

    def exposed(
        self, step: CallStart, unscanned: Collection[str], *, is_enforced: bool
    ) -> list[str]:
        """Returns the paths that the step's command could still destroy for good.

        `unscanned` are folders with too many files for a snapshot. `is_enforced` says whether the
        sandbox can make a path inside the project read-only.
        """
        paths = [] if is_enforced and self._guard.uncopied else self.uncopied
        if not step.exact:
            return [*paths, *unscanned]
        written = tuple(f"{path}/" for path in step.writes)
        inside = [path for path in (*paths, *unscanned) if f"{path}/".startswith(written)]
        return inside + [p for p in paths if any(w.startswith(f"{p}/") for w in step.writes)]


def _covering(paths: set[str], roots: Collection[str]) -> set[str]:
    """Returns at most MAX_READ_ONLY paths below the roots that hold these, or none if none do."""
    while (excess := len(paths) - MAX_READ_ONLY) > 0:
        parents = Counter(parent for parent in map(os.path.dirname, paths) if parent not in roots)
        if not parents:
            return set()
        chosen = set()
        for parent, count in parents.most_common():
            if excess > 0 and count > 1:
                chosen.add(parent)
                excess -= count - 1
        deepest = max(parent.count("/") for parent in parents)
        chosen = chosen or {parent for parent in parents if parent.count("/") == deepest}
        paths = {parent if (parent := os.path.dirname(p)) in chosen else p for p in paths}
    return paths
