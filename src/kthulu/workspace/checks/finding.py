"""A project's own type checks and tests, found by looking at its files. Nothing is run."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kthulu.config.project import folders_to_repo_root
from kthulu.workspace.generated import SKIPPED_FOLDERS

Runner = Literal["pytest", "unittest", "node", "go", "cargo", "other"]
_TEST_FOLDERS = ("tests", "test")
_NOT_SEARCHED = SKIPPED_FOLDERS | {"venv", "env", "vendor", "target", "build", "dist"}
MAX_FOLDERS = 200
MAX_DEPTH = 3
_PYTHON_TEST = re.compile(r"test_.*\.py|.*_test\.py|tests?\.py")
_NODE_TEST = re.compile(r"(.*[._-]test|test-.*|test)\.[cm]?js")


class Check(Struct, frozen=True):
    name: str
    command: str
    """For a shell in the project's folder."""
    kind: Literal["types", "tests"] = "tests"
    runner: Runner = "other"
    """Tells how to run only some of the tests."""
    fallback: "Check | None" = None
    """For when its program turns out not to be installed."""


def find_checks(root: Path) -> list[Check]:
    """Type checks first, since they are quick. A Makefile fills in what no language supplied."""
    files = list(_files(root))
    found = [*_python(root, files), *_node(root, files), *_compiled(root, files)]
    kinds = {check.kind for check in found}
    found += (check for check in _make(root) if check.kind not in kinds)
    return sorted(found, key=lambda check: check.kind != "types")


def interpreter(root: Path) -> str:
    own = (f"{name}/bin/python" for name in (".venv", "venv", "env"))
    return next((path for path in own if (root / path).exists()), "python3")


def cargo_tests_members(root: Path) -> bool:
    """Return whether `cargo test` here takes in the crates below, as it does in few layouts."""
    text = _text(root / "Cargo.toml")
    return not re.search(r"^\s*(\[package\]|default-members|exclude)", text, re.M)


def _python(root: Path, files: list[Path]) -> Iterator[Check]:
    python = interpreter(root)
    venv = python.rpartition("/bin/")[0]

    def has(program: str) -> bool:
        return (root / venv / "bin" / program).exists() if venv else bool(shutil.which(program))

    def run(program: str) -> str:
        return f"{venv}/bin/{program}" if venv else program

    settings = "\n".join(_text(root / name) for name in ("pyproject.toml", "setup.cfg", "tox.ini"))
    mypy = _text(root / "mypy.ini") + _text(root / ".mypy.ini") + settings
    if (table := re.search(r"^\[(?:tool\.)?mypy\]((?:\n(?!\[).*)*)", mypy, re.M)) and has("mypy"):
        names_files = re.search(r"^(files|packages|modules)\s*=", table[1], re.M)
        yield Check("mypy", run("mypy") + ("" if names_files else " ."), "types")
    elif ("[tool.pyright]" in settings or (root / "pyrightconfig.json").exists()) and has(
        "pyright"
    ):
        yield Check("pyright", run("pyright"), "types")

    tests = [path for path in files if _PYTHON_TEST.fullmatch(path.name)]
    configured = re.search(r"^\[(tool[.:])?pytest", settings, re.M) or _text(root / "pytest.ini")
    if not tests and not configured:
        return
    if (root / "manage.py").exists() and not configured:
        yield Check("django", f"{python} manage.py test")
        return
    # With no environment of its own, a project under src/ is most likely not installed.
    if not venv and any(path.parts[0] == "src" and path.suffix == ".py" for path in files):
        python = f"PYTHONPATH=src {python}"
    unittest = Check("unittest", f"{python} -m unittest {_discovery(tests)}", runner="unittest")
    if not any("unittest" in _text(root / path) for path in tests[:5]):
        yield Check("pytest", f"{python} -m pytest -q", runner="pytest")
    elif configured or (has("pytest") and not all(p.stem in _TEST_FOLDERS for p in tests)):
        yield Check("pytest", f"{python} -m pytest -q", runner="pytest", fallback=unittest)
    else:
        yield unittest


