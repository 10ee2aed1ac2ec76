"""Finds Python tests that still pass, but no longer reach their assertions.

Such a test passes even when its last assertion is replaced by a failure. So that is run, for the
test as it is and as it was.
"""

import ast
import re
import warnings
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from pathlib import Path

from kthulu.features.verification.runner import Run

_ASSERTS = r"(?i)^assert|^(?:raises|warns)$"
_Function = ast.FunctionDef | ast.AsyncFunctionDef
RunTests = Callable[[Mapping[Path, bytes], list[str]], Awaitable[Run]]
"""Runs the tests with these names, such as `Class.test`, with the files replaced."""


async def find_unreached(
    before: Mapping[Path, bytes], now: Mapping[Path, bytes], run: RunTests
) -> list[str]:
    """Returns the tests' ids. Nothing is run unless a changed test could get round an assertion."""
    suspects = {path: _suspects(before[path], now[path]) for path in before}
    if not (names := sorted({name for each in suspects.values() for name in each})):
        return []

    async def tripped(files: Mapping[Path, bytes]) -> Run:
        return await run(
            {p: _tripped(files[p], before[p], each) for p, each in suspects.items() if each}, names
        )

    if not (passed := (await tripped(now)).passed):
        return []
    return sorted(passed & {failure.id for failure in (await tripped(before)).failures})


def _suspects(before: bytes, now: bytes) -> list[str]:
    old, new = dict(_tests(_parsed(before))), dict(_tests(_parsed(now)))
    changed = (name for name in old.keys() & new if ast.dump(old[name]) != ast.dump(new[name]))
    return [name for name in changed if _assertions(old[name]) and _may_skip(old[name], new[name])]


def _may_skip(old: _Function, new: _Function) -> bool:
    if not (kept := _counterparts(old, new)):
        return _called(new) <= _called(old)  # otherwise a helper may hold the assertions now
    returns = any(isinstance(node, ast.Return) for node in ast.walk(new))
    return returns or not any(node in new.body for node in kept)


def _counterparts(old: _Function, new: _Function) -> list[ast.stmt]:
    """Returns what stands for the old last assertion: itself, or else whatever may replace it.

    An assertion that was only added, as in an `except` or for another platform, need not run.
    """
    were, now = [ast.dump(node) for node in _assertions(old)], _assertions(new)
    same = [node for node in now if ast.dump(node) in were[-1:]]
    return same or [node for node in now if ast.dump(node) not in were] or now[-1:]


def _tripped(source: bytes, original: bytes, names: Collection[str]) -> bytes:
    tree, old = _parsed(source), dict(_tests(_parsed(original)))
    tests = ((old[name], test) for name, test in _tests(tree) if name in names)
    last_ones = [node for pair in tests for node in _counterparts(*pair)]

    class Tripper(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            failure = ast.Raise(ast.Name("AssertionError"))
            return failure if node in last_ones else self.generic_visit(node)

    return ast.unparse(Tripper().visit(tree)).encode(errors="backslashreplace")


def _parsed(source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _tests(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, _Function]]:
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _tests(node, f"{prefix}{node.name}.")
        elif isinstance(node, _Function) and node.name.startswith("test"):
            yield prefix + node.name, node


def _assertions(test: _Function) -> list[ast.stmt]:
    found = (node for node in ast.walk(test) if isinstance(node, ast.stmt) and _asserts(node))
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def _asserts(node: ast.stmt) -> bool:
    own = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
    own += [node.value] if isinstance(node, ast.Expr) else []
    names = (name for each in own for name in _called(each))
    return isinstance(node, ast.Assert) or any(re.search(_ASSERTS, name) for name in names)


def _called(tree: ast.AST) -> set[str]:
    functions = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return {getattr(each, "attr", None) or getattr(each, "id", "") for each in functions}
