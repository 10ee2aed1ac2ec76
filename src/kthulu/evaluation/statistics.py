"""Computes confidence intervals and significance tests for solve rates."""

import math

_Z = 1.959964


def wilson_interval(solved: int, total: int) -> tuple[float, float]:
    """Returns the 95% interval, which holds for few tasks and for rates near 0 or 1."""
    middle = solved + _Z**2 / 2
    spread = _Z * math.sqrt(solved * (total - solved) / total + _Z**2 / 4)
    return max(0, (middle - spread) / (total + _Z**2)), min(1, (middle + spread) / (total + _Z**2))


def format_rate(solved: int, total: int) -> str:
    low, high = wilson_interval(solved, total)
    return f"{solved / total:.0%} (95% interval {low:.0%} to {high:.0%})"


def sign_test(wins: int, losses: int) -> float:
    """Returns the one-sided p-value of the exact sign test."""
    return sum(math.comb(wins + losses, n) for n in range(losses + 1)) / (1 << (wins + losses))


def two_sided_sign_test(wins: int, losses: int) -> float:
    return min(1.0, 2 * sign_test(max(wins, losses), min(wins, losses)))
