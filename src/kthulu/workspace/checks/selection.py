"""Which checks a change calls for, which tests come first, and the command for those."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path, PurePath

from kthulu.config.settings import VerifySettings
from kthulu.protocol.text import one_line
from kthulu.workspace.checks.finding import Check, cargo_tests_members, find_checks, interpreter
from kthulu.workspace.checks.testfiles import is_test

MAX_FILES = 30
_SUFFIXES = {"pytest": (".py",), "unittest": (".py",), "node": (".js", ".mjs", ".cjs")}
# Whatever the project's own options: every failure is listed, and none hides the others.
_PYTEST = "--tb=short -rfE --maxfail=0 --continue-on-collection-errors"
_MANIFESTS = ("pyproject.toml", "setup.py", "package.json", "go.mod", "Cargo.toml")
_SAMPLES = re.compile(r"(?:^|/)_*(?:tests?|fixtures|testdata|templates|node_modules)_*(?:/|$)")
_FAMILIES = {"python": "python|mypy|pyright", "go": "^go ", "rust": "^cargo ", "make": "^make "}
_SOURCES = {"python": r"\.pyi?$", "js": r"\.(?:[cm]?[jt]sx?|vue|svelte)$", "go": r"\.go$"}
"""Rust is left out, since it is often tested through another language."""


class InPackage(Check, frozen=True, kw_only=True):
    """A check of a package in a subfolder. Its test files are named from there."""

    folder: str
    inner: Check


def checks_of(settings: VerifySettings, root: Path) -> list[Check]:
    named = [Check(one_line(each, 60), each) for each in settings.commands if each.strip()]
    return named if settings.commands else find_checks(root)


def checks_for(settings: VerifySettings, root: Path, changed: Collection[str]) -> list[Check]:
    """A file in a package that has checks calls for those, unless the project's take it in.

    `changed` are paths relative to `root`, which start with `..` in an added folder.
    """
    own = checks_of(settings, root)
    if settings.commands or not changed:
        return own

    @cache
    def due(folder: str) -> list[Check]:
        if os.path.basename(folder) in ("", ".."):
            return own
        is_outside = folder.startswith("../")
        marks = (*_MANIFESTS, ".git") if is_outside else _MANIFESTS
        is_package = any((root / folder / name).exists() for name in marks)
        theirs = find_checks(root / folder) if is_package and not _SAMPLES.search(folder) else []
        if not theirs:
            return due(os.path.dirname(folder))
        if is_outside:  # an added folder, which the project may depend on
            return own + [_in_package(check, root, folder) for check in theirs]
        # `go test ./...` stops at another module.
        families = ({*map(_family, theirs)} - {"go"}) | {"make"}
        shared = [check for check in own if _family(check) in families]
        kinds = {c.kind for c in shared if c.runner != "cargo" or cargo_tests_members(root)}
        return shared + [_in_package(c, root, folder) for c in theirs if c.kind not in kinds]

    each = (_of_language(due(os.path.dirname(path)), path) for path in changed)
    found = dict.fromkeys(check for checks in each for check in checks)
    return sorted(found, key=lambda check: check.kind != "types")


def folder_of(check: Check) -> str:
    """What goes before the names of its files."""
    return f"{check.folder}/" if isinstance(check, InPackage) else ""


def nearest_tests(check: Check, changed: Sequence[str], files: Sequence[str]) -> list[str]:
    """The test files that were changed or are named after one that was; none if that is all."""
    if top := folder_of(check):
        changed = [path.removeprefix(top) for path in changed if path.startswith(top)]
        files = [path.removeprefix(top) for path in files if path.startswith(top)]
    if check.runner == "go":
        tests = [file for file in files if file.endswith("_test.go")]
        folders = {PurePath(path).parent for path in changed}
        near = [test for test in tests if PurePath(test).parent in folders]
    else:
        suffixes = _SUFFIXES.get(check.runner, ())
        tests = [f for f in files if f.endswith(suffixes) and is_test(PurePath(f).name)]
        subjects = set(map(_subject, changed))
        near = [test for test in tests if _subject(test) in subjects]
    return near if len(near) < len(tests) and len(near) <= MAX_FILES else []


def selectable_tests(check: Check, files: Sequence[str]) -> list[str]:
    """These files as `command_for` takes them; none unless each is a test file of this check."""
    names = [file.removeprefix(folder_of(check)) for file in files]
    suffixes = ("_test.go",) if check.runner == "go" else _SUFFIXES.get(check.runner, ())
    fit = all(name.endswith(suffixes) and is_test(PurePath(name).name) for name in names)
    inside = all(file.startswith(folder_of(check)) for file in files)
    return names if fit and inside and len(names) <= MAX_FILES else []


def command_for(
    check: Check,
    only: Sequence[str] = (),
    exclude: Sequence[str] = (),
    *,
    verbose: bool = False,
    names: Sequence[str] = (),
) -> str:
    """With `verbose`, Python's runners name each test as it ends, so a stopped run still tells.

    With `names`, such as `Class.test`, they run only the tests that are so named.
    """
    if isinstance(check, InPackage):
        inner = command_for(check.inner, only, exclude, verbose=verbose, names=names)
        return _within(check.folder, inner)
    paths = [f"./{path}" for path in only]  # no name is taken for an option
    match check.runner:
        case "pytest":
            chosen = [*paths, *(f"--ignore={path}" for path in exclude)]
            chosen += ("-k", " or ".join(names).replace(".", " and ")) if names else ()
            return f"{check.command} {_PYTEST}{' --verbosity=1' * verbose} {shlex.join(chosen)}"
        case "unittest":
            patterns = [f"-k*.{name}" for name in names]
            patterns = patterns or [f"-k*{PurePath(path).stem}.*" for path in only]
            return f"{check.command}{' -v' * verbose} {shlex.join(patterns)}"
        case "go" if only:
            packages = sorted({path.rpartition("/")[0] for path in paths})
            return f"go test {shlex.join(packages)}"
        case "node" if only:
            return f"node --test {shlex.join(paths)}"
    # Without CI, jest and vitest may watch for ever, or save what they see as the right snapshot.
    return (
        f"CI=1 {check.command}" if re.match(r"(p?npm|yarn|bun) ", check.command) else check.command
    )


def is_same(check: Check, command: str, root: Path) -> bool:
    """Whether a command of the model's runs all of this check, and ends as the check does."""

    def core(text: str) -> list[str]:
        folder, text = "", text.strip()
        if found := re.fullmatch(r"""(?s)\(?cd ["']?(.+?)["']? && (.*?)\)?""", text):
            folder, text = found.groups()
        text = re.sub(r"^(?:\S*/)?(?:python[\d.]* -m )?", "", text)
        plain = r"-[qvxs]+|2>&1|--no-fail-fast|--no-header|--tb=\w+"
        words = (word for word in text.split() if not re.fullmatch(plain, word))
        return [os.path.normpath(root / folder), *words]

    return core(command) == core(check.command)


