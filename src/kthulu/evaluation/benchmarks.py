"""Loads HumanEval, or a checkout of aider's polyglot benchmark, as tasks."""

import gzip
import re
import zlib
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.config.extras import installer
from kthulu.evaluation.task import Task, as_text, is_inside
from kthulu.protocol.errors import UsageError

_TESTS = {
    "cpp": "cmake -B build -DEXERCISM_RUN_ALL_TESTS=1 && cmake --build build",
    "go": "go test ./...",
    "java": "sh gradlew test --offline",
    # The exercises share the packages of the jest that is on PATH.
    "javascript": 'ln -sfn "$(dirname "$(command -v jest)")/.." node_modules && jest',
    "python": "pytest -q",
    "rust": "cargo test --offline -- --include-ignored",
}
_NEEDS = {"java": "java", "javascript": "jest"}
_SWITCHED_OFF = {
    "javascript": re.compile(r"\bx(?=(?:test|it|describe)\()"),
    "java": re.compile(r"@Disabled\([^\n]*\)"),
}
"""Exercism ships all tests but the first disabled, by these markers."""


class _Problem(Struct):
    task_id: str
    prompt: str
    entry_point: str
    canonical_solution: str
    test: str


class _Files(Struct):
    solution: list[str]
    test: list[str]


class _Exercise(Struct):
    files: _Files


def humaneval(path: Path | None) -> list[Task]:
    path = path or _installed()
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        decoder = msgspec.json.Decoder(_Problem)
        problems = decoder.decode_lines(data.removeprefix(b"\xef\xbb\xbf"))
    except (OSError, EOFError, ValueError, zlib.error, msgspec.DecodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Name HumanEval.jsonl.gz.") from None
    if not problems:
        raise UsageError(f"{path} is empty. Name HumanEval.jsonl.gz.")
    return [
        Task(
            name="humaneval/" + re.sub(r"\W", "-", each.task_id.rpartition("/")[2]),
            kind="humaneval",
            prompt=f"Implement {each.entry_point} in solution.py.",
            files={"solution.py": each.prompt},
            stub=True,
            solution=(("solution.py", each.canonical_solution),),
            check=f"from solution import *\n{each.test}\ncheck({each.entry_point})",
            check_with="python",
            secrets=(str(path),),
            bare_python=True,
        )
        for each in problems
    ]


def polyglot(top: Path) -> list[Task]:
    """Returns no tasks unless the folder is a checkout or one language of it."""
    where = "exercises/practice/*/.meta/config.json"
    configs = sorted([*top.glob(f"*/{where}"), *top.glob(where)])
    return [_exercise(each.parents[1]) for each in configs if each.parents[4].name in _TESTS]


def _exercise(folder: Path) -> Task:
    language = folder.parents[2].name
    try:
        config = (folder / ".meta/config.json").read_bytes()
        files = msgspec.json.decode(config, type=_Exercise).files
        if not all(map(is_inside, (*files.solution, *files.test))):
            raise ValueError("its files are outside it")
        tests = {name: as_text((folder / name).read_bytes()) for name in files.test}
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"Cannot read the exercise {folder}: {error}. Clone it again.") from None
    if off := _SWITCHED_OFF.get(language):
        tests = {name: off.sub("", text) for name, text in tests.items()}
    pages = ("introduction.md", "instructions.md", "instructions.append.md")
    texts = [p.read_text("utf-8", "replace") for n in pages if (p := folder / ".docs" / n).exists()]
    sources = tuple(name for name in files.solution if name not in ("Cargo.toml", "CMakeLists.txt"))
    request = f"Implement this in {', '.join(sources)}. Keep the given names."
    return Task(
        name=f"{folder.name}/{language}",  # CMake takes the exercise's name from the folder's
        kind=language,
        prompt="\n".join([*texts, request]),
        repo=str(folder),
        sources=sources,
        hidden=tests,
        check=_TESTS[language],
        check_seconds=180,
        needs=(_NEEDS.get(language, _TESTS[language].split()[0]),),
        # As in aider's own harness, the model sees neither the tests nor the example solution.
        secrets=tuple(str(folder / name) for name in (".meta", ".approaches", ".articles", *tests)),
    )


def _installed() -> Path:
    """Finds HumanEval's data file without importing its package."""
    spec = find_spec("human_eval")
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        if found := next(folder.rglob("HumanEval.jsonl.gz"), None):
            return found
    raise UsageError(
        f"HumanEval is not installed. Run `{installer()} --no-deps human-eval`, "
        "or name a HumanEval.jsonl.gz."
    )
