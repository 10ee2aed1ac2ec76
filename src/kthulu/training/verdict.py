"""Decides whether an adapter is better, from which side solved which task in which round.

Gain is a claim about tasks yet to come, so there each task counts once, however often it was run.
Harm is judged on the general tasks as they are, so there every attempt counts.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Literal

from msgspec import Struct, field

from kthulu.config.settings import TrainingSettings
from kthulu.evaluation.statistics import sequential_test, sign_flip_test

Suite = Literal["held-out", "general"]
Round = Mapping[str, "Side"]
"""Each side attempts both suites in the first round, and one of them in each later round."""
MAX_HELD_OUT_ROUNDS = 8
MAX_GENERAL_ATTEMPTS = 360
WORTHWHILE_GAIN = 0.1
"""The held-out tasks are not repeated once the gain is clearly smaller than this."""
_CLEARLY = 0.02
"""Each reason to refuse early turns a good adapter away at most this often."""
_LAST_SHARE = 0.8
"""The last held-out round has this share of the significance, and the earlier ones the rest."""


class Side(Struct, frozen=True):
    """Says which tasks were solved, leaving out those that were skipped or met a server fault."""

    held_out: dict[str, bool] = field(default_factory=dict)
    general: dict[str, bool] = field(default_factory=dict)
    runs: tuple[str, ...] = ()
    """`kthulu eval show` takes these names."""

    def solved(self, suite: Suite) -> dict[str, bool]:
        return self.general if suite == "general" else self.held_out


class SourceScore(Struct, frozen=True):
    """Counts one side's first round on the held-out tasks of one source."""

    source: Literal["real commits", "made faults"]
    side: str
    solved: int
    total: int
    decides: bool
    """The gain was judged on these tasks."""


class Decision(Struct, frozen=True, kw_only=True):
    at: float
    passed: bool
    reason: str
    against: str
    """This names the deployed adapter. For the base model it is empty, or `base` in the API."""
    wins: int
    losses: int
    p: float
    sources: tuple[SourceScore, ...] = ()


class GateVerdict(Decision, frozen=True, kw_only=True):
    sides: dict[str, Side] = field(default_factory=dict)
    """This is the first round of `base`, `candidate`, and `current` if an adapter is deployed."""
    is_complete: bool = False
    """An incomplete comparison may end differently when it is run again."""


def wins_needed(significance: float) -> int:
    return math.ceil(-math.log2(significance * _LAST_SHARE))


def too_few(count: int, significance: float) -> str:
    if count >= (needed := wins_needed(significance)):
        return ""
    return (
        f"With {count} held-out task{'s' * (count != 1)}, no win can be told from chance: that "
        f"takes {needed} at the very least, and 40 are better. Make some with "
        "`kthulu train practice`, which holds out one tested function in five, or name your own "
        "with --tasks."
    )