def runs_tests(checks: Sequence[Check], command: str) -> bool:
    """Whether a command starts a test runner, as one that only names a test file does not."""
    names = ("pytest", "unittest", *(check.name for check in checks if check.kind == "tests"))
    return any(re.search(rf"(?<![^\s/]){re.escape(name)}(?!\S)", command) for name in names)


def _in_package(check: Check, root: Path, folder: str) -> InPackage:
    """A Python package with no environment of its own uses the project's."""
    command, python = check.command, interpreter(root)
    if python != "python3":
        shared = os.path.relpath(root / python, root / folder)
        command = command.replace("python3 ", f"{shared} ", 1)
    return InPackage(
        f"{check.name} in {folder}",
        _within(folder, command),
        check.kind,
        check.runner,
        check.fallback and _in_package(check.fallback, root, folder),
        folder=folder,
        inner=Check(check.name, command, check.kind, check.runner),
    )


def _within(folder: str, command: str) -> str:
    return f"(cd {shlex.quote(f'./{folder}')} && {command})"


def _of_language(checks: list[Check], path: str) -> list[Check]:
    """Source in a language that has tests calls for no other language's."""
    family = next((name for name, sign in _SOURCES.items() if re.search(sign, path)), "")
    if any(check.kind == "tests" and _family(check) == family for check in checks):
        return [check for check in checks if _family(check) in (family, "make")]
    return checks


def _family(check: Check) -> str:
    check = check.inner if isinstance(check, InPackage) else check
    return next((name for name, sign in _FAMILIES.items() if re.search(sign, check.command)), "js")


def _subject(path: str) -> str:
    file = PurePath(path)
    name = file.parent.name if file.stem in ("__init__", "index") else file.stem
    return re.sub(r"^test[_-]|[._-](?:test|spec)$", "", name)
