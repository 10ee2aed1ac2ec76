"""Decides whether an adapter is better, from which side solved which task."""

import math
from collections.abc import Mapping

from msgspec import Struct, field

from kthulu.evaluation.statistics import sign_test

Solved = Mapping[str, bool]
"""This maps tasks to results, leaving out those that were skipped or met a server fault."""


class Side(Struct, frozen=True):
    held_out: dict[str, bool] = field(default_factory=dict)
    general: dict[str, bool] = field(default_factory=dict)
    runs: tuple[str, ...] = ()
    """`kthulu eval show` takes these names."""


class Decision(Struct, frozen=True, kw_only=True):
    at: float
    passed: bool
    reason: str
    against: str
    """This names the deployed adapter. For the base model it is empty, or `base` in the API."""
    wins: int
    losses: int
    p: float


class GateVerdict(Decision, frozen=True, kw_only=True):
    sides: dict[str, Side] = field(default_factory=dict)
    """The sides are `base`, `candidate`, and `current` if an adapter is deployed."""
    is_complete: bool = False
    """An incomplete comparison may end differently when it is run again."""


def wins_needed(significance: float) -> int:
    return math.ceil(-math.log2(significance))


def paired(rival: Solved, candidate: Solved) -> tuple[int, int]:
    """Counts the candidate's wins and losses; a missing result never favours it."""
    wins = sum(not solved and candidate.get(task, False) for task, solved in rival.items())
    losses = sum(solved and not candidate.get(task) for task, solved in rival.items())
    return wins, losses


def too_few(count: int, significance: float) -> str:
    if count >= (needed := wins_needed(significance)):
        return ""
    return (
        f"With {count} held-out task{'s' * (count != 1)}, no win can be told from chance: that "
        f"takes {needed} at the very least, and 40 are better. Make some with "
        "`kthulu train practice`, which holds out one tested function in five, or name your own "
        "with --tasks."
    )


def decide(sides: dict[str, Side], against: str, significance: float, at: float) -> GateVerdict:
    candidate, rival = sides["candidate"], sides.get("current", sides["base"])
    wins, losses = paired(rival.held_out, candidate.held_out)
    p, named = sign_test(wins, losses), against or "the base model"
    score = (
        f"Against {named} it wins {wins} and loses {losses} of {len(rival.held_out)} held-out tasks"
    )
    unsolved = sum(not solved for solved in rival.held_out.values())
    reasons = []
    if few := too_few(len(rival.held_out), significance):
        reasons.append(few)
    elif wins <= losses:
        reasons.append(f"{score}, so it is {'worse' if losses > wins else 'no better'}.")
    elif p > significance:
        reasons.append(f"{score}, which may be chance (p = {p:.3f}, over {significance:g}).")
    if not few and unsolved < wins_needed(significance):
        reasons.append(f"Only {unsolved} are left to win, too few ever to tell: add harder tasks.")
    for side, name in (("current", against), ("base", "the base model")):
        if side not in sides:
            continue
        if not sides[side].general:
            reasons.append(f"No general task could be run with {name}, so harm is not ruled out.")
        compared = [("general", sides[side].general, candidate.general)]
        if sides[side] is not rival:
            compared.append(("held-out", sides[side].held_out, candidate.held_out))
        for suite, theirs, own in compared:
            won, lost = paired(theirs, own)
            if lost > won:
                text = f"On the {suite} tasks it falls behind {name}: it wins {won}"
                reasons.append(f"{text} and loses {lost}.")
    passed = not reasons
    lacking = len(rival.held_out.keys() - candidate.held_out)
    lacking += len(rival.general.keys() - candidate.general)
    if passed:
        reasons.append(f"{score} (p = {p:.2g}), and is no worse on the general tasks.")
    elif lacking:
        reasons.append(f"{lacking} tasks could not be run with it; the same command tries again.")
    return GateVerdict(
        at=at,
        passed=passed,
        reason=" ".join(reasons),
        against=against,
        wins=wins,
        losses=losses,
        p=p,
        sides=sides,
        is_complete=bool(rival.general) and not (few or lacking),
    )
