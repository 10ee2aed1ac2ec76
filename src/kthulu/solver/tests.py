"""Finds the source of a project's tests, and chooses which of them to run."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kthulu.protocol.events import Failure
from kthulu.solver.project import Piece, Project, whole_word
from kthulu.solver.similarity import scores
from kthulu.workspace.checks.testfiles import is_test

MAX_FAILURES, MAX_RELATED = 12, 50
_JAVASCRIPT_TEST = re.compile(r"(?m)^([ \t]*)(?:test|it)\(['\"`](?>(.+?)['\"`],)(?:.*+\n)+?\1\}\)")


class Group(NamedTuple):
    """Some tests, and the others that are worth running with them."""

    tests: Sequence[Piece]
    paths: Sequence[str]
    """The files to give the test runner."""
    names: Sequence[str]
    related: Sequence[str] = ()
    """Where those files are long, the names of these tests and of the most similar ones."""


def tests_in(path: str, project: Project) -> list[Piece]:
    """A file with no tests of its own, such as a script, is one test without a name."""
    text = project.text(path)
    pieces = project.pieces(path)
    found = [p for p in pieces if p.kind == "function" and p.name.lower().startswith("test")]
    start = at = 0
    for call in _JAVASCRIPT_TEST.finditer(text):
        start, at = start + text.count("\n", at, call.start()), call.start()
        end = start + call[0].count("\n") + 1
        found.append(Piece(path, "function", call[2], "", start, end, call[0]))
    whole = Piece(path, "paragraph", "", "", 0, text.count("\n") + 1, text)
    return found or [whole] * bool(text.strip())


def failing_tests(failures: Sequence[Failure], project: Project) -> list[Piece]:
    """Returns the tests that the failures name, or else the project's first."""
    files = list(filter(is_test, project.files))
    found = (_named_by(failure, files, project) for failure in failures[:MAX_FAILURES])
    tests = list(dict.fromkeys(filter(None, found)))
    return tests or [test for path in files[:1] for test in tests_in(path, project)][:1]


def group(tests: Sequence[Piece], failures: Sequence[Failure], project: Project) -> Group:
    files = list(filter(is_test, project.files))
    own = [path for failure in failures[:MAX_FAILURES] for path in _files_of(failure, files)]
    paths = list(dict.fromkeys(own or (test.path for test in tests)))
    names = [test.title if test.path in paths else test.name for test in tests]
    others = [test for path in paths for test in tests_in(path, project)]
    if len(others) <= MAX_RELATED:
        return Group(tests, paths, names)
    related = list(scores(" ".join(f"{test.title} {test.text}" for test in tests), others))
    return Group(tests, paths, names, [*names, *(test.title for test in related[:MAX_RELATED])])


def _named_by(failure: Failure, files: Sequence[str], project: Project) -> Piece | None:
    """A class may inherit the test from another file."""
    for paths in (_files_of(failure, files), files):
        tests = (test for path in paths for test in tests_in(path, project) if test.name)
        named = [t for t in tests if t.name in failure.id and whole_word(t.name).search(failure.id)]
        if named:
            return max(named, key=lambda test: (test.parent in failure.id, len(test.title)))
    return None


def _files_of(failure: Failure, files: Sequence[str]) -> list[str]:
    return [path for path in files if failure.file and f"/{path}".endswith(f"/{failure.file}")]
