"""Puts what a failing test did into a few lines for a model to read."""

import re
from collections.abc import Sequence

from kthulu.protocol.events import Failure
from kthulu.solver import code
from kthulu.solver.project import Piece
from kthulu.solver.suspects import Suspect
from kthulu.solver.tracing import TestRun

MAX_TEST_LINES, MAX_ERROR_LINES, MAX_VALUES = 16, 5, 6
MAX_TEST_SIZE = 1500
_ERROR = re.compile(r"^E |Error|Exception|!=|[Ee]xpected:|actual:|FAIL ")


def failing_test(test: Piece, runs: Sequence[TestRun]) -> str:
    """Returns the test's source. Of a long one, only what leads up to the failure."""
    lines = test.text.split("\n")
    run = next((run for run in runs if run.test == test.name), TestRun(test.name))
    head = next((n for n, line in enumerate(lines) if f"{test.name}(" in line), 0) * bool(run.line)
    end = run.line - test.start if test.start < run.line <= test.end else head + MAX_TEST_LINES
    while end < len(lines) and not code.is_balanced("\n".join(lines[head:end])):
        end += 1
    lines = [lines[head], *lines[max(head + 1, end - MAX_TEST_LINES) : end]]
    given = f"\nIt is given {_listed(run.arguments)}." if run.arguments else ""
    return code.fenced(test.path, "\n".join(lines)[-MAX_TEST_SIZE:]) + given


def error(failure: Failure) -> str:
    lines = [line for line in failure.lines if _ERROR.search(line)] or failure.lines
    lines = [line for line in lines if not re.match(r"E\s+(?:\?|Differing|\+ +where)", line)]
    bare = dict.fromkeys(re.sub(r"^E\s+", "", line) for line in lines)
    return "\n".join(list(bare)[:MAX_ERROR_LINES])


def values(suspect: Suspect) -> str:
    """Says what the function was given and what came of it; nothing if it was not traced."""
    piece, call = suspect
    if call is None or not call.last_line:
        return ""
    outcome = f"raised {call.error}" if call.error else f"gave {call.result}"
    if (at := suspect.last_line) is not None:
        line = piece.text.split("\n")[at].strip()
        outcome += f" at `{line}`"
    said = f"When it failed, {piece.name}({_listed(call.arguments)}) {outcome}."
    return f"{said} By then: {_listed(call.variables)}." if call.variables else said


def _listed(variables: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in list(variables.items())[-MAX_VALUES:])
