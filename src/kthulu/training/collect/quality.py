"""Decides whether a turn is worth learning from."""

from typing import NamedTuple

from kthulu.config.settings import TrainingSettings
from kthulu.protocol import events as ev
from kthulu.store.records import DIMENSIONS, Marks, Score
from kthulu.store.score import checks_of, score_events
from kthulu.training.collect.turns import Turn


class Decision(NamedTuple):
    dropped: str = ""
    """This says why the turn is dropped, and is empty when it is kept."""
    wrong: bool = False
    """The work is known to be bad, so it can be the rejected side of a pair."""


def decide_practice(turn: Turn, solved: bool) -> Decision:
    if solved and turn.ended_well:
        return Decision()
    return Decision("practice attempts that failed", wrong=not solved)


def decide(turn: Turn, marks: Marks, settings: TrainingSettings) -> Decision:
    if any(each.seq in marks.undone for each in (*turn.prompts, *turn.retry)) or not turn.stands:
        return Decision("turns that were undone", wrong=True)
    # A rating says nothing of what was done after it.
    rating = marks.rating if marks.rating and marks.rating.time >= turn.events[-1].time else None
    if rating and not _meets(rating, settings):
        return Decision("turns that were rated below a threshold", turn.checks is False)
    if turn.checks is False:
        # A turn that ended as done, or was rated well, may have been asked for a failing test.
        return Decision("turns whose checks failed", wrong=turn.outcome != "done" and not rating)
    if turn.outcome != "done":
        return Decision("turns that failed or were stopped")
    if turn.changed_files and not turn.checks:
        return Decision("turns whose changes were not checked")
    if rating:
        return Decision()
    if not turn.checks:
        return Decision("turns with neither passed checks nor a rating")
    if _is_unconfirmed_fix(turn):
        return Decision("fixes of a reported bug that no failing test of the project confirmed")
    score = score_events(turn.events)[1]
    if score and not _meets(score, settings):
        return Decision("turns whose automatic score is below a threshold")
    return Decision()


def _is_unconfirmed_fix(turn: Turn) -> bool:
    """Tests that passed with the bug say nothing of whether the solver's choice fixes it."""
    reply = next((step.reply for step in turn.steps if step.chosen and step.stands), None)
    earlier = (e for e in turn.events if reply and e.seq < reply.seq)
    failed = (e for e in earlier if isinstance(e, ev.Verification) and checks_of(e) == "failed")
    return reply is not None and not any(failed)


def _meets(score: Score, settings: TrainingSettings) -> bool:
    return all(getattr(score, name) >= getattr(settings, f"min_{name}") for name in DIMENSIONS)
