"""Formats training runs and comparisons for the terminal."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kthulu.evaluation import statistics
from kthulu.training.overview import Comparison, Overview, Point, TrainingRun, downsample

if TYPE_CHECKING:
    from kthulu.training.cards import Fit

_BARS, _WIDTH = "▁▂▃▄▅▆▇█", 40
_MARKS = {True: "✓", False: "✗", None: "-"}


def status(found: Overview) -> Iterator[str]:
    for each in found.deployed:
        yield f"Deployed: {each.adapter} for {each.base}, since {_when(each.since)}. {each.problem}"
    if not found.deployed:
        yield "No adapter is deployed."
    if not found.runs:
        yield "Nothing has been trained yet. `kthulu train run` begins."
        return
    yield ""
    width = max(len(run.name) for run in found.runs)
    for run in found.runs:
        steps = f"{run.step}/{run.steps} steps" if run.steps else ""
        data = f"{run.data.training:>6,} examples"
        yield f"{run.name:<{width}}  {run.state:<11} {data} {steps:>15}  {run.base}"
        if run.comparison:
            yield f"{'':<{width}}  {run.comparison.reason}"
    if found.history:
        yield ""
    for change in found.history[:8]:
        yield f"{_when(change.at)}  {change.action} {change.adapter}. {change.note}"


def cards(fits: "Sequence[Fit]") -> Iterator[str]:
    yield "The longest example that trains on each card, in tokens (estimated, default settings):"
    width = max(len(each.model) for each in fits)
    yield " " * width + "".join(f"  {card}" for card in fits[0].tokens)
    for each in fits:
        cells = (
            (f"{n // 1000}k" if n else "-").rjust(len(card)) for card, n in each.tokens.items()
        )
        yield "  ".join([each.model.ljust(width), *cells])


def run(found: TrainingRun) -> Iterator[str]:
    data = found.data
    yield f"{found.name}: {found.state}, at step {found.step} of {found.steps}. {found.detail}"
    yield f"Base        {found.base}"
    yield f"Data        {data.training:,} examples, and {data.held_back} held back"
    yield from (f"            dropped {each.count:,} {each.reason}" for each in data.dropped)
    yield "Settings    " + ", ".join(f"{s.key} {s.value}" for s in found.settings if s.value)
    yield from curves(found)
    if kept := [f"{c.step}{' (the adapter)' * c.chosen}" for c in found.checkpoints if c.kept]:
        yield f"Checkpoints {', '.join(kept)}"
    if found.comparison:
        yield ""
        yield from comparison(found.comparison)


def curves(found: TrainingRun) -> Iterator[str]:
    if found.loss:
        first, last = found.loss[0].loss, found.loss[-1].loss
        yield f"Loss        {first:.3f} {_sparkline(found.loss)} {last:.3f}"
    if found.held_back_loss:
        yield "Held back   " + ", ".join(f"{p.loss:.3f} at {p.step}" for p in found.held_back_loss)


def comparison(found: Comparison) -> Iterator[str]:
    sides = list(dict.fromkeys(each.side for each in found.scores))
    differing = [row for row in found.tasks if len({getattr(row, side) for side in sides}) > 1]
    if found.scores:
        yield "In the first round:"
    if differing:
        width = max(len(row.task) for row in differing)
        yield f"{'':<{width + 10}}" + "".join(f"  {side:<9}" for side in sides)
        for row in differing:
            marks = "".join(f"  {_MARKS[getattr(row, side)]:<9}" for side in sides)
            yield f"{row.suite:<8}  {row.task:<{width}}{marks}"
        yield ""
    for part in found.sources:
        yield _score(part.source, part.side, part.solved, part.total) + (
            "" if part.decides else ", only reported"
        )
    shown = {(part.side, part.total) for part in found.sources if part.decides}
    for each in found.scores:
        if each.suite == "general" or (each.side, each.total) not in shown:
            yield _score(each.suite, each.side, each.solved, each.total)
    yield f"{'Passed' if found.passed else 'Refused'}. {found.reason}"


def _score(tasks: str, side: str, solved: int, total: int) -> str:
    return f"{tasks:<12}  {side:<9} {solved:>4} of {total}: {statistics.format_rate(solved, total)}"


def _sparkline(points: Sequence[Point]) -> str:
    means = [each.loss for each in downsample({p.step: p.loss for p in points}, _WIDTH)]
    low, span = min(means), max(means) - min(means) or 1
    return "".join(_BARS[int((mean - low) / span * 7.99)] for mean in means)


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
