"""Sets up and leaves the worktree of a session that was started with `--worktree`."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from kthulu.config.project import repo_root
from kthulu.config.settings import Settings
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context
from kthulu.workspace.changes.history import destroyed_git_data
from kthulu.workspace.guard import Guard
from kthulu.workspace.workspace import Workspace
from kthulu.workspace.worktrees import merge, worktree
from kthulu.workspace.worktrees.guard import WorktreeGuard

MANY_FILES = 3000


class SessionWorktree:
    def __init__(
        self,
        name: str,
        folder: Path,
        settings: Settings,
        output: Path,
        on_event: Callable[[ev.Event], object] | None = None,
    ) -> None:
        """Finds or creates the worktree, with a new name if none is given. This blocks."""

        def starting(count: int) -> None:
            if on_event and count > MANY_FILES:  # there is no session yet to say it through
                on_event(ev.Notice(f"Copying {count:,} files to a new worktree."))

        self._checkpoints = settings.checkpoints
        self._folder = folder
        self._session: Context | None = None
        name, own = name or worktree.new_name("session"), Guard(folder, (), output)
        own.configure(settings)
        found = worktree.find(name, folder)
        self._fresh = found is None
        self._worktree = found or worktree.create(
            name, folder, folder, own.withholds, starting=starting
        )
        self._worktree.claim()
        guard = WorktreeGuard(self._worktree, folder, output)
        self.workspace = Workspace(self._worktree.root, output, guard=guard)
        self.workspace.origin = folder

    def begin(self, session: Context) -> None:
        events, name, root = session.state.events, self._worktree.name, self.workspace.root
        if self._fresh and any(isinstance(event, ev.UserMessage) for event in events):
            text = f"The project folder is now {root}, a fresh copy of the user's checkout."
            session.emit(ev.Note(text, "moved"))
        session.emit(ev.InWorktree(name, str(root)))
        session.emit(ev.Notice(f"Working in worktree {name}: {root}"))
        self._session = session

    async def leave(self) -> None:
        """Removes the worktree unless it holds work. Its processes must have ended."""
        text = await asyncio.to_thread(self._leave)
        if text and self._session:
            self._session.warn(text)

    def _leave(self) -> str:
        """Returns why the worktree stays, or "" if it was removed."""
        tree, top = self._worktree, repo_root(self._folder)
        if not self._harmed_repository():
            held = merge.remove_if_clean(tree, top)
            return held and merge.kept_notice(tree, held)
        held = merge.unmerged(tree, top)
        tree.release()
        return (
            "Branches, stashes or other data of your repository were removed or rewritten. "
            f"`kthulu undo` brings them back for as long as worktree {tree.name} is kept. "
            f"{held and merge.kept_notice(tree, held)}"
        ).rstrip()

    def _harmed_repository(self) -> bool:
        """Returns whether its checkpoints hold the only copy of git data that was destroyed."""
        root, record = self._worktree.root, self._worktree.record
        paths = destroyed_git_data(root, self._checkpoints)
        return any(not (p.startswith(record.git_dir) or p.endswith(record.branch)) for p in paths)
