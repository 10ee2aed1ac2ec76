"""Ranks the pieces that may be the cause of a failing test."""

import re
from collections import Counter

from kthulu.guided import code
from kthulu.guided.locate import CONSTRUCTORS, rewritable, stems
from kthulu.guided.project import Piece, Project, whole_word
from kthulu.guided.task import Task
from kthulu.workspace.checks.testfiles import is_test

_MANIFEST = re.compile(r"(?:package\.json|pyproject\.toml|setup\.cfg|tox\.ini)$")


def failing_tests(task: Task, project: Project) -> tuple[list[str], list[str]]:
    """Returns the source of the tests that fail, and of the others in their files."""
    tests = [path for path in project.files if is_test(path)]
    sources = [source for path in tests for source in _tests_in(path, project)]
    failed = [source for name, source in sources if name and _is_named(name, task.failure_text)]
    others = [source for name, source in sources if source not in failed]
    return (failed, others) if failed else ([source for _, source in sources[:1]], [])


def _is_named(name: str, failing: str) -> bool:
    """`test_a` is not named by `test_a_empty`."""
    return name in failing and bool(whole_word(name).search(failing))


def _tests_in(path: str, project: Project) -> list[tuple[str, str]]:
    text = project.text(path)
    pattern = r"(?m)^([ \t]*)(?:test|it)\(['\"`](?>(.+?)['\"`],)(?:.*+\n)+?\1\}\)"
    calls = re.finditer(pattern, text)
    found = [(call[2], call[0]) for call in calls]
    found += [
        (p.name, p.text)
        for p in project.pieces(path)
        if p.name.lower().startswith("test") and p.kind == "function"
    ]
    return found or [("", text)] * bool(text.strip())


def suspects(task: Task, project: Project) -> list[Piece]:
    """Returns the code that the failing tests reach. What passing tests reach too ranks lower."""
    failed, passed = failing_tests(task, project)
    frames = re.findall(r"([\w./-]+\.\w+)(?:\", line |:)(\d+)", task.failure_text)
    crashed = [
        piece
        for path, line in frames
        for source in project.sources
        if path.endswith(source)
        for piece in project.pieces(source)
        if piece.start < int(line) <= piece.end and piece.kind != "class"
    ]
    # Python ends with the innermost frame, and most others begin with it.
    innermost = crashed[-1:] if '", line ' in task.failure_text else crashed[:1]
    direct = _reached("\n".join(failed), project)
    reached = dict.fromkeys([*direct, *crashed, *_reached(_fixtures(failed, project), project)])
    cleared = Counter(piece for source in passed[:30] for piece in _reached(source, project))
    clues = stems(task.failure_text + task.text)

    def suspicion(piece: Piece) -> float:
        traced = (piece in crashed) + 2 * (piece in innermost)
        # What only passes a value on, or only holds one, is seldom where it goes wrong.
        logic = min(sum(map(code.operations, code.busiest(piece.text))), 6) / 3
        hinted = len(stems(piece.name) & clues) + 0.3 * len(stems(piece.text) & clues)
        held = piece.kind == "setting"
        alone = 2 / (1 + cleared[piece]) if piece in direct else 1
        return traced + alone + logic + min(hinted, 1) * 0.5 - held

    return sorted((p for p in reached if rewritable(p)), key=suspicion, reverse=True)


def _fixtures(tests: list[str], project: Project) -> str:
    """Returns what the tests' files hold beside tests and imports, which prepares their data."""
    found = []
    for path in filter(is_test, project.files):
        if any(test in (text := project.text(path)) for test in tests):
            for _, source in _tests_in(path, project):
                text = text.replace(source, "")
            found.append(re.sub(r"(?m)^(?:import |from |.*\brequire\().*", "", text))
    return "\n".join(found)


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
