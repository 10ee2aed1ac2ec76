"""Formats evaluation runs for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from kthulu.evaluation import statistics
from kthulu.evaluation.results import EvalRun, Result
from kthulu.protocol import events as ev
from kthulu.protocol.text import one_line
from kthulu.store import log


def line(result: Result, width: int) -> str:
    if not result.counts:
        why = "" if result.outcome == result.failure else f": {result.outcome}"
        return f"- {result.task:<{width}}  {result.failure}{why}"
    tokens = ""
    if result.tokens_read is not None:
        tokens = f"{result.tokens_read:>7,} read{result.tokens_written:>6,} written"
    mark = "✓" if result.solved else "✗"
    return f"{mark} {result.task:<{width}} {result.seconds:>4.0f} s{tokens}  {result.failure}"


def title(run: EvalRun) -> str:
    setup = run.setup
    other = one_line(setup.agent.strip().partition("\n")[0].lstrip("# "), 60)
    who = other or ("one plain completion" if setup.plain else f"Kthulu {run.kthulu_version}")
    models = ", ".join(dict.fromkeys(each.model for each in run.counted))
    settings = {k: v for k, v in setup.settings.items() if k not in ("model", "base_url")}
    parts = (who, models, msgspec.json.encode(settings).decode() if settings else "")
    return f"{run.name}: {', '.join(filter(None, parts))}"


def summary(run: EvalRun) -> Iterator[str]:
    yield title(run)
    yield from figures(run.counted)
    kinds = Counter(each.kind for each in run.counted)
    if len(kinds) > 1:
        solved = Counter(each.kind for each in run.counted if each.solved)
        yield "By kind   " + ", ".join(f"{k} {solved[k]}/{n}" for k, n in sorted(kinds.items()))
    if left := len(run.remaining):
        yield f"Left      {left} of {len(run.tasks)}: `kthulu eval resume {run.name}` runs them"


def figures(results: Sequence[Result]) -> Iterator[str]:
    if not results:
        return
    total, solved = len(results), sum(each.solved for each in results)
    yield f"Solved    {solved} of {total}: {statistics.format_rate(solved, total)}"
    seconds = sum(each.seconds for each in results)
    per_solved = f", {seconds / solved:.1f} s per solved task" if solved else ""
    yield f"Time      {seconds:,.0f} s, {seconds / total:.1f} s a task{per_solved}"
    if all(each.tokens_read is not None for each in results):
        read = sum(each.tokens_read or 0 for each in results)
        cached = sum(each.tokens_cached or 0 for each in results)
        written = sum(each.tokens_written or 0 for each in results)
        yield f"Tokens    {read:,} read and {cached:,} more from the cache, {written:,} written"
    if failures := Counter(each.failure for each in results if each.failure):
        claimed = sum(each.outcome == "done" for each in results if each.failure)
        kinds = ", ".join(f"{kind} {count}" for kind, count in failures.most_common())
        yield f"Failures  {kinds} ({claimed} ended as if done)"


def task_details(run: EvalRun, task: str) -> Iterator[str]:
    """Yields one task's steps, verdict and changes."""
    folder = run.folder / "tasks" / task
    yield line(run.results[task], 0)
    path = folder / "log.jsonl"
    for event in log.read(path) if path.exists() else ():
        if isinstance(event, ev.ToolStarted):
            yield f"  {event.name} {one_line(event.summary)}"
        elif isinstance(event, ev.ToolResult) and event.is_error:
            yield f"    ✗ {one_line(event.content)}"
    for name in ("verdict.txt", "changes.diff"):
        if (path := folder / name).exists() and (text := path.read_text("utf-8", "replace")):
            yield f"\n{text.strip()}"
    yield f"\nThe records are in {folder}"


def pairs(first: EvalRun, second: EvalRun) -> list[tuple[Result, Result]]:
    others = {each.task: each for each in second.counted}
    return [(each, others[each.task]) for each in first.counted if each.task in others]


def comparison(first: EvalRun, second: EvalRun) -> Iterator[str]:
    """Compares two runs on the tasks that both have a result for."""
    both = pairs(first, second)
    width = max(len(a.task) for a, _ in both)
    yield f"{'':<{width}}  {first.name:<30}  {second.name}"
    for a, b in both:
        yield f"{a.task:<{width}}  {_cell(a):<30}  {_cell(b)}"
    for side, run in enumerate((first, second)):
        yield from ("", title(run), *figures([pair[side] for pair in both]))
    yield from ("", *conclusion(first, second))


def conclusion(first: EvalRun, second: EvalRun) -> Iterator[str]:
    """Says how two runs differ, and whether that may be chance."""
    both = pairs(first, second)
    wins = sum(a.solved and not b.solved for a, b in both)
    losses = sum(b.solved and not a.solved for a, b in both)
    p = statistics.two_sided_sign_test(wins, losses)
    better = f"{(first if wins > losses else second).name} is better"
    yield f"Only {first.name} solved {wins}, and only {second.name} solved {losses}."
    yield f"Sign test, p = {p:.3f}: {better if p < 0.05 else 'that may be chance'}."


def _cell(result: Result) -> str:
    return f"{'✓' if result.solved else '✗'}{result.seconds:>4.0f} s {result.failure}".rstrip()
