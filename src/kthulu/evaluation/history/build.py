"""Goes back through a repository's commits, and keeps those that make a task."""

import hashlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from kthulu.config.home import write_private
from kthulu.config.settings import Settings
from kthulu.evaluation import checkout, revisions
from kthulu.evaluation.history import examine, suite
from kthulu.evaluation.history.examine import PassedOver
from kthulu.evaluation.history.suite import Commit, Suite
from kthulu.evaluation.storage import FORMAT, read_versioned
from kthulu.evaluation.task import Task
from kthulu.evaluation.task_copy import copy_of, is_read, require_sandbox
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Progress
from kthulu.protocol.version import VERSION
from kthulu.runtime.folders import entries
from kthulu.workspace import git

MIN_WORDS = 3
MAX_BROKEN_IN_A_ROW = 10
_BROKEN = (examine.FAILS_AFTER, examine.TOO_SLOW, examine.NO_COMMAND)


class HistoryOptions(Struct, frozen=True, kw_only=True):
    tasks: int = 30
    commits: int = 1000
    """At most this many are looked at."""
    test: str = ""
    """This command replaces the tests that are found."""
    complaints: bool = False
    """A model will write the prompts, so a message may be short."""


class Survey(Struct):
    suite: Suite
    passed_over: dict[str, PassedOver] = field(default_factory=dict)
    gave_up: bool = False

    def report(self) -> Iterator[str]:
        kept, by_reason = len(self.suite.commits), defaultdict(list)
        yield f"Kept {kept} of the {kept + len(self.passed_over)} latest commits." + (
            " Passed over:" * bool(self.passed_over)
        )
        for id, each in self.passed_over.items():
            by_reason[each.reason].append(f"{id[:10]} {each.detail}".strip())
        for reason, found in sorted(by_reason.items(), key=lambda item: -len(item[1])):
            yield f"{len(found):>5}  {reason}, such as {found[0]}"
        if self.gave_up:
            yield f"Stopped there: the tests of {MAX_BROKEN_IN_A_ROW} commits in a row did not run."


class _Cache(Struct):
    version: int = FORMAT
    kept: dict[str, Commit] = field(default_factory=dict)
    passed_over: dict[str, PassedOver] = field(default_factory=dict)


async def build(
    folder: Path,
    settings: Settings,
    options: HistoryOptions,
    emit: Emit,
    has_time: Callable[[], bool] = lambda: True,
) -> Survey:
    """Examines each commit once for a given set of packages, so the same call resumes."""
    guard, verify = checkout.guard_of(folder, settings), settings.verify
    if options.test.strip():
        verify = replace(verify, commands=(options.test,))
    head = revisions.head(folder)
    await require_sandbox()
    checks = tuple(each.replace(checkout.FILES, "").strip() for each in verify.commands)
    found = Suite(repository=str(folder), checks=checks)
    with copy_of(Task(name="latest", prompt="", commit=head, origin=found.origin())) as copy:
        sites = await copy.site_packages()
        found = replace(found, installed=tuple(checkout.installed_modules(copy.before, sites)))
    origin, survey, broken = found.origin(), Survey(found), 0
    installed = [*sites, *(folder / name for name in origin.packages)]
    path = _cache_path(
        folder, installed, verify.commands, settings.permissions.deny, settings.sandbox
    )
    cache = _Cache()
    with suppress(KthuluError):
        cache = read_versioned(path, _Cache, "")
    for entry in revisions.log(folder, options.commits):
        if len(found.commits) >= options.tasks or survey.gave_up or not has_time():
            break
        changes = (each for each in entry.changes if is_read(each.path))
        usable = tuple(each for each in changes if checkout.may_copy(each.path, guard))
        commit = Commit(id=entry.id, parent=entry.parent, message=entry.message, changes=usable)
        outcome: Commit | PassedOver | None = examine.screen(commit) or _unusable(
            commit, found, options
        )
        outcome = outcome or cache.kept.get(commit.id) or cache.passed_over.get(commit.id)
        if outcome is None:
            title = f"Testing commit {commit.id[:10]} ({len(found.commits)} kept)"
            emit(Progress(title, len(found.commits), options.tasks))
            try:
                outcome = await examine.examine(commit, origin, verify)
            except git.GitError as error:
                outcome = PassedOver(examine.NO_FILES, str(error))
            if isinstance(outcome, Commit):
                cache.kept[commit.id] = outcome
            elif outcome.reason != examine.NO_FILES:
                cache.passed_over[commit.id] = outcome
            write_private(path, encoded(cache))
        if isinstance(outcome, Commit):
            found.commits.append(outcome)
            broken = 0
        else:
            survey.passed_over[commit.id] = outcome
            broken += outcome.reason in _BROKEN
            survey.gave_up = broken >= MAX_BROKEN_IN_A_ROW
    if not cache.kept:  # the user may fix the cause in a way that the cache's name does not show
        path.unlink(missing_ok=True)
    return survey


def _unusable(commit: Commit, found: Suite, options: HistoryOptions) -> PassedOver | None:
    if len(commit.message.split()) < MIN_WORDS and not options.complaints:
        return PassedOver("the message is too short for a prompt (--complaints writes one)")
    if any(_is_repeated(commit, each) for each in found.commits):
        return PassedOver("a later commit makes the same change")
    return None


def _is_repeated(commit: Commit, later: Commit) -> bool:
    """Recognizes a fix that was applied to two branches, which would count twice."""
    first, second = (
        re.sub(r"\(#\d+\)", "", c.message.partition("\n")[0]).split() for c in (commit, later)
    )
    same_files = [each.path for each in commit.changes] == [each.path for each in later.changes]
    return commit.changes == later.changes or (
        same_files and first == second and len(first) > MIN_WORDS
    )


def _cache_path(folder: Path, installed: list[Path], *settings: object) -> Path:
    """The name covers what a test's result depends on besides the commit."""
    packages = [
        sorted(e.name for e in entries(each) if e.name[0] not in "._") for each in installed
    ]
    programs = [os.path.realpath(shutil.which(name) or "/") for name in ("python3", "node")]
    key = ascii((VERSION, folder, packages, programs, settings)).encode()
    name = f"{checkout.title_of(str(folder))}-{hashlib.sha256(key).hexdigest()[:12]}.json"
    return suite.folder() / "examined" / name
