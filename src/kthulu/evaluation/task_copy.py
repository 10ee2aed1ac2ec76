"""Makes the copy of a task's repository that an agent works in."""

import difflib
import hashlib
import os
import shutil
import subprocess
import tempfile
import venv
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kthulu.config.load import SettingsSources
from kthulu.config.project_state import project_state
from kthulu.evaluation import checkout, revisions
from kthulu.evaluation.task import Edit, Origin, Task, as_bytes, as_text
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.runtime import programs
from kthulu.runtime.folders import remove_tree
from kthulu.workspace.checks.finding import interpreter
from kthulu.workspace.copies.files import write_inside
from kthulu.workspace.copies.packages import link_packages
from kthulu.workspace.copies.relocation import Relocation
from kthulu.workspace.generated import SKIPPED_FOLDERS
from kthulu.workspace.workspace import Workspace

Tree = dict[str, str]
"""This maps each path to its text or, for a file over `MAX_READ_BYTES`, to NUL and a digest."""
RunCommand = Callable[[str, float], Awaitable[tuple[int | None, str]]]
"""This runs a command for up to some seconds, and returns its status, if any, and its output."""
MAX_READ_BYTES = 1 << 20
OUTPUT_LIMIT = 2 << 20
"""A verbose test run has to fit, since tests are judged by name."""
NOTHING = Task(name="empty", prompt="")
"""A copy of this task is an empty project."""
_NOT_READ = SKIPPED_FOLDERS | {"target", ".aider.tags.cache.v4"}


class TaskCopy:
    def __init__(self, task: Task, scratch: Path) -> None:
        self.task, self.scratch = task, scratch
        self.root = scratch / task.name.partition("/")[0]
        self._large: dict[str, Path] = {}
        """This has a spare copy of each large file by its digest, to put it back from."""
        if task.repo:
            borrowed = task.origin.packages if task.origin else ()
            left_out = shutil.ignore_patterns("__pycache__", ".git", *borrowed)
            shutil.copytree(task.repo, self.root, symlinks=True, ignore=left_out)
        self.root.mkdir(exist_ok=True)
        if task.commit and task.origin:
            _export(task.commit, task.origin, self.root)
        for secret in map(Path, task.secrets):  # `repo = "."` holds them
            if task.repo and secret.is_relative_to(task.repo):
                write_inside(self.root, self.root / secret.relative_to(task.repo), None)
        self.write(task.files)
        if task.origin:
            top, hidden = Path(task.origin.folder), task.over({})["sandbox"]["hidden"]
            for name in (each for each in task.origin.packages if (top / each).is_dir()):
                relocation = Relocation({top: self.root})
                link_packages(top / name, self.root / name, relocation, hidden.__contains__)
        initial = self.read()
        for name, text in initial.items():
            if (self.root / name).stat().st_size > MAX_READ_BYTES:
                self._large[text] = shutil.copyfile(self.root / name, scratch / f".{text[1:]}")
        self.before = edited(initial, task.setup, task.name)
        self.solved = edited(self.before, task.solution, task.name) if task.solution else initial
        """This is the tree after the reference solution or, without one, before the setup."""
        self.become(self.before)
        if self.before:
            _commit(self.root)

    @property
    def sources(self) -> Sequence[str]:
        return self.task.sources or changed(self.before, self.solved)

    def read(self) -> Tree:
        tree: Tree = {}
        for parent, folders, names in os.walk(self.root):
            folders[:] = [each for each in folders if each not in _NOT_READ]
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink() and path.is_file() and os.access(path, os.R_OK):
                    tree[path.relative_to(self.root).as_posix()] = _text_or_digest(path)
        return tree

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            data = self._large[text].read_bytes() if text in self._large else as_bytes(text)
            write_inside(self.root, self.root / name, data)
            if text.startswith("#!"):
                (self.root / name).chmod(0o755)

    def become(self, tree: Tree) -> None:
        now = self.read()
        for name in now.keys() - tree.keys():
            write_inside(self.root, self.root / name, None)
        self.write({name: text for name, text in tree.items() if now.get(name) != text})

    async def site_packages(self) -> list[Path]:
        """Returns the folders of Python's packages, with borrowed ones at their original paths."""
        if not (self.task.origin and any(name.endswith(".py") for name in self.before)):
            return []
        command = f"{interpreter(self.root)} -c 'import sys; print(*sys.path, sep=chr(10))'"
        async with self.sandbox(self.task.over({})) as run:
            _, output = await run(command, 60)
        back = Relocation({self.root: Path(self.task.origin.folder)})
        return [back.path(Path(line)) for line in output.splitlines() if line.endswith("-packages")]

    @asynccontextmanager
    async def sandbox(self, *settings: Mapping[str, Any]) -> AsyncIterator[RunCommand]:
        """Opens one sandbox for many commands, since setup takes longer than a quick test."""
        workspace = Workspace(self.root, self.scratch / ".output")
        workspace.guard.configure(SettingsSources(self.root, *settings).loaded().settings)

        async def run(command: str, seconds: float) -> tuple[int | None, str]:
            _, job = await workspace.shell.start(command)
            await job.wait(seconds)
            ended = job.status, job.output(OUTPUT_LIMIT)
            if job.active:
                await job.stop()
            return ended

        try:
            yield run
        finally:
            await workspace.close()