def _discovery(tests: list[Path]) -> str:
    """unittest looks only in packages, unless it is told where to start."""
    words = ["discover"]
    if len(tops := {path.parts[0] if path.parts[1:] else "" for path in tests}) == 1:
        words += [word for top in tops if top in _TEST_FOLDERS for word in ("-s", top)]
    if any(not path.name.startswith("test") for path in tests):
        words += ("-p", "*test*.py")
    return shlex.join(words)


def _node(root: Path, files: list[Path]) -> Iterator[Check]:
    scripts: dict[str, object] = {}
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        scripts = dict(json.loads(_text(root / "package.json"))["scripts"])
    locks = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
    lock = _nearest(root, *locks, "package-lock.json")
    manager = locks.get(lock.name, "npm") if lock else "npm"
    manager = manager if shutil.which(manager) else "npm"
    if name := next((n for n in ("typecheck", "type-check", "check-types") if n in scripts), ""):
        yield Check(name, f"{manager} run {name}", "types")
    elif (root / "tsconfig.json").exists() and (tsc := _nearest(root, "node_modules/.bin/tsc")):
        yield Check("tsc", f"{os.path.relpath(tsc, root.resolve())} --noEmit", "types")
    script = str(scripts.get("test") or "").strip()
    if script and "no test specified" not in script:
        command = "bun run test" if manager == "bun" else f"{manager} test"
        yield Check(command, command, runner="node" if script == "node --test" else "other")
    elif any(
        _NODE_TEST.fullmatch(path.name) or (path.parts[0] == "test" and path.suffix.endswith("js"))
        for path in files
    ):
        yield Check("node --test", "node --test", runner="node")


def _compiled(root: Path, files: list[Path]) -> Iterator[Check]:
    """Their tests compile everything, so a type check of its own would only add to the wait."""
    has_go = any(path.suffix == ".go" for path in files)
    if (root / "go.mod").exists() or (has_go and _nearest(root, "go.mod")):
        yield Check("go test", "go test ./...", runner="go")
    if (root / "Cargo.toml").exists():
        yield Check("cargo test", "cargo test --no-fail-fast", runner="cargo")


def _nearest(root: Path, *names: str) -> Path | None:
    """Return the nearest of these files, from the project's folder up to its repository's root."""
    folders = folders_to_repo_root(root.resolve())
    return next((at / name for at in folders for name in names if (at / name).exists()), None)


def _make(root: Path) -> Iterator[Check]:
    text = next(
        filter(None, (_text(root / n) for n in ("GNUmakefile", "makefile", "Makefile"))), ""
    )
    rules = re.findall(r"^([\w -]+):(?!:?=)", text, re.M)
    targets = {target for rule in rules for target in rule.split()}
    if name := next((n for n in ("typecheck", "type-check") if n in targets), ""):
        yield Check(f"make {name}", f"make {name}", "types")
    if name := next((n for n in ("test", "tests", "check") if n in targets), ""):
        yield Check(f"make {name}", f"make {name}")


def _files(root: Path) -> Iterator[Path]:
    """Those near the top, by relative path. The bounds keep this quick in any tree."""
    folders = [Path()]
    for looked, folder in enumerate(folders):
        if looked == MAX_FOLDERS:
            return
        with suppress(OSError), os.scandir(root / folder) as listing:
            entries = sorted(
                listing, key=lambda entry: (entry.name not in _TEST_FOLDERS, entry.name)
            )
            # Another project's tests are not this one's.
            marks = (".git", "pyvenv.cfg", "pyproject.toml", "package.json")
            if folder.parts and any(entry.name in marks for entry in entries):
                continue
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield folder / entry.name
                elif len(folder.parts) < MAX_DEPTH and not _is_not_searched(entry.name):
                    folders.append(folder / entry.name)


def _is_not_searched(name: str) -> bool:
    return name.startswith((".", "__")) or name in _NOT_SEARCHED


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(1 << 18)
    return ""
