"""Fixes failing tests: samples different changes, runs each in a copy, and keeps the best."""

import re
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from itertools import count, islice
from typing import NamedTuple

from kthulu.guided import code, rewriting
from kthulu.guided.project import Piece
from kthulu.guided.suspects import failing_tests
from kthulu.guided.writer import Writer
from kthulu.protocol.events import Progress

MAX_SAMPLES = 40
MAX_UNTESTED_SAMPLES = 6
DEFAULT_SECONDS = 180
"""How long the search may take when the user has set no time budget."""
BUDGET_SHARE = 0.8
"""The rest of the user's time budget is left for the edit and the final checks."""


class Fix(NamedTuple):
    path: str
    text: str
    """The file's new content."""


class Search(NamedTuple):
    fix: Fix | None
    tried: int
    """How many different changes were run; 0 where the tests cannot run in a copy."""


async def find_fix(writer: Writer, suspects: Sequence[Piece], budget: float | None) -> Search:
    """Returns the change that fixes the most failing tests and breaks no other.

    Where the tests cannot run in a copy, it returns the first usable change.
    """
    task, trials = writer.task, writer.trials
    started = time.time()
    deadline = task.started + budget * BUDGET_SHARE if budget else started + DEFAULT_SECONDS
    before = await trials.failures({}, max((deadline - started) / 3, 1)) if trials else None
    test_seconds = time.time() - started
    wanted = {failure.id for failure in task.failures}.intersection(before or ())
    if not (trials and before and wanted):
        async with aclosing(_fixes(writer, suspects, MAX_UNTESTED_SAMPLES, deadline)) as fixes:
            return Search(await anext(fixes, None), 0)
    best, fewest_left, tried = None, len(wanted), 0
    async with aclosing(
        _fixes(writer, suspects, MAX_SAMPLES, deadline - 2 * test_seconds)
    ) as fixes:
        async for fix in fixes:
            tried += 1
            writer.asker.emit(Progress(f"Testing change {tried} in a copy"))
            # A small model writes endless loops, and one of them must not use up the time.
            after = await trials.failures({fix.path: fix.text}, 2 + 2 * test_seconds)
            if after is None or not after.keys() <= before.keys():
                continue
            if (left := len(wanted.intersection(after))) < fewest_left:
                best, fewest_left = fix, left
            if not left:
                break
    return Search(best, tried)


async def _fixes(
    writer: Writer, suspects: Sequence[Piece], samples: int, deadline: float
) -> AsyncGenerator[Fix, None]:
    """Yields each different usable change among that many samples, until the deadline."""
    task, project, seen = writer.task, writer.project, set[tuple[str, str]]()
    lines = task.failure_text.splitlines()
    errors = [line for line in lines if re.search(r"Error|!=|[Ee]xpected|actual|FAIL ", line)]
    error = "\n".join(dict.fromkeys(errors or lines))[:300]
    test = next(iter(failing_tests(task, project)[0]), "")[:700]
    for piece, line, number in islice(_schedule(suspects, lines), samples):
        shown_test = f"{code.fenced(piece.path, test)}\n" if test else ""
        problem = f"This test fails because of a bug in `{piece.name}`:\n{shown_test}{error}"
        request = rewriting.request(piece, f"{problem}\nFix the bug.", task, project)
        if line:
            source = code.fenced(piece.path, f"{piece.about}\n{piece.text}".strip("\n"))
            prompt = f"{source}\n{problem}\nFix the bug."
            text = await writer.line(piece, line, prompt, "The bug is in this line:", number)
        else:
            text = await writer.sample(request, number)
        if text is not None and (key := (piece.path, code.essence(piece.path, text))) not in seen:
            seen.add(key)
            yield Fix(piece.path, text)
        if time.time() > deadline:
            return


def _schedule(suspects: Sequence[Piece], output: Sequence[str]) -> Iterator[tuple[Piece, str, int]]:
    """Yields a suspect, one of its lines or "" for all of it, and the number of the sample.

    Samples for one suspect follow each other, since their prompts share a prefix. Each round takes
    in one more suspect.
    """
    quoted = {line.lstrip("> ").strip() for line in output}
    samples_of = {piece: count() for piece in suspects}
    for round_number in count() if suspects else ():
        for piece in suspects[: round_number + 2]:
            number = next(samples_of[piece])
            named = [line for line in piece.text.split("\n")[1:] if line.strip() in quoted - {""}]
            for line in list(dict.fromkeys([*named[:1], *code.busiest(piece.text)])):
                yield piece, line, number
            yield piece, "", 2 * number + 1  # an odd sample first says what it will do
