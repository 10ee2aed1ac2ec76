"""The search: reproduce the bug, locate it, try different fixes in a copy, and choose one."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kthulu.protocol import events as ev
from kthulu.protocol.trial import Trials
from kthulu.solver import evidence, reproduction
from kthulu.solver.candidates import Author, Candidate, Send
from kthulu.solver.project import Piece, Project
from kthulu.solver.prompt import Prompt
from kthulu.solver.reproduction import Reproduction
from kthulu.solver.schedule import Schedule
from kthulu.solver.search import named_functions
from kthulu.solver.selection import Judge, Tried
from kthulu.solver.similarity import functions_for
from kthulu.solver.suspects import MAX_SUSPECTS, Suspect, suspects, suspects_by_words, upstream
from kthulu.solver.tests import Group, failing_tests, group
from kthulu.solver.tracing import Trace, trace
from kthulu.workspace.diff import unified_diff

MAX_SAMPLES, MAX_FOR_A_COMPLAINT, MAX_UNTESTED = 200, 16, 6
"""How many fixes may be asked for: for failing tests, with a reproduction, and with neither."""
MAX_REPRODUCTIONS = 3


@dataclass
class Solver:
    prompt: Prompt
    failures: Sequence[ev.Failure]
    """The failing tests to fix. Without any, the prompt is a complaint."""
    project: Project
    trials: Trials | None
    send: Send
    emit: Callable[[ev.Event], object]
    deadline: float
    slots: int = 1
    """How many requests the server runs at once."""

    suspects: list[Suspect] = field(default_factory=list)
    reproduction: Reproduction | None = None
    judge: Judge = field(init=False)

    async def solve(self) -> Candidate | None:
        """Returns the best fix found by the deadline, or by the time the user skips the rest."""
        self.judge = Judge(self.project, self.trials, self.deadline)
        search = self._search_in_time()
        await (self.trials.skippable(search) if self.trials else search)
        if (best := self.judge.best()) is None:
            return None
        self.emit(self._event(best, chosen=True))
        self.emit(self._confidence(best))
        return best.candidate

    async def _search_in_time(self) -> None:
        search = asyncio.ensure_future(self._search())
        try:
            await asyncio.wait([search], timeout=self.deadline - time.time())
            if search.done():
                search.result()
        finally:
            search.cancel()
            await asyncio.gather(search, return_exceptions=True)

    async def _search(self) -> None:
        problem = await (self._locate_failure() if self.failures else self._locate_complaint())
        places = self._places()
        authors = {each.piece: Author(self.send, self.project, problem, each) for each in places}
        schedule = await asyncio.to_thread(self._schedule, places)

        async def work() -> None:
            while piece := schedule.next():
                self._show(f"Writing fix {len(self.judge.tried) + 1}")
                candidate = await authors[piece].write()
                is_new = candidate is not None and self.judge.is_new(candidate)
                schedule.repeats = 0 if is_new else schedule.repeats + 1
                if candidate and is_new:
                    self._show(f"Testing a fix for {piece.name or piece.path}")
                    self.emit(self._event(await self.judge.add(candidate)))

        workers = [asyncio.ensure_future(work()) for _ in range(max(self.slots, 1))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    def _places(self) -> Sequence[Suspect]:
        """Where no test can tell, a change to a less likely place more often harms than helps."""
        if self.failures:
            return self.suspects
        is_traced = any(each.call for each in self.suspects)
        others = self.suspects[1:] if self.reproduction else ()
        return [*self.suspects[:1], *(each for each in others if each.call or not is_traced)]

    def _schedule(self, places: Sequence[Suspect]) -> Schedule:
        """Only the project's own tests can show that a fix elsewhere is as good."""
        has_tests = bool(self.failures and self.judge.group)
        samples = MAX_FOR_A_COMPLAINT if self.reproduction else MAX_UNTESTED
        pieces = [each.piece for each in places]
        is_named = not set(pieces).isdisjoint(named_functions(self.prompt, self.project))
        if looks_upstream := has_tests and not is_named:
            pieces.sort(key=lambda piece: len(upstream(piece, places)))
        self.judge.places = pieces
        return Schedule(places, self.judge, MAX_SAMPLES if has_tests else samples, looks_upstream)

    async def _locate_failure(self) -> str:
        """Finds the suspects, and returns the problem as the model is to read it."""
        tests, traced = failing_tests(self.failures, self.project), Trace()
        self._show("Tracing the failing tests")
        chosen = group(tests, self.failures, self.project)
        if tests:
            traced = await self._trace(chosen, {})
        wanted = {failure.id for failure in self.failures}
        if any(failure.id in wanted for failure in traced.failures or ()):
            self.judge.use(chosen, traced, {}, wanted)
        self.suspects = await asyncio.to_thread(
            suspects, self.failures, self.project, traced, prompt=self.prompt
        )
        shown = evidence.failing_test(tests[0], traced.failing) if tests else ""
        return f"This test fails:\n{shown}\n{evidence.error(self.failures[0])}"

    async def _locate_complaint(self) -> str:
        by_words = await asyncio.to_thread(functions_for, self.prompt, self.project)
        self.suspects = [Suspect(piece) for piece in by_words][:MAX_SUSPECTS]
        problem = f"A user reports this bug:\n{self.prompt.text}"
        if not (by_words and self.trials):
            return problem
        likeliest = self.suspects[0].piece
        like = await asyncio.to_thread(reproduction.examples, self.prompt, likeliest, self.project)
        if not like:
            return problem
        failure = await self._reproduce(like)
        found = self.reproduction
        files = {found.test.path: found.text} if found else {}
        project = self.project.variant(files)
        chosen = group([found.test] if found else like, (), project)
        traced = await self._trace(chosen, files)
        if traced.failures is not None:
            self.judge.use(chosen, traced, files, {failure.id} if failure else set(), advisory=True)
        if not (found and failure):
            self.suspects = await asyncio.to_thread(suspects_by_words, by_words, project, traced)
            return problem
        self.suspects = await asyncio.to_thread(suspects, [failure], project, traced, by_words)
        # The model gets its values and not its text: what it expects may be wrong, and a fix that
        # passes it unseen is better evidence.
        return problem

    async def _reproduce(self, like: Sequence[Piece]) -> ev.Failure | None:
        for number in range(MAX_REPRODUCTIONS):
            self._show("Reproducing the bug")
            made = await reproduction.write(
                self.send, self.prompt, self.suspects[0].piece, like, self.project, 0.4 * number
            )
            if made is None:
                continue
            test = made.test
            alone = Group([test], [test.path], [test.title])
            traced = await self._trace(alone, {test.path: made.text}, alone=True)
            own = (each for each in traced.failures or () if reproduction.NAME in each.id)
            failure = next(own, None)
            if failure and reproduction.shows_the_bug(self.prompt, failure, traced):
                self.reproduction = made
                return failure
        return None

    async def _trace(
        self, chosen: Group, files: Mapping[str, str], *, alone: bool = False
    ) -> Trace:
        if self.trials is None:
            return Trace()
        seconds = max((self.deadline - time.time()) / (10 if alone else 3), 1)
        return await trace(chosen, self.project, self.trials, seconds, files, alone=alone)

    def _show(self, activity: str) -> None:
        self.emit(ev.Progress(activity, skippable=self.trials is not None))

    def _event(self, tried: Tried, *, chosen: bool = False) -> ev.Candidate:
        piece, text = tried.candidate.piece, tried.candidate.text
        diff = unified_diff(piece.path, self.project.text(piece.path), text)
        place, number = f"{piece.path}: {piece.title}", self.judge.tried.index(tried) + 1
        return ev.Candidate(number, place, tried.candidate.diagnosis, diff, tried.result, chosen)

    def _confidence(self, best: Tried) -> ev.Notice:
        """Says what the choice rests on, and offers the reproduction as a regression test."""
        total, agreeing = len(self.judge.tried), self.judge.agreeing(best)
        said = f"Chose 1 of {total} different fixes." if total > 1 else "The model wrote one fix."
        said += f" {best.result}" + f" {agreeing} samples agree." * (agreeing > 1)
        if self.failures and best.is_fix and not best.doubt:
            return ev.Notice(said)
        if self.reproduction and best.is_fix:
            test = self.reproduction.test
            said += (
                f" The model wrote that test itself. To keep it, add to {test.path}:\n{test.text}"
            )
        elif not self.failures:
            said += " It is not checked that this fixes the bug."
        return ev.Notice(said, "warning")
