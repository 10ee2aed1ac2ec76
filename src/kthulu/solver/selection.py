"""Chooses among candidates by running them: the tests, then agreement, then the smaller change."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kthulu.protocol.events import Failure
from kthulu.protocol.trial import Trials
from kthulu.solver import code, evidence
from kthulu.solver.candidates import Candidate
from kthulu.solver.project import Piece, Project
from kthulu.solver.tests import Group
from kthulu.solver.tracing import Trace, trace
from kthulu.workspace.checks.testfiles import is_test

WHOLE_SUITE_SECONDS = 10
"""A longer suite is left to the checks that follow the change."""
_LITERAL = re.compile(r"""(?<![\w.])(?:[2-9]|\d[\d.]+)\b|(?<=["'])[^"'\n]{2,}(?=["'])""")
_CONDITION = re.compile(r"==|\bin\b|\bcase\b")


@dataclass(eq=False)
class Tried:
    candidate: Candidate
    result: str = "It could not be tried in a copy."
    fixed: int = 0
    """How many of the tests that are to pass do."""
    is_fix: bool = False
    """All of them do."""
    breaks: bool = False
    copies_the_test: bool = False
    """It tests for a value that stands in the failing test."""
    dropped: str = ""
    """It no longer calls this function of the project, which may only get round a fault there."""
    has_effect: bool = True
    """False if the reproduction fails with it just as before."""
    outputs: tuple[str, ...] = ()
    """What the code gives with it, in the test and for other inputs."""

    @property
    def doubt(self) -> str:
        if self.copies_the_test:
            return "It looks for a value of that test, so it may fit only the test."
        return self.dropped and f"It no longer calls {self.dropped}."


@dataclass
class Judge:
    project: Project
    trials: Trials | None
    deadline: float
    tried: list[Tried] = field(default_factory=list)
    group: Group | None = None
    """The tests that candidates are tried on, where they can run."""
    wanted: set[str] = field(default_factory=set)
    """The failures to fix."""
    places: Sequence[Piece] = ()
    """Of two fixes that do as well, the one whose place comes first here wins."""

    def __post_init__(self) -> None:
        self._votes = Counter[object]()
        self._suite_before: set[str] | None = None
        self._runs_suite = True

    def use(
        self,
        group: Group,
        before: Trace,
        files: Mapping[str, str],
        wanted: set[str],
        *,
        advisory: bool = False,
    ) -> None:
        """If the `wanted` failures are `advisory`, a candidate need fix none."""
        self.group, self._files, self._advisory = group, files, advisory
        self._known = {failure.id for failure in before.failures or ()}
        self.wanted = wanted & self._known
        self._errors_before = self._errors(before.failures or ())
        # A small model writes endless loops, and one of them must not use up the time.
        self._seconds = 3 + 2 * before.seconds

    def is_new(self, candidate: Candidate) -> bool:
        """Counts it as a vote, and returns whether it has yet to be tried."""
        self._votes[candidate.key] += 1
        return self._votes[candidate.key] == 1

    async def add(self, candidate: Candidate) -> Tried:
        tried = Tried(candidate, dropped=self._dropped(candidate))
        if self.group and self.trials:
            await self._run(tried, self.group, self.trials)
        self.tried.append(tried)
        return tried

    def best(self) -> Tried | None:
        """A reproduction only ranks candidates. Failing tests rule out those that fix none."""
        is_strict = bool(self.group) and not self._advisory
        usable = [t for t in self.tried if not t.breaks and (t.fixed or not is_strict)]
        return max(usable, key=self._merit, default=None)

    def agreeing(self, tried: Tried) -> int:
        """Counts the samples that are the same change, or behave the same on other inputs."""
        same = (t for t in self.tried if t is tried or (t.outputs and t.outputs == tried.outputs))
        return sum(self._votes[each.candidate.key] for each in same)

    def is_sure(self, tried: Tried) -> bool:
        """Whether more samples for its place are not worth their time."""
        if not self.group:
            return True
        return not tried.doubt and (
            self.agreeing(tried) > 1 or (tried.is_fix and not self._advisory)
        )

    def _merit(self, tried: Tried) -> tuple[int, ...]:
        """Size counts only among fixes that pass, since the smallest change is often a deletion."""
        by_running = tried.fixed, not tried.copies_the_test, tried.has_effect, not tried.dropped
        place, size = self.places.index(tried.candidate.piece), len(tried.candidate.added)
        return *by_running, -place, self.agreeing(tried), -size * tried.is_fix

    def _dropped(self, candidate: Candidate) -> str:
        gone = code.calls(candidate.piece.text) - code.calls(candidate.written)
        own = (piece for name in sorted(gone) for piece in self.project.defining(name))
        return next((p.name for p in own if p.kind == "function" and not is_test(p.path)), "")

    def _errors(self, failures: Sequence[Failure]) -> tuple[str, ...]:
        errors = (evidence.error(each) for each in failures if each.id in self.wanted)
        return tuple(re.sub(r"0x\w+|(?<=:)\d+", "", error) for error in errors)

    async def _run(self, tried: Tried, group: Group, trials: Trials) -> None:
        """The quickest run comes first, since most candidates fail it."""
        candidate, seconds = tried.candidate, self._seconds
        files = {**self._files, candidate.piece.path: candidate.text}
        for names in [group.related] if self._advisory else [group.names, group.related]:
            failures = await trials.test(files, seconds, group.paths, names)
            if failures is None:
                tried.breaks, tried.result = True, "The tests do not finish with it."
                return
            failing = {failure.id for failure in failures}
            if broken := failing - self._known:
                tried.breaks, tried.result = True, f"It breaks {min(broken)}."
                return
            tried.fixed, errors = len(self.wanted - failing), self._errors(failures)
            tried.has_effect = not errors or errors != self._errors_before
            if not (tried.fixed or self._advisory):
                tried.result = "The tests fail as before."
                return
        tried.is_fix = bool(self.wanted) and tried.fixed == len(self.wanted)
        if (tried.fixed or not self.wanted) and (broken := await self._broken(files, trials)):
            tried.breaks, tried.result = True, f"It breaks {min(broken)}."
            return
        tried.copies_the_test = bool(tried.fixed) and _copies(candidate, group.tests)
        tried.result = self._summary(tried)
        if self.wanted and tried.has_effect and (self._advisory or tried.doubt):
            probed = await trace(
                group, self.project, trials, seconds, files, alone=True, probe=True
            )
            tried.outputs = *errors, *(output for run in probed.failing for output in run.outputs)

    async def _broken(self, files: Mapping[str, str], trials: Trials) -> set[str]:
        """Returns the tests that it breaks in the rest of the suite, if that is quick."""
        seconds = min(WHOLE_SUITE_SECONDS, (self.deadline - time.time()) / 3)
        failures = await trials.test(files, seconds) if self._runs_suite else None
        self._runs_suite = failures is not None
        if not (unknown := {failure.id for failure in failures or ()} - self._known):
            return set()
        if self._suite_before is None:
            self._suite_before = {f.id for f in await trials.test(self._files, 2 * seconds) or ()}
        return unknown - self._suite_before

    def _summary(self, tried: Tried) -> str:
        if not tried.fixed:
            return "It breaks no test that was run."
        what = "the failing tests" if tried.is_fix else f"{tried.fixed} of the failing tests"
        what = "a test that shows the bug" if self._advisory else what
        return f"It passes {what}, and breaks none that was run. {tried.doubt}".rstrip()


def _copies(candidate: Candidate, tests: Sequence[Piece]) -> bool:
    conditions = "\n".join(filter(_CONDITION.search, candidate.added))
    new = set(_LITERAL.findall(conditions)) - set(_LITERAL.findall(candidate.piece.text))
    return any(new.intersection(_LITERAL.findall(test.text)) for test in tests)
