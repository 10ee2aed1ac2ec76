"""Formats a change as a unified diff."""

from collections.abc import Iterator, Sequence

from kthulu.protocol.text import well_formed
from kthulu.workspace.spans import Span, changed
from kthulu.workspace.text import lines_of

MAX_DIFF_LENGTH = 200_000
CONTEXT = 3
WINDOW = 1 << 20
"""Of a large file, about this many characters are compared, from its first change on."""
_STEP = 1 << 14


def unified_diff(name: str, before: str, after: str) -> str:
    """Return a diff for display, cut short if it is very long."""
    skipped, is_whole = 0, True
    if max(len(before), len(after)) > 2 * WINDOW:  # as lines, it would take ten times its size
        skipped, before, after, is_whole = _window(before, after)
    diff = well_formed(unified(f"a/{name}", f"b/{name}", before, after, skipped=skipped))
    if len(diff) > MAX_DIFF_LENGTH or not is_whole:
        return diff[:MAX_DIFF_LENGTH] + "\n… (diff cut short)\n"
    return diff


def _window(before: str, after: str) -> tuple[int, str, str, bool]:
    """Return the count of lines to skip, a part of each text, and whether that has every change."""
    steps = range(0, max(len(before), len(after)), _STEP)
    first = next((at for at in steps if before[at : at + _STEP] != after[at : at + _STEP]), 0)
    start = before.rfind("\n", 0, max(first - _STEP, 0)) + 1
    end = before.find("\n", first + WINDOW) + 1 or len(before)
    growth = len(after) - len(before)
    rest = range(end, len(before), _STEP)
    is_whole = start <= end + growth and all(
        after.startswith(before[at : at + _STEP], at + growth) for at in rest
    )
    if is_whole:
        new_end = end + growth
    elif (found := after.find(before[end : end + 1000], start, end + WINDOW)) > first + WINDOW // 2:
        new_end = found
    else:
        new_end = after.find("\n", end) + 1 or len(after)
    return before.count("\n", 0, start), before[start:end], after[start:new_end], is_whole


def unified(old_name: str, new_name: str, before: str, after: str, *, skipped: int = 0) -> str:
    """`skipped` is the number of lines that come before both texts."""
    old, new = lines_of(before), lines_of(after)
    hunks: list[list[Span]] = []
    for span in changed(old, new):
        if not hunks or span[0].start - hunks[-1][-1][0].stop > 2 * CONTEXT:
            hunks.append([])
        hunks[-1].append(span)
    lines = (line for spans in hunks for line in _hunk(old, new, spans, skipped))
    body = "".join(n if n.endswith("\n") else n + "\n\\ No newline at end of file\n" for n in lines)
    return body and f"--- {old_name}\n+++ {new_name}\n{body}"


def _hunk(
    old: Sequence[str], new: Sequence[str], spans: Sequence[Span], skipped: int
) -> Iterator[str]:
    (a, b), (y, z) = spans[0], spans[-1]
    lead, trail = min(CONTEXT, a.start), min(CONTEXT, len(old) - y.stop)
    at, stop = a.start - lead, y.stop + trail
    was = _hunk_range(skipped + at, skipped + stop)
    yield f"@@ -{was} +{_hunk_range(skipped + b.start - lead, skipped + z.stop + trail)} @@\n"
    for gone, come in spans:
        yield from (f" {line}" for line in old[at : gone.start])
        yield from (f"-{old[i]}" for i in gone)
        yield from (f"+{new[k]}" for k in come)
        at = gone.stop
    yield from (f" {line}" for line in old[at:stop])


def _hunk_range(start: int, stop: int) -> str:
    count = stop - start
    return str(stop) if count == 1 else f"{start + bool(count)},{count}"
