"""Decides which suspect each sample is for, and when the search has had enough."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kthulu.solver.project import Piece
from kthulu.solver.selection import Judge
from kthulu.solver.suspects import Suspect, upstream

ORDER = (0, 0, 0, 1, 1, 0, 0, 2, 2, 0, 0, 1, 3)
"""The first suspect is right more often than all the others. Samples for one follow each other,
since their prompts are the same."""
MAX_REPEATS = 12
"""The search ends after this many samples in a row that bring nothing new."""
SAMPLES_IN_DOUBT = 3
"""A fix that is in doubt waits this many samples for a better one, or for one that agrees."""
SAMPLES_UPSTREAM = 2
"""A fix may only make up for a wrong value, so the suspects that ran before it get this many."""


@dataclass
class Schedule:
    suspects: Sequence[Suspect]
    judge: Judge
    samples: int
    looks_upstream: bool
    repeats: int = 0

    def __post_init__(self) -> None:
        self._drawn, self._in_doubt = Counter[Piece](), 0

    def next(self) -> Piece | None:
        if not self.suspects or self._drawn.total() >= self.samples or self.repeats >= MAX_REPEATS:
            return None
        if piece := self._choose():
            self._drawn[piece] += 1
        return piece

    def _choose(self) -> Piece | None:
        best = self.judge.best()
        if best is None or (self.judge.wanted and not best.is_fix):
            return self.suspects[ORDER[self._drawn.total() % len(ORDER)] % len(self.suspects)].piece
        piece = best.candidate.piece
        for other in upstream(piece, self.suspects) if self.looks_upstream and best.is_fix else ():
            if self._drawn[other] < SAMPLES_UPSTREAM:
                return other
        self._in_doubt += 1
        return None if self.judge.is_sure(best) or self._in_doubt > SAMPLES_IN_DOUBT else piece
