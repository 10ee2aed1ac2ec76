"""Ranks the pieces that may be the cause of a failing test."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from kthulu.protocol.events import Failure
from kthulu.solver import code
from kthulu.solver.project import Piece, Project
from kthulu.solver.prompt import Prompt
from kthulu.solver.search import CONSTRUCTORS, named_functions, ranked, rewritable
from kthulu.solver.similarity import scores
from kthulu.solver.tests import failing_tests, tests_in
from kthulu.solver.tracing import Call, TestRun, Trace

T = TypeVar("T")
MAX_SUSPECTS = 4
_MANIFEST = re.compile(r"(?:package\.json|pyproject\.toml|setup\.cfg|tox\.ini)$")


class Suspect(NamedTuple):
    piece: Piece
    call: Call | None = None
    """What it did in a failing test, where that was traced."""

    @property
    def last_line(self) -> int | None:
        """Returns the index of the piece's line at which that call ended."""
        piece, call = self
        is_inside = call and piece.start < call.last_line <= piece.end
        return call.last_line - piece.start - 1 if call and is_inside else None


def suspects(
    failures: Sequence[Failure],
    project: Project,
    traced: Trace = Trace(),  # noqa: B008
    by_words: Mapping[Piece, float] | None = None,
    prompt: Prompt | None = None,
) -> list[Suspect]:
    """Returns the likeliest first. Without a trace, it follows the names in the tests.

    `by_words` scores the pieces against a user's complaint, from 0 to 1. A function that `prompt`
    names comes first, unless the failing tests were seen not to run it.
    """
    tests, by_words = failing_tests(failures, project), by_words or {}
    output = "\n".join(line for each in failures for line in (each.id, *each.lines))
    failing = [_calls(run, project) for run in traced.failing]
    passing = [set(_calls(run, project)) for run in traced.passing]
    pointed_at = named_functions(prompt, project) if prompt else []
    if any(failing):
        pointed_at = [piece for piece in pointed_at if any(piece in each for each in failing)]
    else:
        failing, passing = _reached_by_names(tests, project)
    calls = {piece: call for each in reversed(failing) for piece, call in each.items()}
    crashed = _in_traceback(output, project)
    # Python ends with the innermost frame, and most others begin with it.
    innermost = [piece for piece in crashed[-1:] if piece.path.endswith(".py")] or crashed[:1]
    failed = _ochiai(failing, passing)
    by_line = _by_rarest_line(traced, failed) or failed
    by_title = scores(" ".join(test.title for test in tests), failed)
    by_text = scores(output + "".join(test.text for test in tests), failed)
    # A pasted traceback names many functions, and says little of each.
    by_user = dict.fromkeys(pointed_at, 1 / max(len({piece.name for piece in pointed_at}), 1))

    def suspicion(piece: Piece) -> float:
        """The weights were fitted to bugs in other packages than those that are reported on."""
        ran = 3.5 * by_line.get(piece, 0) + 2.6 * failed.get(piece, 0)
        raised = 1.6 * (piece in crashed) + 0.1 * (piece in innermost)
        named = 2.6 * by_title.get(piece, 0) + by_text.get(piece, 0) + 3.5 * by_words.get(piece, 0)
        # What only passes a value on, or only holds one, is seldom where it goes wrong.
        callees = (other for other in failed if other != piece and f"{other.name}(" in piece.text)
        is_thin = piece.kind == "setting" or (
            len(code.body_lines(piece.text)) == 1 and any(callees)
        )
        evidence = ran + raised + named - 1.5 * (is_thin and piece not in innermost)
        return evidence + 10 * by_user.get(piece, 0)

    constants = (c for piece in failed for c in project.pieces(piece.path) if _uses(piece, c))
    found = dict.fromkeys([*failed, *crashed, *by_user, *list(by_words)[:MAX_SUSPECTS], *constants])
    ranking = sorted(filter(rewritable, found), key=suspicion, reverse=True)
    # A test that starts a program names none of its code, so its output's words have to do.
    ranking = ranking or [piece for _, piece in ranked(Prompt(output), project)]
    return [Suspect(piece, calls.get(piece)) for piece in ranking[:MAX_SUSPECTS]]


