"""Finds where two lists of lines differ. difflib alone takes minutes over scattered changes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import AnyStr

MAX_PAIRS = 1_000_000
"""difflib is given at most this many old lines times new lines at once."""
Span = tuple[range, range]
"""A span is a range of old lines and the range of new lines in their place."""


def changed(old: Sequence[AnyStr], new: Sequence[AnyStr], *, exact: bool = False) -> Iterator[Span]:
    """Yield the differing spans in order. `exact` is slower, and keeps nearby changes apart."""
    return _changed(old, new, range(len(old)), range(len(new)), divide=True, exact=exact)


def _changed(
    old: Sequence[AnyStr], new: Sequence[AnyStr], a: range, b: range, *, divide: bool, exact: bool
) -> Iterator[Span]:
    from difflib import SequenceMatcher

    while a and b and old[a[0]] == new[b[0]]:
        a, b = a[1:], b[1:]
    while a and b and old[a[-1]] == new[b[-1]]:
        a, b = a[:-1], b[:-1]
    if 0 < len(a) * len(b) <= MAX_PAIRS:
        sides = old[a.start : a.stop], new[b.start : b.stop]
        steps = SequenceMatcher(None, *sides, autojunk=not exact).get_opcodes()
        yield from ((a[i:j], b[k:m]) for step, i, j, k, m in steps if step != "equal")
    elif a and b and divide:
        kept = [(a.start - 1, b.start - 1), *_unique_common_lines(old, new, a, b), (a.stop, b.stop)]
        for (i, k), (j, m) in pairwise(kept):
            yield from _changed(
                old, new, range(i + 1, j), range(k + 1, m), divide=False, exact=exact
            )
    elif a or b:
        yield a, b


def _unique_common_lines(
    old: Sequence[AnyStr], new: Sequence[AnyStr], a: range, b: range
) -> list[tuple[int, int]]:
    """Return the positions of the longest run of lines that occur once on each side, in order."""
    in_old, in_new = Counter(old[i] for i in a), Counter(new[k] for k in b)
    places = {new[k]: k for k in b if in_new[new[k]] == 1 == in_old[new[k]]}
    pairs = [(i, places[old[i]]) for i in a if old[i] in places]
    ends: list[int] = []  # the lowest new place that a run of each length ends at
    lengths = []
    for _, k in pairs:
        lengths.append(length := bisect_left(ends, k))
        ends[length : length + 1] = [k]
    found: list[tuple[int, int]] = []
    for pair, length in zip(pairs[::-1], lengths[::-1], strict=True):
        if length == len(ends) - len(found) - 1:
            found.append(pair)
    return found[::-1]