async def require_sandbox() -> None:
    """Raises unless there is a sandbox, since tasks run a model's code unattended."""
    with copy_of(NOTHING) as empty:
        workspace = Workspace(empty.root, empty.scratch)
        try:
            sandbox = await workspace.shell.sandbox()
        finally:
            await workspace.close()
    if sandbox.backend is None:
        why = "; ".join(sandbox.skipped_backends)
        raise KthuluError(f"Tasks run only in a sandbox ({why}). Install bubblewrap.")


@contextmanager
def copy_of(task: Task) -> Iterator[TaskCopy]:
    scratch = Path(tempfile.mkdtemp(prefix="eval-")).resolve()
    path = os.environ.get("PATH", os.defpath)
    try:
        copy = TaskCopy(task, scratch)
        # Sessions take their commands' variables from this process.
        if task.bare_python:
            venv.create(scratch / ".python", symlinks=True)
            os.environ["PATH"] = f"{scratch / '.python' / 'bin'}{os.pathsep}{path}"
        elif task.origin and task.origin.programs:
            programs.distrust([copy.root])
            os.environ["PATH"] = f"{copy.root / task.origin.programs}{os.pathsep}{path}"
        try:
            yield copy
        finally:
            remove_tree(project_state(copy.root))
    finally:
        os.environ["PATH"] = path
        remove_tree(scratch)


def edited(tree: Tree, edits: Sequence[Edit], task: str) -> Tree:
    tree = dict(tree)
    for name, *texts in edits:
        if len(texts) == 1:
            tree[name] = tree.get(name, "") + texts[0]
            continue
        found = [n for n in tree if fnmatchcase(n, name) and (not texts or texts[0] in tree[n])]
        if not found:
            raise UsageError(f"In task {task}, nothing matches the edit {[name, *texts[:1]]}.")
        for each in found:
            if texts:
                tree[each] = tree[each].replace(texts[0], texts[1])
            else:
                del tree[each]
    return tree


def changed(before: Tree, after: Tree) -> list[str]:
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def diff(before: Tree, after: Tree) -> str:
    lines: list[str] = []
    for name in changed(before, after):
        old, new = before.get(name, ""), after.get(name, "")
        if "\0" in old or "\0" in new:
            lines.append(f"Binary file {name} differs")
        else:
            sides = (old.splitlines(), new.splitlines(), f"a/{name}", f"b/{name}")
            lines += difflib.unified_diff(*sides, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def is_read(name: str) -> bool:
    """Says whether a file at this path would be in a `Tree`."""
    return _NOT_READ.isdisjoint(name.split("/")[:-1])


def _text_or_digest(path: Path) -> str:
    if path.stat().st_size <= MAX_READ_BYTES:
        return as_text(path.read_bytes())
    with path.open("rb") as file:
        return f"\0{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _export(commit: str, origin: Origin, root: Path) -> None:
    top = Path(origin.folder)
    guard = checkout.guard_of(top, SettingsSources(top).loaded().settings)
    revisions.export(top, commit, root, lambda name: checkout.may_copy(name, guard))
    for name in checkout.built_files(top):
        is_missing = (root / name).parent.is_dir() and not os.path.lexists(root / name)
        if is_missing and guard.may_read((top / name).resolve()):
            write_inside(root, root / name, (top / name).read_bytes())


def _commit(root: Path) -> None:
    """Make the repository that agents expect, with one commit so that no history shows the fix."""
    if git := programs.program("git"):
        variables = {"PATH": os.defpath, "GIT_CONFIG_GLOBAL": os.devnull}
        for arguments in (
            ("init", "-q", "--template=", "-b", "main"),
            ("config", "user.name", "eval"),
            ("config", "user.email", "eval@localhost"),
            ("add", "-A"),
            ("commit", "-qm", "Start"),
        ):
            subprocess.run([git, *arguments], cwd=root, env=variables, capture_output=True)
