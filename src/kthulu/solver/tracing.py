"""Runs tests in a copy, and returns which functions each one ran."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from kthulu.protocol.events import Failure
from kthulu.protocol.trial import Trials
from kthulu.solver import tracer
from kthulu.solver.project import Piece, Project
from kthulu.solver.tests import Group


class Call(Struct):
    """A function's part in one test. The values are those of its last call."""

    path: str
    line: int
    is_entry: bool = False
    """The test itself called it."""
    lines: list[int] = field(default_factory=list)
    arguments: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    result: str = ""
    error: str = ""
    last_line: int = 0
    ended: int = 0
    """This is higher for a call that ended later in the test."""

    def piece(self, project: Project) -> Piece | None:
        around = (p for p in project.pieces(self.path) if p.start < self.line <= p.end)
        return next((piece for piece in around if piece.kind == "function"), None)


class TestRun(Struct):
    test: str
    raised: bool = False
    line: int = 0
    """The line of the test that last raised an exception."""
    arguments: dict[str, str] = field(default_factory=dict)
    functions: list[Call] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """What the functions that it called give for other inputs."""


class Trace(NamedTuple):
    failures: Sequence[Failure] | None = None
    """None if the tests did not finish."""
    failing: Sequence[TestRun] = ()
    passing: Sequence[TestRun] = ()
    seconds: float = 0


async def trace(
    group: Group,
    project: Project,
    trials: Trials,
    seconds: float,
    files: Mapping[str, str],
    *,
    alone: bool = False,
    probe: bool = False,
) -> Trace:
    """Runs the group's tests `alone`, or with the related ones. `files` replaces some texts."""
    names, traced = [test.name for test in group.tests], dict(files)
    for path in group.paths:
        text = files.get(path) or project.text(path)
        traced[path] = f"{text}\n{_tracer(path, text, group, probe)}\n"
    started = time.monotonic()
    failures = await trials.test(
        traced, seconds, group.paths, group.names if alone else group.related
    )
    runs = []
    for line in trials.take(tracer.OUTPUT).splitlines():
        with suppress(msgspec.DecodeError):  # the tests may have been stopped as it was written
            runs.append(msgspec.json.decode(line, type=TestRun))
    # A test with parameters runs several times, and may pass for some of them.
    named = [run for run in runs if run.test in names]
    failing = [run for run in named if run.raised and not probe] or named
    passing = [run for run in runs if run.test and run not in failing]
    seconds_taken = time.monotonic() - started
    if passing and not (failing or alone):  # an earlier test has hung, or has ended the tracing
        failing = [*(await trace(group, project, trials, seconds, files, alone=True)).failing]
    return Trace(failures, failing, passing, seconds_taken)


def _tracer(path: str, text: str, group: Group, probe: bool) -> str:
    """Returns the code to append to a test file; none for a language that has no tracer."""
    source = Path(tracer.__file__)
    if path.endswith(".py"):
        test_files = [*group.paths, *(test.path for test in group.tests)]
        arguments = path, test_files, [test.name for test in group.tests], probe
        start = f"own['start'](__file__, *{arguments!r})"
        return f"(lambda own: exec({source.read_text()!r}, own) or {start})({{}})"
    is_node_test = "node:test" in text
    if path.endswith((".js", ".mjs", ".cjs")) or is_node_test:
        script = source.with_suffix(".js").read_text()
        return script.replace("USES_NODE_TEST", str(is_node_test).lower())
    return ""