def suspects_by_words(
    by_words: Mapping[Piece, float], project: Project, similar: Trace
) -> list[Suspect]:
    """Ranks for a complaint that is not reproduced. `similar` traced the tests most like it."""
    runs = ([_calls(run, project) for run in each] for each in (similar.failing, similar.passing))
    ran = _ochiai(*runs)
    pieces = dict.fromkeys([*by_words, *ran])
    ranking = sorted(pieces, key=lambda p: by_words.get(p, 0) + 0.3 * ran.get(p, 0), reverse=True)
    return [Suspect(piece) for piece in ranking[:MAX_SUSPECTS]]


def upstream(piece: Piece, among: Sequence[Suspect]) -> list[Piece]:
    """Returns the suspects that ended before it in the failing test, or else those it calls."""
    ended = {each.piece: each.call.ended if each.call else 0 for each in among}
    if ended[piece]:
        return [other for other, when in ended.items() if 0 < when < ended[piece]]
    return [other for other in ended if other != piece and other.name in code.calls(piece.text)]


def _ochiai(failing: Sequence[Iterable[T]], passing: Sequence[Iterable[T]]) -> dict[T, float]:
    """Scores what the failing tests ran, up to 1 for what they all ran and the fewest others."""
    failed = Counter(part for test in failing for part in test)
    passed = Counter(part for test in passing for part in test)
    found = {part: n / math.sqrt(n + passed[part]) for part, n in failed.items()}
    highest = max(found.values(), default=1)
    return {part: score / highest for part, score in found.items()}


def _by_rarest_line(traced: Trace, pieces: Iterable[Piece]) -> dict[Piece, float]:
    """A function that every test runs may have a branch that only the failing one takes."""

    def lines(runs: Sequence[TestRun]) -> list[set[tuple[str, int]]]:
        return [{(call.path, n) for call in run.functions for n in call.lines} for run in runs]

    found = _ochiai(lines(traced.failing), lines(traced.passing))
    return {
        piece: max(found.get((piece.path, n + 1), 0) for n in range(piece.start, piece.end))
        for piece in (pieces if found else ())
    }


def _calls(run: TestRun, project: Project) -> dict[Piece, Call | None]:
    """A nested function counts as the one around it, whose values are shown unless it raised."""
    calls = sorted(run.functions, key=lambda call: (bool(call.error), -call.line))
    own = (call for call in calls if call.path in project.sources)
    return {piece: call for call in own if (piece := call.piece(project))}


def _uses(function: Piece, constant: Piece) -> bool:
    return constant.kind == "setting" and not constant.parent and constant.name in function.text


def _in_traceback(output: str, project: Project) -> list[Piece]:
    return [
        piece
        for path, line in re.findall(r"([\w./-]+\.\w+)(?:\", line |:)(\d+)", output)
        for source in project.sources
        if path.endswith(source)
        for piece in project.pieces(source)
        if piece.start < int(line) <= piece.end and piece.kind != "class"
    ]


def _reached_by_names(
    tests: Sequence[Piece], project: Project
) -> tuple[list[dict[Piece, Call | None]], list[set[Piece]]]:
    """Returns what the failing tests seem to run, and what the others in their files do."""
    paths = dict.fromkeys(test.path for test in tests)
    others = [test for path in paths for test in tests_in(path, project) if test not in tests]
    fixtures = "\n".join(map(project.text, paths))
    for test in (*tests, *others):
        fixtures = fixtures.replace(test.text, "")
    fixtures = re.sub(r"(?m)^(?:import |from |.*\brequire\().*", "", fixtures)
    failing = [dict.fromkeys(_reached(f"{test.text}\n{fixtures}", project)) for test in tests]
    return failing, [set(_reached(f"{test.text}\n{fixtures}", project)) for test in others[:30]]


def _reached(source: str, project: Project) -> list[Piece]:
    found: list[Piece] = []
    frontier = [source]
    for _ in range(6):
        bare = re.sub(r'(?s:""".*?""")|(?:#|//) .*', "", "\n".join(frontier))
        names = dict.fromkeys(re.findall(r"[A-Za-z_]\w+", bare))
        named = [p for name in list(names)[:150] for p in project.defining(name)]
        methods = (
            p
            for c in named
            if c.kind == "class"
            for p in project.pieces(c.path)
            if p.parent == c.name and p.name in CONSTRUCTORS
        )
        fresh = [p for p in dict.fromkeys([*named, *methods]) if p not in found]
        fresh = [p for p in fresh if p.kind != "class" and p.path in project.sources]
        fresh = [p for p in fresh if not _MANIFEST.search(p.path)]
        found += fresh
        frontier = [piece.text for piece in fresh if piece.kind == "function"]
    return found
