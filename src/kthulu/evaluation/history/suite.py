"""Stores a suite of commits in `KTHULU_HOME/history`, and turns each commit into a task.

A suite is named by the digest of its content, so a run resumes on the same tasks after new commits.
"""

import glob
import hashlib
import re
from pathlib import Path

from msgspec import Struct, field

from kthulu.config.home import home, write_private
from kthulu.config.load import SettingsSources
from kthulu.evaluation import checkout, revisions
from kthulu.evaluation.revisions import Change
from kthulu.evaluation.storage import FORMAT, read_versioned
from kthulu.evaluation.task import Edit, ExpectedResults, Origin, Task, as_text
from kthulu.protocol.encoding import encoded
from kthulu.workspace import git
from kthulu.workspace.checks.testfiles import is_only_for_tests, is_test

NAME = "history"
KIND = "commit"
SECONDS = 300
LEAD = "Make this change to the code:\n\n"
STORED_NAME = re.compile(rf"{NAME}:([0-9a-f]{{12}})")


class Commit(Struct, frozen=True, kw_only=True):
    id: str
    parent: str
    message: str
    changes: tuple[Change, ...]
    complaint: str = ""
    """If there is one, it is the prompt in place of the message."""
    new_names: tuple[str, ...] = ()
    """The tests use these names, which the commit brings in, so the prompt has to give them."""
    new_lines: tuple[str, ...] = ()
    """These lines of the fix were nowhere in the project before, so they would give it away."""
    test: str = ""
    test_seconds: float = 0
    expected: ExpectedResults = ExpectedResults()

    @property
    def prompt(self) -> str:
        text = self.complaint or LEAD + self.message
        unsaid = [f"`{name}`" for name in self.new_names if not re.search(rf"\b{name}\b", text)]
        return f"{text}\n\nUse these new names: {', '.join(unsaid)}." if unsaid else text


class Suite(Struct, frozen=True, kw_only=True):
    version: int = FORMAT
    repository: str
    checks: tuple[str, ...] = ()
    """The agent's own verification runs these commands, or what it finds if there are none."""
    installed: tuple[str, ...] = ()
    """The sandbox hides these installed copies of the project's modules."""
    commits: list[Commit] = field(default_factory=list)
    """The latest comes first."""

    def save(self) -> str:
        """Returns the name that `load` takes."""
        data = encoded(self)
        key = hashlib.sha256(data).hexdigest()[:12]
        write_private(folder() / "suites" / f"{key}.json", data)
        return f"{NAME}:{key}"

    def tasks(self) -> list[Task]:
        """Leaves out the commits that git no longer has, as after a rebase."""
        top = Path(self.repository)
        left = [each for each in self.commits if revisions.exists(top, each.id)]
        origin = self.origin() if left else None
        return [as_task(each, origin) for each in left if origin]

    def origin(self) -> Origin:
        top = Path(self.repository)
        settings, packages = SettingsSources(top).loaded().settings, checkout.packages_of(top)
        sandbox = checkout.sandbox_of(top, settings, packages)
        sandbox["hidden"] += self.installed
        verify = {"verify": {"commands": list(self.checks)}} if self.checks else {}
        return Origin(self.repository, packages, {"sandbox": sandbox} | verify)


def folder() -> Path:
    return home() / NAME


def load(name: str) -> Suite:
    path = folder() / "suites" / f"{name.partition(':')[2]}.json"
    return read_versioned(path, Suite, "Make the suite again with `kthulu eval history`.")


def name_of(commit: Commit, repository: str) -> str:
    return f"{checkout.title_of(repository)}/{commit.id[:10]}"


def as_task(commit: Commit, origin: Origin) -> Task:
    data = git.blobs(Path(origin.folder), [each.new for each in commit.changes])
    written = {each.path: as_text(data[each.new]) for each in commit.changes if each.new}
    removed: list[Edit] = [(glob.escape(each.path),) for each in commit.changes if each.old]
    existing = [each.path for each in commit.changes if each.old]
    limit = round(20 + 10 * commit.test_seconds)
    return Task(
        name=name_of(commit, origin.folder),
        kind=KIND,
        prompt=commit.prompt,
        commit=commit.parent,
        sources=tuple(each.path for each in commit.changes if not is_only_for_tests(each.path)),
        hidden={path: text for path, text in written.items() if is_only_for_tests(path)},
        check=commit.test,
        expected=commit.expected,
        keep=tuple(glob.escape(path) for path in existing if is_test(path)),
        solution=(*removed, *written.items()),
        seconds=SECONDS,
        check_seconds=limit,
        origin=origin,
    )
