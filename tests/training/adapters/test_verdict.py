import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu.training.verdict import Side, decide


def side(held_out, general="++-"):
    """A task a character: + solved, - failed, ? without a result."""
    return Side(
        *(
            {f"t{n}": mark == "+" for n, mark in enumerate(marks) if mark != "?"}
            for marks in (held_out, general)
        )
    )


def verdict(base, candidate, current=None):
    sides = {"base": base, "candidate": candidate} | ({"current": current} if current else {})
    return decide(sides, "old" if current else "", 0.05, 0)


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
        (side("------"), side("++++++", "+-+"), True, "no worse on the general"),
        (side("???---"), side("++++++"), False, "With 3 held-out tasks"),
        (side("------"), side("++++??"), False, "2 tasks could not be run"),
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
