"""The agent's changes in one turn, read from its checkpoint and kept on that record.

So /undo and /diff stay true however often verification takes the changes back.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from kthulu.config.settings import CheckpointSettings
from kthulu.protocol.errors import KthuluError
from kthulu.workspace.changes.ignored import Rules
from kthulu.workspace.changes.journal import Changed, Journal, Redone, Turn, Undoing, Undone
from kthulu.workspace.changes.objects import Change, DamagedError, net
from kthulu.workspace.changes.revert import Reversal
from kthulu.workspace.changes.store import Store

_LEFT_BY_RUNS = (".pyc", ".log", ".coverage", ".tsbuildinfo", ".o")


class CheckpointedWork:
    def __init__(
        self, root: Path, settings: CheckpointSettings, id: str, warn: Callable[[str], object]
    ) -> None:
        self._root, self._settings, self._id, self._warn = root, settings, id, warn

    @property
    def touched(self) -> bool:
        with self._opened() as (_, turn):
            return bool(self._own(turn.changes))

    @property
    def in_call(self) -> bool:
        with self._opened() as (_, turn):
            return turn.step is not None

    def changed(self) -> dict[str, tuple[str, str]]:
        with self._opened() as (store, turn):
            changes = self._own(net(turn.changes))
            reversal = store.plan(changes)
            sides = {c.path: (c.before, c.after) for c in changes if c.path in reversal.left}
            sides |= {c.path: (c.after, c.before) for c in reversal.changes if not c.is_folder}
            return {
                store.show(path): (before.id if before else "", now.id if now else "")
                for path, (before, now) in sides.items()
            }

    def text(self, id: str) -> str:
        with self._opened() as (store, _), suppress(DamagedError):  # or too large to be saved
            return store.objects.get(id).decode("utf-8-sig", "replace") if id else ""
        return ""

    def diff(self, withheld: Callable[[str], object]) -> str:
        with self._opened() as (store, turn), suppress(DamagedError):
            return store.diff(c for c in self._own(net(turn.changes)) if not withheld(c.path))
        return ""

    def take_back(self) -> Sequence[Change] | None:
        with self._opened() as (store, turn):
            reversal = store.plan(self._own(net(turn.changes)))
            if reversal.left or turn.step:
                return None
            turn.add(Changed(self._applied(store, reversal), time.time()))
            return reversal.changes

    def bring_back(self, taken: Sequence[Change]) -> None:
        with self._opened() as (store, turn):
            turn.add(Changed(self._applied(store, store.plan(taken)), time.time()))

    @contextmanager
    def set_aside(self) -> Iterator[bool]:
        """On the record as an undo, so that after a kill the work can be brought back."""
        with self._opened() as (store, turn):
            reversal = store.plan(self._own(net(turn.changes)))
            if reversal.left:
                yield False
                return
            turn.add(Undoing(reversal.changes, time.time()))
            turn.add(Undone(time.time(), [], aside=True))
            try:
                yield not store.apply(reversal).left
            finally:
                self._applied(store, store.plan(turn.undoing), " /diff shows the agent's version.")
                turn.add(Redone())

    def _applied(self, store: Store, reversal: Reversal, cure: str = "") -> list[Change]:
        for path, why in store.apply(reversal).left.items():
            self._warn(f"{store.show(path)} could not be put back: {why}.{cure}")
        return reversal.changes

    def _own(self, changes: Sequence[Change]) -> list[Change]:
        """Without what the agent's own builds and test runs left behind."""
        root = os.fsencode(self._root)

        @cache
        def rules(folder: bytes) -> Rules:
            above = Rules() if folder == root else rules(os.path.dirname(folder))
            return above.within(folder, (b".git", b".gitignore"))

        @cache
        def ignored(folder: bytes) -> bool:
            parent = os.path.dirname(folder)
            inside = folder.startswith(root + b"/")
            return inside and (ignored(parent) or rules(parent).ignore(folder))

        def left_behind(change: Change) -> bool:
            path = os.fsencode(change.path)
            is_folder = change.is_folder or os.path.isdir(path)
            folder = path if is_folder else os.path.dirname(path)
            return change.path.endswith(_LEFT_BY_RUNS) or ignored(folder)

        edited = {change.path for change in changes if change.in_place}
        return [change for change in changes if change.path in edited or not left_behind(change)]

    @contextmanager
    def _opened(self) -> Iterator[tuple[Store, Turn]]:
        try:
            with closing(Store(self._root, self._settings)) as store:
                if (turn := Journal(store).get(self._id)) is None:
                    raise KthuluError("This turn's checkpoint is gone, so its work is unchecked.")
                yield store, turn
        except OSError as error:
            raise KthuluError(
                f"The checkpoint could not be used: {error.strerror or error}. Free some space for "
                "KTHULU_HOME or fix its permissions; /diff shows where the files stand."
            ) from None
