"""Brings a worktree's changes into a checkout: all of them, or none. Everything here blocks."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.text import size
from kthulu.workspace.changes import revert, text_diff
from kthulu.workspace.changes.objects import Change, Entry
from kthulu.workspace.worktrees.contents import MAX_FILE_BYTES
from kthulu.workspace.worktrees.worktree import Worktree

_FOLDER = Entry(stat.S_IFDIR | 0o755)
_REASONS = {
    revert.CHANGED_SINCE: "both sides changed it",
    revert.NOT_SAVED: f"it is over {size(MAX_FILE_BYTES)}, or no plain file",
}


class Merge:
    def __init__(self, worktree: Worktree, top: Path, *, force: bool = False) -> None:
        """`force` takes the worktree's version of each file that it changed."""
        self._top, self._contents = top, worktree.contents
        self._contents.hold_in_memory()
        self.work, inner = self._work(worktree)
        """The worktree's changes, by the paths that they would go to."""
        # Reverting the opposite of each change applies it, with undo's three-way merge.
        backwards = [Change(each.path, each.after, each.before) for each in self.work]
        plan = revert.plan(self._contents, backwards, self._contents.look, force)
        self.changes = plan.changes
        self.conflicts = {
            self.name(path): _REASONS.get(why, why) for path, why in plan.left.items()
        }
        self.conflicts |= dict.fromkeys(inner, "it is a repository of its own")

    @cached_property
    def files(self) -> list[str]:
        """Return the files that merging would change, or cannot."""
        names = (self.name(each.path) for each in self.changes if not each.is_folder)
        return sorted({*names, *self.conflicts})

    def name(self, path: str) -> str:
        return text_diff.printable_name(os.path.relpath(path, self._top))

    def diff(self, changes: list[Change]) -> str:
        self._preload(changes)
        return "".join(
            text_diff.diff(self._contents, each, self.name(each.path)) for each in changes
        )

    def apply(self) -> None:
        contents = self._contents
        for change in self.changes:
            if contents.look(change.path) != change.before:
                name = self.name(change.path)
                raise ToolError(f"{name} has just changed, so nothing was applied. Try again.")
        self._preload(self.changes)
        reversal = revert.Reversal(list(self.changes))
        try:
            revert.apply(contents, reversal)
        except OSError as error:
            reversal.left[str(self._top)] = error.strerror or str(error)
        if reversal.left:
            revert.apply(contents, revert.plan(contents, self.changes, contents.look, force=True))
            path, why = next(iter(reversal.left.items()))
            raise ToolError(f"Nothing was applied. {self.name(path)} cannot be written: {why}.")

    def _preload(self, changes: list[Change]) -> None:
        sides = (entry for each in changes for entry in (each.before, each.after))
        self._contents.preload(entry.id for entry in sides if entry)

    def _work(self, worktree: Worktree) -> tuple[list[Change], list[str]]:
        """Return the worktree's changes, and the repositories that were made inside it."""
        base, look = worktree.base, self._contents.look
        now = self._contents.survey(str(worktree.top), {*base, *worktree.names(self._top)})
        folders = [name for name, entry in now.items() if entry and entry.is_folder]
        inner = [name for name in folders if os.path.exists(worktree.top / name / ".git")]
        changed = {name for name, entry in now.items() if entry != base.get(name)}
        changed -= {name for name in folders if name not in base}
        were_folders = _parent_folders(base)
        work = []
        for name in sorted(changed | _parent_folders(changed)):
            before = base.get(name) or (_FOLDER if name in were_folders else None)
            after = now[name] if name in now else look(f"{worktree.top}/{name}")
            target = f"{self._top}/{name}"
            stays = after and after.is_folder and (before is _FOLDER or os.path.isdir(target))
            if before != after and not stays:
                work.append(Change(target, before, after))
        return work, inner


def unmerged(worktree: Worktree, top: Path) -> str:
    """Return a few words on what the worktree has that the checkout lacks, or an empty string."""
    try:
        merge, commits = Merge(worktree, top), worktree.commits()
        outputs = ignored_outputs(worktree, top)
    except (KthuluError, OSError) as error:
        return f"work that cannot be read ({error})"
    counts = {"changed file": len(merge.files), "commit": commits, "conflict": len(merge.conflicts)}
    held = [f"{n} {what}{'s' * (n != 1)}" for what, n in counts.items() if n]
    return ", ".join(filter(None, (*held, outputs)))


def ignored_outputs(worktree: Worktree, top: Path) -> str:
    """Return a phrase that names the ignored files that only the worktree has, if any."""
    names = ", ".join(map(text_diff.printable_name, worktree.outputs(top)))
    return names and f"ignored files to copy by hand (such as {names})"


def remove_if_clean(worktree: Worktree, top: Path) -> str:
    """Remove the worktree if it is clean, and otherwise return what it holds."""
    try:
        held = unmerged(worktree, top)
        if not held:
            with suppress(KthuluError):  # an empty one that stays does no harm
                worktree.remove()
        return held
    finally:
        worktree.release()


def kept_notice(worktree: Worktree, held: str) -> str:
    return (
        f"Worktree {worktree.name} is kept in {worktree.top} with {held}. "
        f"`kthulu worktrees apply {worktree.name}` brings the work here; `diff` and `discard` "
        "take the same name."
    )


def _parent_folders(names: Iterable[str]) -> set[str]:
    folders = set(map(os.path.dirname, names)) - {""}
    return folders | _parent_folders(folders) if folders else folders
