"""The solver's first stage alone, as evidence for a model that writes its own fixes."""

import asyncio
from collections.abc import Sequence

from kthulu.protocol.events import Failure
from kthulu.protocol.trial import Trials
from kthulu.solver import evidence
from kthulu.solver.listing import open_project
from kthulu.solver.suspects import suspects
from kthulu.solver.tests import failing_tests, group
from kthulu.solver.tracing import trace
from kthulu.workspace.guard import Guard

SECONDS = 60


async def locate(failures: Sequence[Failure], guard: Guard, trials: Trials) -> str:
    """Returns the likeliest places with their values, or nothing if there are none."""
    project = await asyncio.to_thread(open_project, guard, unasked=True)
    tests = await asyncio.to_thread(failing_tests, failures, project)
    traced = await trace(group(tests, failures, project), project, trials, SECONDS, {})
    rows = [
        f"{each.piece.path}:{each.piece.start + 1} {each.piece.title}\n  {evidence.values(each)}"
        for each in await asyncio.to_thread(suspects, failures, project, traced)
    ]
    basis = "what the failing and the passing tests ran" if traced.failing else "the tests' names"
    heading = f"The likeliest causes first, judged by {basis}:"
    return "\n".join([heading, *map(str.rstrip, rows)]) if rows else ""
