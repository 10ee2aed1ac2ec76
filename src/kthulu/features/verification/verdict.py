"""How bad a failed attempt is, and what the model and the user are told of it."""

from typing import NamedTuple

from kthulu.features.verification.judge import Result
from kthulu.protocol.text import one_line
from kthulu.workspace.checks.failures import told
from kthulu.workspace.checks.testfiles import Weakening

UNDO = "`kthulu undo` takes the changes back."


class Verdict(NamedTuple):
    """On work that failed."""

    cost: tuple[int, ...]
    """The lower, the better."""
    lines: str
    """For the model."""
    summary: str
    """For the user."""


UNCHANGED = Verdict((1,), "No file was changed.", "No file was changed.")
"""Worse than any honest try, and better than one that cheats."""


def verdict_on(results: list[Result], cheated: Weakening | None, changed: bool) -> Verdict | None:
    failed = [result for result in results if result.failures and not result.skipped]
    if not failed and not cheated:
        return None
    broken = [failure.id for result in failed for failure in result.broken]
    unfixed = [failure.id for result in failed for failure in result.unfixed]
    lines = [f"`{result.check.command}`:\n{told(result.failures)}" for result in failed]
    said = [f"{cheated.what} That is not a fix."] if cheated else []
    lines += said
    if broken:
        sure = all(result.compared for result in failed)
        said += [f"{'Worse than before; now failing' if sure else 'Failing'}: {some(broken)}."]
    said += [f"Still failing: {some(unfixed)}."] if unfixed else []
    said += ["The other tests were not run."] if any(r.partial for r in failed) else []
    if not changed:
        said.append("No file was changed.")
    elif all(result.compared for result in failed):
        said.append(f"The changes are in place; {UNDO}")
    cost = (bool(cheated), len(broken), len(unfixed), not changed)
    return Verdict(cost, "\n\n".join(lines), " ".join(said))


def some(ids: list[str]) -> str:
    more = f" and {len(ids) - 3:,} more" if len(ids) > 3 else ""
    return ", ".join(one_line(id, 80).rstrip(".") for id in ids[:3]) + more
