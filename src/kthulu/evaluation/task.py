"""Defines a task, and reads the TOML file that describes one or several."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from kthulu.config.project import read_text
from kthulu.protocol.errors import UsageError

FORMAT = 1
SEE_FORMAT = "docs/reference/evaluation.md has the format."
Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Edit = Annotated[tuple[str, ...], Meta(min_length=1, max_length=3)]
"""`[PATH]` deletes, `[PATH, TEXT]` appends or creates, `[GLOB, OLD, NEW]` replaces."""


class Origin(Struct, frozen=True):
    """Names the checkout that a task came from; it holds settings, so no file may give it."""

    folder: str
    packages: tuple[str, ...]
    """Each copy borrows these virtual environments and `node_modules`."""
    settings: dict[str, dict[str, Any]]
    """These sections override the settings of the run."""
    programs: str = ""
    """This folder of the copy is put first on PATH, as if its environment were activated."""


class ExpectedResults(Struct, frozen=True):
    """Names tests as the project's own runner does."""

    must_pass: tuple[str, ...] = ()
    may_fail: tuple[str, ...] = ()


class Task(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    prompt: str
    kind: str = "other"
    repo: str = ""
    """This folder is copied, `files` are written over it, and then `setup` is applied."""
    commit: str = ""
    """In place of `repo`, the copy has the origin's files as they were at this commit."""
    files: dict[str, str] = field(default_factory=dict)
    setup: tuple[Edit, ...] = ()
    sources: tuple[str, ...] = ()
    """Another agent is given these files; by default, those that the solution changes."""
    stub: bool = False
    """The first source ends where the answer goes on, so the baseline adds to it."""
    test: str = ""
    hidden: dict[str, str] = field(default_factory=dict)
    check: str = ""
    check_with: Literal["sh", "python", "node"] = "sh"
    expected: ExpectedResults | None = None
    """With these, `check` is a test command, and the agent's changes to tests have no effect."""
    keep: tuple[str, ...] = ()
    """Files that match may gain lines but lose none, unless the solution changes them."""
    answer_matches: tuple[str, ...] = ()
    answer: str = ""
    """This is the reference answer to a question."""
    solution: tuple[Edit, ...] = ()
    functions: tuple[str, ...] = ()
    """The fault is in these, each written `PATH::DOTTED_NAME`, so that locating can be scored."""
    needs: tuple[str, ...] = ()
    seconds: Seconds = 120
    check_seconds: Seconds = 60
    secrets: tuple[str, ...] = ()
    """These paths hold the check and the solution, so the sandbox hides them."""
    bare_python: bool = False
    """`python` is Kthulu's own version with no packages, whatever the user's is."""
    origin: Origin | None = None

    def over(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Merges the task's settings over the run's, concatenating the sandbox's lists."""
        merged = dict(settings)
        for name, own in (self.origin.settings if self.origin else {}).items():
            section = merged[name] = dict(settings.get(name, {}))
            for key, value in own.items():
                adds = name == "sandbox" and isinstance(value, list)
                section[key] = [*section.get(key, ()), *value] if adds else value
        return merged


def read_tasks(path: Path) -> list[Task]:
    """Keys above `[tasks.NAME]` are shared; without such tables they are the one task."""
    try:
        shared = _normalize_keys(tomllib.loads(read_text(path)))
        if shared.pop("version", FORMAT) != FORMAT:
            raise ValueError(f"this Kthulu reads version {FORMAT}. Upgrade")
        stem = path.parent.name if path.name.lower() == "task.toml" else path.stem
        tables = _table(shared.pop("tasks", {}), "tasks")
        named = {f"{stem}/{k}": _normalize_keys(_table(v, f"tasks.{k}")) for k, v in tables.items()}
        return [_task(name, shared, own, path) for name, own in (named or {stem: {}}).items()]
    except (ValueError, RecursionError, re.error, msgspec.ValidationError) as error:
        raise UsageError(f"In {path}: {error}. {SEE_FORMAT}") from None


def _task(name: str, shared: dict[str, Any], own: dict[str, Any], path: Path) -> Task:
    values = shared | own
    for key in values.keys() & {"origin", "commit", "expected"}:
        raise ValueError(f"there is no key `{key}`")
    for key in ("files", "hidden"):
        values[key] = _table(shared.get(key, {}), key) | _table(own.get(key, {}), key)
    for key in ("sources", "functions", "keep", "answer_matches", "needs"):
        if isinstance(values.get(key), str):
            values[key] = [values[key]]
    if all(isinstance(each.get("check"), str) for each in (shared, own)):
        values["check"] = f"{shared['check']}\n{own['check']}"
    hidden = path.with_name("hidden")
    values["hidden"] = texts_under(hidden) | values["hidden"]
    task = msgspec.convert(values | {"name": name, "secrets": [str(path), str(hidden)]}, Task)
    repo = path.parent / Path(task.repo or "repo").expanduser()
    if task.repo and not repo.is_dir():
        raise ValueError(f"the repo {repo} is not a folder")
    if not task.prompt.strip() or not (task.check.strip() or task.test or task.answer_matches):
        raise ValueError(f"{name} needs a prompt, and a test, a check or answer_matches")
    paths = (name, *task.files, *task.hidden, *(e[0] for e in (*task.setup, *task.solution)))
    for each in paths:
        if not is_inside(each):
            raise ValueError(f"{each!r} must be a relative path with no `..`")
    if "\0" in "".join((task.prompt, task.test, *task.sources, *paths)):
        raise ValueError(f"{name} has a NUL character in a path, its prompt or its test")
    for pattern in task.answer_matches:
        re.compile(pattern)
    return msgspec.structs.replace(task, repo=str(repo.resolve()) if repo.is_dir() else "")


def is_inside(written: str) -> bool:
    path = PurePosixPath(written)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def texts_under(folder: Path) -> dict[str, str]:
    files = (p for p in sorted(folder.rglob("*")) if p.is_file() and "__pycache__" not in p.parts)
    return {p.relative_to(folder).as_posix(): as_text(p.read_bytes()) for p in files}


def as_text(data: bytes) -> str:
    """Decodes so that `as_bytes` gives any bytes back unchanged."""
    return data.decode("utf-8", "surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _table(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{key} must be a table, [{key}]")
    return value


def _normalize_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
