"""Decides whether a turn is worth learning from."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kthulu.config.settings import TrainingSettings
from kthulu.store.records import DIMENSIONS, Rating, Score
from kthulu.store.score import score_events
from kthulu.training.collect.turns import Turn


class Decision(NamedTuple):
    dropped: str = ""
    """This says why the turn is dropped, and is empty when it is kept."""
    wrong: bool = False
    """The work is known to be bad, so it can be the rejected side of a pair."""


@dataclass
class SessionFeedback:
    """Holds what is known about a session apart from its log."""

    rating: Rating | None = None
    undone: set[int] = field(default_factory=set)
    """This holds the `seq` of each prompt whose changes were undone."""
    solved: bool | None = None
    """In practice, this says whether the tests passed afterwards."""


def decide(turn: Turn, known: SessionFeedback, settings: TrainingSettings) -> Decision:
    if known.solved is not None:
        solved = known.solved and turn.outcome == "done" and turn.checks is not False
        return Decision() if solved else Decision("practice attempts that failed", not known.solved)
    if any(prompt.seq in known.undone for prompt in turn.prompts) or not turn.stands:
        return Decision("turns that were undone", wrong=True)
    # A rating says nothing of what was done after it.
    rating = known.rating if known.rating and known.rating.time >= turn.events[-1].time else None
    if rating and not _meets(rating, settings):
        return Decision("turns that were rated below a threshold", turn.checks is False)
    if turn.checks is False:
        # A turn that ended as done, or was rated well, may have been asked for a failing test.
        return Decision("turns whose checks failed", wrong=turn.outcome != "done" and not rating)
    if turn.outcome != "done":
        return Decision("turns that failed or were stopped")
    if rating:
        return Decision()
    if not turn.checks:
        return Decision("turns with neither passed checks nor a rating")
    score = score_events(turn.events)[1]
    if score and not _meets(score, settings):
        return Decision("turns whose automatic score is below a threshold")
    return Decision()


def _meets(score: Score, settings: TrainingSettings) -> bool:
    return all(getattr(score, name) >= getattr(settings, f"min_{name}") for name in DIMENSIONS)