def decide(
    rounds: Sequence[Round], against: str, settings: TrainingSettings
) -> GateVerdict | Suite:
    """Returns the verdict, or while that is unclear, the suite to run once more."""
    first, rival = rounds[0], "current" if against else "base"
    names = {"base": "the base model"} | ({"current": against} if against else {})
    totals = Counter[str]()
    for each in (held_out := _differences(rounds, "held-out", rival)):
        totals.update(each)
    wins, losses = sum(n > 0 for n in totals.values()), sum(n < 0 for n in totals.values())
    p = sign_flip_test(totals.values())
    score = (
        f"Against {names[rival]} it wins {wins} and loses {losses} of {len(totals)} held-out tasks "
        f"in {len(held_out)} round{'s' * (len(held_out) != 1)}"
    )
    few = too_few(len(totals), settings.significance)
    gains = not few and _gains(rounds, rival, p, settings.significance)
    harms = [_harm(rounds, side, name, settings) for side, name in names.items()]
    reasons = list(filter(None, [few, *harms]))
    if gains is False and not few:
        if totals.total() <= 0:
            reasons.insert(0, f"{score}, so it is {'worse' if totals.total() else 'no better'}.")
        else:
            reasons.insert(0, f"{score}, which may be chance (p = {p:.3f}).")
        left = sum(not solved for solved in first[rival].held_out.values())
        if left < wins_needed(settings.significance):
            reasons.append(f"Only {left} are left to win, too few ever to tell: add harder tasks.")
    if gains and against and sum(_flat(_differences(rounds, "held-out", "base"))) < 0:
        reasons.append("On the held-out tasks it falls behind the base model.")
    if is_down := not few and not all(e.held_out or e.general for e in rounds[-1].values()):
        reasons.append("One side could attempt no task in the last round.")
    if not reasons and (gains is None or None in harms):
        return "held-out" if gains is None else "general"
    passed, lacking = not reasons, sum(_lacking(each[rival], each["candidate"]) for each in rounds)
    if passed:
        harmless = f"any loss on the general tasks is under {settings.margin * 100:g} points"
        reasons.append(f"{score} (p = {p:.2g}), and {harmless}.")
    elif lacking:
        reasons.append(f"{lacking} attempts could not be made; the same command tries again.")
    return GateVerdict(
        at=time.time(),
        passed=passed,
        reason=" ".join(reasons),
        against=against,
        wins=wins,
        losses=losses,
        p=p,
        sides=dict(first),
        is_complete=bool(first[rival].general) and not (few or lacking or is_down),
    )


def _gains(rounds: Sequence[Round], rival: str, p: float, significance: float) -> bool | None:
    """Says whether the candidate is better on the held-out tasks, or None while that is unclear."""
    results = [(r[rival].held_out, r["candidate"].held_out) for r in rounds if r[rival].held_out]
    never_varies = len(results) > 1 and results.count(results[0]) == len(results)
    if len(results) >= MAX_HELD_OUT_ROUNDS or never_varies:
        return p <= significance * _LAST_SHARE
    if p <= significance * (1 - _LAST_SHARE) / (MAX_HELD_OUT_ROUNDS - 1):
        return True
    shortfalls = (-each for each in _flat(_differences(rounds, "held-out", rival)))
    return False if sequential_test(shortfalls, -WORTHWHILE_GAIN) <= _CLEARLY else None


def _harm(rounds: Sequence[Round], side: str, name: str, settings: TrainingSettings) -> str | None:
    """Says why harm is not ruled out; this is empty once it is, and None while it is unclear."""
    by_round = _differences(rounds, "general", side)
    if not by_round:
        return f"No general task could be run with {name}, so harm is not ruled out."
    differences = list(_flat(by_round))
    if sequential_test(differences, -settings.margin) <= settings.significance:
        return ""
    score = (
        f"it wins {differences.count(1)} and loses {differences.count(-1)} "
        f"of {len(differences)} attempts"
    )
    if sequential_test((-each for each in differences), 0) <= _CLEARLY:
        return f"On the general tasks it falls behind {name}: {score}."
    if len(differences) < MAX_GENERAL_ATTEMPTS:
        return None
    return (
        f"On the general tasks it may be {settings.margin * 100:g} points behind {name}: {score}."
    )


def _differences(rounds: Sequence[Round], suite: Suite, side: str) -> list[dict[str, int]]:
    """Returns the candidate's lead by round and task; a missing result never favours it."""
    pairs = ((each["candidate"].solved(suite), each[side].solved(suite)) for each in rounds)
    return [{t: own.get(t, False) - theirs[t] for t in theirs} for own, theirs in pairs if theirs]


def _flat(differences: Sequence[dict[str, int]]) -> Iterator[int]:
    return chain.from_iterable(each.values() for each in differences)


def _lacking(rival: Side, candidate: Side) -> int:
    held_out = rival.held_out.keys() - candidate.held_out
    return len(held_out) + len(rival.general.keys() - candidate.general)
