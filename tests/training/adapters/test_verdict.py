import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu.config.settings import TrainingSettings
from kthulu.training.verdict import Side, decide
from tests.support.adapters import judged


def side(held_out, general="++-"):
    """A task a character: + solved, - failed, ? without a result."""
    return Side(
        *(
            {f"t{n}": mark == "+" for n, mark in enumerate(marks) if mark != "?"}
            for marks in (held_out, general)
        )
    )


def verdict(base, candidate, current=None):
    return judged(
        {"base": base, "candidate": candidate} | ({"current": current} if current else {})
    )


@pytest.mark.parametrize(
    ("base", "candidate", "passed", "words"),
    [
        (side("-----+"), side("++++++"), True, "wins 5 and loses 0 of 6"),
        (side("------"), side("++++--"), False, "may be chance (p = 0.062"),
        (side("------+"), side("++++++-"), False, "may be chance"),
        (side("-------+"), side("+++++++-"), True, "p = 0.035"),
        (side("+++---"), side("------"), False, "so it is worse"),
        (side("----"), side("++++"), False, "takes 5 at the very least"),
        (side("++++++---"), side("+++++++++"), False, "Only 3 are left to win"),
        (side("------"), side("++++++", "+--"), False, "general tasks it falls behind"),
        (side("------"), side("++++++", "+-+"), True, "under 15 points"),
        (side("???---"), side("++++++"), False, "With 3 held-out tasks"),
        (side("------"), side("++++??"), False, "attempts could not be made"),
        (side("------"), side("++++++", "+?-"), False, "falls behind"),
        (side("------", "???"), side("++++++"), False, "harm is not ruled out"),
    ],
)
def test_only_a_clear_win_without_harm_passes(base, candidate, passed, words):
    found = verdict(base, candidate)
    assert found.passed == passed and words in found.reason


def test_it_must_beat_the_current_adapter_and_not_fall_behind_the_base():
    base, better = side("------------"), side("++++++------")
    assert "Against old it wins 0" in verdict(base, better, current=better).reason
    assert verdict(base, side("+++++++++++-"), current=better).passed
    harmed = verdict(base, side("++++++------", "+--"), current=side("-" * 12, "+--"))
    assert not harmed.passed and "behind the base model" in harmed.reason
    assert not verdict(side("+" * 12), better, current=base).passed


def test_an_equal_passes_at_most_as_often_as_promised():
    """Over every way in which ten tasks can go to one side or the other."""
    swap = str.maketrans("+-", "-+")
    ways = ["".join(each) for each in itertools.product("+-", repeat=10)]
    passed = sum(verdict(side(way), side(way.translate(swap))).passed for way in ways)
    assert passed == 1 + 10  # only ten wins, or nine, are below 5% of the 1,024 ways


@given(st.lists(st.tuples(st.sampled_from("+-?"), st.sampled_from("+-")), max_size=14), st.data())
def test_losing_a_result_never_helps_the_candidate(marks, data):
    base, own = ("".join(pair[n] for pair in marks) for n in (0, 1))
    holes = "".join("?" if data.draw(st.booleans()) else mark for mark in own)
    assert verdict(side(base), side(holes)).passed <= verdict(side(base), side(own)).passed


def test_a_side_that_stops_answering_ends_the_comparison_as_incomplete():
    rounds = [{"base": side("---+++---"), "candidate": side("+-++++-+-")}]
    assert decide(rounds, "", TrainingSettings()) == "held-out"
    rounds.append({"base": Side(), "candidate": side("+++++++++", "")})
    found = decide(rounds, "", TrainingSettings())
    assert not found.passed and not found.is_complete


def rates(difficulties, mean):
    """Each task's chance of being solved, for a model that solves this share of them."""
    low, high = -20, 20
    while high - low > 0.01:
        found = [1 / (1 + math.exp(each - (low + high) / 2)) for each in difficulties]
        low, high = (
            ((low + high) / 2, high) if sum(found) < mean * len(found) else (low, (low + high) / 2)
        )
    return found


def simulate(gain, harm, gates, held_out=60, seed=0):
    """Returns the share of adapters that pass, and the mean number of attempts by each side.

    Held-out tasks are drawn from a population in which the base model solves 35%, and each model
    finds each task easier or harder in a way of its own. The base solves 60% of 12 general tasks.
    """
    draw, passed, attempts = random.Random(seed), 0, 0
    population = [draw.gauss(0, 2) for _ in range(4000)]
    base, candidate = (
        rates([each + draw.gauss(0, 0.5) for each in population], mean)
        for mean in (0.35, 0.35 + gain)
    )
    for _ in range(gates):
        chosen = draw.sample(range(len(population)), held_out)
        general = [draw.gauss(0, 2) for _ in range(12)]
        chances = {
            "base": ([base[n] for n in chosen], rates(general, 0.6)),
            "candidate": ([candidate[n] for n in chosen], rates(general, 0.6 - harm)),
        }
        rounds, found = [], "held-out and general"
        while isinstance(found, str):
            rounds.append({})
            for name, both in chances.items():
                solved = (
                    {n: draw.random() < chance for n, chance in enumerate(own) if suite in found}
                    for suite, own in zip(("held-out", "general"), both, strict=True)
                )
                rounds[-1][name] = Side(*solved)
            found = decide(rounds, "", TrainingSettings())
        passed += found.passed
        attempts += sum(len(each["base"].held_out) + len(each["base"].general) for each in rounds)
    return passed / gates, attempts / gates


@pytest.mark.parametrize(
    ("gain", "harm", "least", "most"),
    [(0.1, 0, 0.9, 1), (0, 0, 0, 0.05), (0.15, 0.15, 0, 0.05)],
    ids=["better", "useless", "harmful"],
)
def test_the_gate_tells_a_better_adapter_from_a_useless_or_harmful_one(gain, harm, least, most):
    share, attempts = simulate(gain, harm, gates=200)
    assert least <= share <= most
    assert attempts < 500  # 840 without stopping early
