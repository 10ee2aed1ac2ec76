"""Ranks runs on the tasks that all of them attempted, and says which to use."""

from collections.abc import Iterator, Mapping
from math import comb
from typing import NamedTuple

from kthulu.evaluation import statistics
from kthulu.evaluation.results import EvalRun, Result

SIGNIFICANCE = 0.05


class Entry(NamedTuple):
    label: str
    run: str
    results: list[Result]

    @property
    def solved(self) -> int:
        return sum(each.solved for each in self.results)

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.results)


def ranked(runs: Mapping[str, EvalRun]) -> list[Entry]:
    """Orders labelled runs by tasks solved and then by time."""
    shared = sorted(set.intersection(*({r.task for r in run.counted} for run in runs.values())))
    entries = (Entry(k, run.name, [run.results[t] for t in shared]) for k, run in runs.items())
    return sorted(entries, key=lambda each: (-each.solved, each.seconds))


def recommendation(entries: list[Entry]) -> Iterator[str]:
    best, *others = entries
    total, width = len(best.results), max(len(each.label) for each in entries)
    for each in entries:
        rate = statistics.format_rate(each.solved, total)
        solved = f"{each.solved:>{len(str(total))}} of {total}: {rate:<32}"
        yield f"{each.label:<{width}}  {solved} {each.seconds / total:>6.1f} s a task  {each.run}"
    yield ""
    if not best.solved:
        yield "None solved a task, so there is nothing to choose by. Give more --seconds, or try"
        yield "larger models or an easier suite."
        return
    tied = best.solved == others[0].solved
    yield f"Use {best.label}: " + (
        "it is the fastest of those that solved the most." if tied else "it solved the most."
    )
    # The best was picked after the fact, so every pair counts as a comparison (Bonferroni).
    for other in others:
        yield from _against(best, other, comb(len(entries), 2))


def _against(best: Entry, other: Entry, comparisons: int) -> Iterator[str]:
    both = list(zip(best.results, other.results, strict=True))

    def chance(wins: int, losses: int) -> tuple[bool, str]:
        p = min(1.0, comparisons * statistics.two_sided_sign_test(wins, losses))
        is_clear = p < SIGNIFICANCE
        return is_clear, f"which {'is unlikely to' if is_clear else 'may'} be chance (p = {p:.3f})"

    wins = sum(a.solved and not b.solved for a, b in both)
    losses = sum(b.solved and not a.solved for a, b in both)
    solves_more, said = chance(wins, losses)
    if wins or losses:
        yield f"Against {other.label} it wins {wins} and loses {losses}, {said}."
    else:
        yield f"{other.label} solved the same tasks."
    faster = sum(a.seconds < b.seconds for a, b in both)
    slower = sum(a.seconds > b.seconds for a, b in both)
    differs, said = chance(faster, slower)
    ratio = best.seconds / max(other.seconds, 0.01)
    yield f"  It takes {ratio:.2f} times as long: faster on {faster}, slower on {slower}, {said}."
    if differs and slower > faster and ratio > 1 and other.solved and not solves_more:
        yield f"  If time matters more, use {other.label}."
