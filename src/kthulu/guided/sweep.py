"""Tries the usual corrections on suspect code, on a scratch copy, against the failing tests.

Tests run in a fraction of the time that a small model takes for one guess. What does not mend them
still shows which code the failure depends on.
"""

import asyncio
import keyword
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

from kthulu.guided import code, slips
from kthulu.guided.locate import stems
from kthulu.guided.project import Piece, Project
from kthulu.protocol.events import Event, Progress
from kthulu.protocol.trial import Trials

SECONDS = 30
SLOWEST_TESTS = 8
IDLE = 4
"""After this many changes to a line without an effect on the failures, it is left alone."""
MOST_SUSPECTS, MOST_KIN, LONGEST_LINE = 16, 10, 200
_RESERVED = {*keyword.kwlist, "self", "cls", "this", "const", "let", "var", "function"}


class Guess(NamedTuple):
    rank: int
    piece: Piece
    at: int
    line: str

    def applied(self, project: Project) -> str:
        lines = project.text(self.piece.path).split("\n")
        lines[self.piece.start + self.at] = self.line
        return "\n".join(lines)


class Swept(NamedTuple):
    mend: Guess | None = None
    unrelated: frozenset[Piece] = frozenset()
    """No change to these made any difference to the failures."""


class Sweep:
    def __init__(self, project: Project, trials: Trials, emit: Callable[[Event], object]) -> None:
        self._project, self._trials, self._emit = project, trials, emit
        self._before: Mapping[str, str] = {}
        self._wanted: set[str] = set()
        self._limit = 0.0
        self._tried = Counter[tuple[Piece, int]]()
        self._related: set[tuple[Piece, int]] = set()

    async def run(self, suspects: Sequence[Piece], failing: str) -> Swept:
        """`failing` names the tests to mend; `suspects` has the likeliest first."""
        self._emit(Progress("Trying small corrections"))
        emptied = {piece.path: "" for piece in suspects}
        started = time.monotonic()
        before, without = await asyncio.gather(
            *(self._trials.failures(files, SLOWEST_TESTS) for files in ({}, emptied))
        )
        self._before, self._limit = before or {}, 1 + 2 * (time.monotonic() - started)
        self._wanted = {name for name in self._before if name in failing}
        if not self._wanted or before == without:  # then the tests do not load the copy
            return Swept()
        guesses = await asyncio.to_thread(_guesses, suspects[:MOST_SUSPECTS], self._project)
        mend, deadline = None, started + SECONDS
        for _, alike in groupby(guesses, lambda guess: guess.rank):
            if mend := await self._first(list(alike), deadline, len(guesses)):
                break
        tried = Counter(piece for piece, _ in self._tried.elements())
        idle = {piece for piece, count in tried.items() if count >= IDLE}
        return Swept(mend, frozenset(idle - {piece for piece, _ in self._related}))

    async def _first(self, guesses: list[Guess], deadline: float, total: int) -> Guess | None:
        waiting, mends = iter(guesses), list[Guess]()

        async def lane() -> None:
            while not mends and time.monotonic() < deadline and (guess := next(waiting, None)):
                if await self._mends(guess):
                    mends.append(guess)
                self._emit(Progress("Trying small corrections", self._tried.total(), total))

        await asyncio.gather(*(lane() for _ in range(self._trials.lanes)))
        return min(mends, key=guesses.index, default=None)

    async def _mends(self, guess: Guess) -> bool:
        piece, place = guess.piece, (guess.piece, guess.at)
        if guess.rank > slips.LIKELY and self._tried[place] >= IDLE and place not in self._related:
            return False
        if not code.parses(piece.path, text := guess.applied(self._project)):
            return False
        after = await self._trials.failures({piece.path: text}, self._limit)
        self._tried[place] += 1
        if after is None or any(after.get(name) != self._before[name] for name in self._wanted):
            self._related.add(place)
        return after is not None and after.keys() <= self._before.keys() - self._wanted


def _guesses(suspects: Sequence[Piece], project: Project) -> list[Guess]:
    found: dict[tuple[Piece, int, str], int] = {}
    for piece in suspects:
        lines, kin = piece.text.split("\n"), list(_kin(piece, project))
        signature = piece.kind == "function" and len(lines) > 1
        for at in code.statements(piece.text):
            if len(lines[at]) <= LONGEST_LINE:
                own = [] if signature and not at else kin
                for rank, line in slips.corrections(lines[at], PurePath(piece.path).suffix, own):
                    found.setdefault((piece, at, line), rank)
    return sorted((Guess(rank, *key) for key, rank in found.items()), key=lambda each: each.rank)


def _kin(piece: Piece, project: Project) -> Iterator[tuple[int, list[str]]]:
    """Names that are easily taken for each other: most easily, when they look alike."""
    text, neighbours = piece.text + project.text(piece.path), project.pieces(piece.path)
    parameters = re.findall(r"[(,]\s*\**(\w+)(?=\s*[,)=:])", piece.text.partition("\n")[0])
    bound = re.findall(r"(?<![.\w])([a-z]\w*)(?=(?:, \w+)* (?:=|in|of) )", piece.text)
    yield slips.POSSIBLE, _some([*parameters, *bound])
    yield slips.POSSIBLE, _some(re.findall(r"\b[A-Z][A-Z_]{2,}\b(?= = )", text))
    for names in (
        re.findall(r"(?<=\w\.)[a-z_]\w*\b(?!\()", text),
        re.findall(r"(?:(?<=\w\[)|(?<=get\())[\"']\w+[\"']", text),
        [each.name for each in neighbours if each.kind == "function" and each != piece],
    ):
        used = [name for name in _some(names, 200) if name in piece.text]
        yield slips.POSSIBLE if names and names[0][0] in "\"'" else slips.UNUSUAL, _some(used)
        for name in used:
            alike = (other for other in _some(names, 200) if stems(other) & stems(name))
            yield from ((slips.POSSIBLE, [name, other]) for other in alike if other != name)
        yield slips.REMOTE, _some([*used, *names])


def _some(names: list[str], most: int = MOST_KIN) -> list[str]:
    return [name for name in dict.fromkeys(names) if name not in _RESERVED][:most]
