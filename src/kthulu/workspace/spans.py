"""Finds where two lists of lines differ. difflib alone takes minutes over scattered changes."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import AnyStr

MAX_PAIRS = 1_000_000
"""difflib is given at most this many old lines times new lines at once."""
PIECE = 1 << 18
"""Large texts are compared in pieces of about this many characters."""
SAMPLED_LINES = 50
LINE = re.compile(r"[^\n]*\n|[^\n]+")
Span = tuple[range, range]
"""A span is a range of old lines and the range of new lines in their place."""


def changed(old: Sequence[AnyStr], new: Sequence[AnyStr], *, exact: bool = False) -> Iterator[Span]:
    """Yield the differing spans in order. `exact` is slower, and keeps nearby changes apart."""
    return _changed(old, new, range(len(old)), range(len(new)), divide=True, exact=exact)


def pieces(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Cut two texts into pairs of whole lines that correspond, at lines that each has once."""
    starts = range(PIECE, len(old), PIECE)
    sample = {line[0] for at in starts for line in islice(LINE.finditer(old, at), SAMPLED_LINES)}
    in_old, in_new = _unique_places(old, sample), _unique_places(new, sample)
    shared = sorted((in_old[line], in_new[line]) for line in in_old.keys() & in_new.keys())
    for (i, k), (j, m) in pairwise([(0, 0), *_longest_run(shared), (len(old), len(new))]):
        # Where no line is shared, as when all have changed, equally many correspond one to one.
        if old.count("\n", i, j) == new.count("\n", k, m):
            while cut := old.find("\n", i + 2 * PIECE, j - 1) + 1:
                lines = islice(LINE.finditer(new, k), old.count("\n", i, cut) - 1, None)
                end = next(lines).end()
                yield old[i:cut], new[k:end]
                i, k = cut, end
        yield old[i:j], new[k:m]


def _unique_places(text: str, lines: set[str]) -> dict[str, int]:
    """Return where each of `lines` starts that occurs once in the text."""
    places: dict[str, int] = {}
    for line in LINE.finditer(text) if lines else ():
        if line[0] in lines:
            places[line[0]] = -1 if line[0] in places else line.start()
    return {line: at for line, at in places.items() if at > 0}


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
    return _longest_run([(i, places[old[i]]) for i in a if old[i] in places])


def _longest_run(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keep as many of the sorted pairs as can be, such that their second halves rise too."""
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
