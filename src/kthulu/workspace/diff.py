"""Formats a change as a unified diff."""

from collections.abc import Iterator, Sequence

from kthulu.protocol.text import well_formed
from kthulu.workspace.spans import Span, changed
from kthulu.workspace.text import lines_of

MAX_DIFF_LENGTH = 200_000
CONTEXT = 3


def unified_diff(name: str, before: str, after: str) -> str:
    """Return a diff for display, cut short if it is very long."""
    diff = well_formed(unified(f"a/{name}", f"b/{name}", before, after))
    if len(diff) > MAX_DIFF_LENGTH:
        return diff[:MAX_DIFF_LENGTH] + "\n… (diff cut short)\n"
    return diff


def unified(old_name: str, new_name: str, before: str, after: str) -> str:
    old, new = lines_of(before), lines_of(after)
    hunks: list[list[Span]] = []
    for span in changed(old, new):
        if not hunks or span[0].start - hunks[-1][-1][0].stop > 2 * CONTEXT:
            hunks.append([])
        hunks[-1].append(span)
    lines = (line for spans in hunks for line in _hunk(old, new, spans))
    body = "".join(n if n.endswith("\n") else n + "\n\\ No newline at end of file\n" for n in lines)
    return body and f"--- {old_name}\n+++ {new_name}\n{body}"


def _hunk(old: Sequence[str], new: Sequence[str], spans: Sequence[Span]) -> Iterator[str]:
    (a, b), (y, z) = spans[0], spans[-1]
    lead, trail = min(CONTEXT, a.start), min(CONTEXT, len(old) - y.stop)
    at, stop = a.start - lead, y.stop + trail
    yield f"@@ -{_hunk_range(at, stop)} +{_hunk_range(b.start - lead, z.stop + trail)} @@\n"
    for gone, come in spans:
        yield from (f" {line}" for line in old[at : gone.start])
        yield from (f"-{old[i]}" for i in gone)
        yield from (f"+{new[k]}" for k in come)
        at = gone.stop
    yield from (f" {line}" for line in old[at:stop])


def _hunk_range(start: int, stop: int) -> str:
    count = stop - start
    return str(stop) if count == 1 else f"{start + bool(count)},{count}"
