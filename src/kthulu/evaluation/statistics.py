"""Computes confidence intervals and significance tests for solve rates."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from operator import add

_Z = 1.959964
_STAKES = (0.25, 0.5, 0.85)


def wilson_interval(solved: int, total: int) -> tuple[float, float]:
    """Returns the 95% interval, which holds for few tasks and for rates near 0 or 1."""
    middle = solved + _Z**2 / 2
    spread = _Z * math.sqrt(solved * (total - solved) / total + _Z**2 / 4)
    return max(0, (middle - spread) / (total + _Z**2)), min(1, (middle + spread) / (total + _Z**2))


def format_rate(solved: int, total: int) -> str:
    low, high = wilson_interval(solved, total)
    return f"{solved / total:.0%} (95% interval {low:.0%} to {high:.0%})"


def sign_flip_test(differences: Collection[int]) -> float:
    """Returns the exact chance of a sum this high if each difference's sign were a coin toss.

    Where every difference is 1, 0 or -1, this is the one-sided sign test.
    """
    ways = [1]  # of having the positive differences add up to 0, 1, 2 and so on
    for size in filter(None, map(abs, differences)):
        ways = list(map(add, ways + [0] * size, [0] * size + ways))
    return sum(ways[sum(each for each in differences if each > 0) :]) / sum(ways)


def two_sided_sign_test(wins: int, losses: int) -> float:
    return min(1.0, 2 * sign_flip_test([1] * max(wins, losses) + [-1] * min(wins, losses)))


def sequential_test(differences: Iterable[int], bound: float) -> float:
    """Returns a p-value for a mean above `bound`, which stays valid when checked after each round.

    A gambler stakes a fixed part of their wealth on each difference, of -1 to 1, being above the
    bound. If the mean is not, the chance of ever multiplying that wealth by 1/p is at most p.
    """
    gains = [((each - bound) / (1 + bound), n) for each, n in Counter(differences).items()]
    growths = (sum(n * math.log1p(stake * gain) for gain, n in gains) for stake in _STAKES)
    wealth = sum(math.exp(min(each, 700)) for each in growths) / len(_STAKES)
    return 1 / max(wealth, 1)
