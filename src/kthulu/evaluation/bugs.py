"""Makes tasks of real bugs, by putting one function back as an earlier release had it.

The bug, the fix and the tests are all by the package's own authors, and none of them is shipped.
"""

import ast
import glob
import tomllib
import warnings
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.evaluation.releases import VENV, Release
from kthulu.evaluation.task import Origin, Task, as_text, texts_under
from kthulu.protocol.errors import UsageError

SECONDS = 180
_CHECK = "import pytest\n\nif status := pytest.main({arguments!r}):\n    raise SystemExit(status)"


class Bug(Struct, frozen=True, forbid_unknown_fields=True):
    function: str
    """This is written `PATH::DOTTED_NAME`."""
    version: str
    """This release has the bug."""
    tests: tuple[str, ...]
    """These fail because of it."""
    complaint: str = ""
    """With a complaint, the tests are hidden."""


class Package(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    version: str
    bugs: tuple[Bug, ...]
    tests: str = "tests"
    test_needs: tuple[str, ...] = ()
    pytest_settings: str = ""
    unreliable: tuple[str, ...] = ()
    """These tests do not judge, since they depend on the clock or the machine."""

    @property
    def release(self) -> Release:
        earlier = tuple(sorted({bug.version for bug in self.bugs}))
        settings = f"[pytest]\ntestpaths = {self.tests}\n{self.pytest_settings}"
        return Release(self.name, self.version, settings, self.test_needs, earlier)


def packages(listing: Path) -> list[Package]:
    return msgspec.convert(tomllib.loads(listing.read_text("utf-8"))["package"], list[Package])


def tasks(listing: Path) -> Iterator[Task]:
    for package in packages(listing):
        release = package.release
        if not release.is_ready:
            raise UsageError(f"Download the real bugs first: `kthulu eval tasks {listing.stem}`.")
        found = texts_under(release.folder / package.tests)
        tests = {f"{package.tests}/{name}": text for name, text in found.items()}
        yield from (_task(package, bug, tests, listing) for bug in package.bugs)


def _task(package: Package, bug: Bug, tests: dict[str, str], listing: Path) -> Task:
    release, (path, _, name) = package.release, bug.function.partition("::")
    sound = as_text((release.folder / path).read_bytes())
    faulty = _with_body(sound, name, _earlier_text(release.modules_of(bug.version), path))
    files = {path: faulty}
    for file, _, test in (each.partition("::") for each in bug.tests if bug.complaint):
        files[file] = _without(files.get(file, tests[file]), test.replace("::", "."))
    # The agent's own tests and settings have no say, and a failure is met as early as can be.
    hidden = {f"{folder}/conftest.py": "" for test in tests for folder in Path(test).parents}
    hidden |= tests | {"pytest.ini": release.pytest_ini}
    judging = sorted(filter(_is_test_file, tests), key=lambda file: file not in bug.tests[0])
    skipped = [f"--deselect={each}" for each in package.unreliable]
    sandbox = {"readable": [str(release.folder / VENV)], "hidden": []}
    return Task(
        name=f"{package.name}/{name}",
        kind="complaint" if bug.complaint else "failing-test",
        prompt=bug.complaint or f"{bug.tests[0]} fails. Fix the code.",
        repo=str(release.folder),
        files=files,
        test="" if bug.complaint else f"pytest -q {' '.join(bug.tests)}",
        hidden={Path(file).as_posix(): text for file, text in hidden.items()},
        check=_CHECK.format(arguments=["-qx", "-c", "pytest.ini", *skipped, *judging]),
        check_with="python",
        solution=((glob.escape(path), faulty, sound),),
        functions=(bug.function,),
        seconds=SECONDS,
        check_seconds=300,
        secrets=(str(listing.parent),),
        origin=Origin(str(release.folder), (VENV,), {"sandbox": sandbox}, programs=f"{VENV}/bin"),
    )


def _earlier_text(modules: Path, path: str) -> str:
    file = modules / path.removeprefix("src/")
    # A package may have begun as a single module.
    return as_text((file if file.exists() else file.parent.with_suffix(".py")).read_bytes())


def _with_body(text: str, name: str, other: str) -> str:
    """Gives a function the body that it has in `other`, since comments would tell the fix too."""
    lines = text.split("\n")
    lines[_body(text, name)] = other.split("\n")[_body(other, name)]
    return "\n".join(lines)


def _body(text: str, name: str) -> slice:
    """Returns the lines of a function that follow its signature."""
    function, lines = _definition(text, name), text.split("\n")
    start = function.body[0].lineno - 1
    while lines[start - 1].strip()[:1] in ("", "#"):
        start -= 1
    return slice(start, function.end_lineno)


def _without(text: str, name: str) -> str:
    function, lines = _definition(text, name), text.split("\n")
    start = min((each.lineno for each in function.decorator_list), default=function.lineno) - 1
    above = "\n".join(lines[:start]).rstrip()
    return "\n".join([above, *lines[function.end_lineno :]])


def _definition(text: str, name: str) -> ast.FunctionDef:
    """Finds a function by its dotted name; the last of that name, as overloads come first."""
    with warnings.catch_warnings(action="ignore"):
        node: ast.Module | ast.ClassDef | ast.FunctionDef = ast.parse(text)
    for part in name.split("."):
        named = (each for each in node.body if isinstance(each, ast.ClassDef | ast.FunctionDef))
        node = [each for each in named if each.name == part][-1]
    assert isinstance(node, ast.FunctionDef)
    return node


def _is_test_file(name: str) -> bool:
    return Path(name).match("test_*.py")
