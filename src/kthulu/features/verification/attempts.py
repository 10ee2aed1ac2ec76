"""Fresh attempts from the turn's checkpoint, and the best of those that failed."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kthulu.config.settings import Settings
from kthulu.features.verification.trail import Trail
from kthulu.features.verification.verdict import Verdict
from kthulu.features.verification.work import Work
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Context
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.workspace.changes.objects import Change

USUAL, FOR_SMALL_MODELS = 2, 4
GUESSES = 12
"""At a failing test, by a small model. Most of them are one line, and take seconds."""
MOST_FILES, MOST_STEPS = 5, 30
"""Larger work is not begun afresh unasked: most of it is right, and all would be paid for twice."""
MARGIN = 1.25
"""The next attempt may take this much more than the mean of those before it."""


class _Kept(NamedTuple):
    number: int
    verdict: Verdict
    taken: "Sequence[Change]"
    end: int
    """The `seq` of its last event."""
    prompts: int


class Attempts:
    def __init__(
        self, settings: Settings, context: Context, trail: Trail, workspace: Workspace
    ) -> None:
        self.number = 1
        small = context.state.profile.is_small
        self.most = settings.solve.attempts or (FOR_SMALL_MODELS if small else USUAL)
        self.best: _Kept | None = None
        self.saved: Path | None = None
        """The diff of the attempt that was last taken back."""
        self._workspace = workspace
        self._to_beat: tuple[int, ...] = ()
        self._settings, self._context, self._trail = settings, context, trail

    def guessing(self, failures: int) -> None:
        """From here on there are many tries, and one that mends nothing is not worth keeping."""
        self.most = self._settings.solve.attempts or GUESSES
        self._to_beat = () if self._native else (False, 0, failures)

    def has_room(self, files: int = 0) -> bool:
        """To be cut off by a budget would leave half an attempt in place of the best one."""
        state, budget = self._context.state, self._settings.budget
        large = files > MOST_FILES or state.turn_steps > MOST_STEPS
        if large and self._native and not self._settings.solve.attempts:
            return False
        tokens = state.turn_usage.prompt_tokens + state.turn_usage.completion_tokens
        spent = (
            (time.monotonic() - self._trail.began, budget.seconds),
            (state.turn_steps, self._settings.max_turns),
            (tokens, budget.tokens),
        )
        return self.number < self.most and all(
            used * (1 + MARGIN / self.number) <= limit for used, limit in spent if limit
        )

    def again(self, work: Work | None, verdict: Verdict) -> bool:
        """False when the files cannot be put back."""
        taken = self._take_back(work)
        if taken is None:
            return False
        if self.best is None or not self._beats(self.best, verdict):
            end = self._context.state.events[-1].seq
            self.best = _Kept(self.number, verdict, taken, end, len(self._trail.prompts))
        self.number += 1
        self._context.emit(ev.Rewind(self._trail.start))
        if checkpoint := self._trail.checkpoint:  # the rewind took back its announcement
            self._context.emit(ev.CheckpointCreated(checkpoint))
        kept = f"; its diff is in {self.saved}" if self.saved else ""
        text = (
            f"That attempt failed and was taken back{kept}. Attempt {self.number} of {self.most}."
        )
        self._context.emit(ev.Notice(text))
        return True

    def settle(self, work: Work | None, verdict: Verdict | None) -> str:
        """Leave the best attempt in the files and the conversation, and say what it is."""
        best, self.best, number, last = self.best, None, self.number, ""
        if best and self._beats(best, verdict) and self._take_back(work) is not None:
            if work:
                work.bring_back(best.taken)
            last = f" The diff of attempt {number} is in {self.saved}." if self.saved else ""
            self._context.emit(ev.Rewind(best.end))
            number, verdict = best.number, best.verdict
        useless = self._to_beat and verdict and verdict.cost[:3] >= self._to_beat
        if useless and work and work.take_back() is not None:
            self._context.emit(ev.Rewind(self._trail.start))
            return "No attempt mended anything, so the files are as they were."
        kept = f"Attempt {number} of {self.number} was the best. " if self.number > 1 else ""
        return kept + verdict.summary + last if verdict else ""

    def _take_back(self, work: Work | None) -> "Sequence[Change] | None":
        """The next attempt may be interrupted, or pass by doing less. Then this one is not lost."""
        self.saved = None
        if work is None:
            return ()
        if self._native and (diff := work.diff(self._workspace.guard.withholds)):
            with suppress(OSError, KthuluError):
                self.saved = self._workspace.spill(diff)
        return work.take_back()

    @property
    def _native(self) -> bool:
        return self._context.state.profile.driver == "native"

    def _beats(self, kept: _Kept, verdict: Verdict | None) -> bool:
        """Never when the user has said more since: it did not hear that."""
        heard_all = kept.prompts == len(self._trail.prompts)
        return heard_all and (verdict is None or kept.verdict.cost <= verdict.cost)
