"""Finds tests that a change made ask less, by running the original tests on the new code."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kthulu.config.settings import VerifySettings
from kthulu.features.verification.comparison import CheckResult
from kthulu.features.verification.runner import TIMED_OUT, Run, Runner, Selection
from kthulu.features.verification.unreached import find_unreached
from kthulu.protocol.extension import Context
from kthulu.workspace.changes.turn import FileChanges
from kthulu.workspace.checks.selection import checks_for, selectable_tests
from kthulu.workspace.checks.testfiles import holds_tests, with_original_tests
from kthulu.workspace.copies import Copy, CopyError, open_copy
from kthulu.workspace.files import read_bytes
from kthulu.workspace.workspace import Workspace


class Weakening(NamedTuple):
    failing: Sequence[str] = ()
    """The tests that fail as they were written, and no longer do as they are now."""
    missing: Sequence[str] = ()
    """The tests that would pass as they were written, and no longer run."""
    unknown: str = ""
    """Why the original tests could not be run."""
    unreached: Sequence[str] = ()
    """The tests that pass either way, and no longer reach their assertions."""


def original_tests(root: Path, changes: FileChanges) -> dict[Path, bytes | None] | None:
    """The files whose tests were changed, with those tests as they were; None if not known."""
    names = {path: os.path.relpath(path, root) for path in changes.versions}
    originals = changes.originals(path for path, name in names.items() if holds_tests(name))
    if originals is None:
        return None
    restored: dict[Path, bytes | None] = {}
    for path, before in originals.items():
        now = read_bytes(path) if path.is_file() else None
        if before is not None and (old := with_original_tests(names[path], before, now)) != now:
            restored[path] = old
        elif before is None and path.name in ("conftest.py", "pytest.ini"):
            restored[path] = None  # a new one can switch tests off
    return restored


async def find_weakening(
    runner: Runner,
    context: Context,
    workspace: Workspace,
    settings: VerifySettings,
    restored: dict[Path, bytes | None],
    results: Sequence[CheckResult],
) -> Weakening:
    """`restored` comes from `original_tests`, and `results` are those of the tests as they are."""
    names = [os.path.relpath(path, workspace.root) for path in restored]
    changed = {
        p: (name, old) for name, (p, old) in zip(names, restored.items(), strict=True) if old
    }
    by_name = {result.check.name: result for result in results}
    failing, missing, unreached, unknown = list[str](), list[str](), list[str](), ""
    try:
        async with open_copy(workspace, restored) as copy:
            for check in checks_for(settings, copy.workspace.root, names):
                now = by_name.get(check.name, CheckResult(check))
                if check.kind != "tests" or runner.refusals.get(check.command):
                    continue
                selection = Selection(check, settings.seconds, selectable_tests(check, names))
                is_incomplete = now.skipped and (now.partial or check.name in runner.timeouts)
                if is_incomplete and not selection.only:
                    continue
                run = await runner.run(context, copy.workspace, selection, " on the original tests")
                known = {TIMED_OUT, *(failure.id for failure in (*now.old, *now.new))}
                # With a new conftest.py gone, the new tests may well fail.
                is_new_settings = all(content is None for content in restored.values())
                failing += (
                    failure.id
                    for failure in run.failures
                    if failure.id not in known
                    and not (is_new_settings and failure.id in now.passed)
                )
                still_run = _names(now.passed | known)
                lost = sorted(id for id in run.passed if not _names([id]) <= still_run)
                renamed = {id for id in now.passed - run.passed if _file(id) in map(_file, lost)}
                missing += lost if len(lost) > len(renamed) else ()
                unknown = unknown or ("they take too long" if run.too_slow else "")
                if check.runner in ("pytest", "unittest") and not (failing or run.too_slow):
                    unreached += await _unreached(runner, context, copy, selection, changed)
    except CopyError as error:
        unknown = str(error)
    return Weakening(failing, missing, unknown, unreached)


async def _unreached(
    runner: Runner,
    context: Context,
    copy: Copy,
    selection: Selection,
    originals: dict[Path, tuple[str, bytes]],
) -> list[str]:
    """`originals` has each changed file's name and former content, which the copy holds."""
    check = selection.check
    before = {p: old for p, (name, old) in originals.items() if selectable_tests(check, [name])}
    now = {path: (read_bytes(path) if path.is_file() else None) or b"" for path in before}

    async def run(files: Mapping[Path, bytes], names: list[str]) -> Run:
        only = selectable_tests(check, [originals[path][0] for path in files])
        copy.write(files)
        part = selection._replace(only=only, names=names)
        done = await runner.run(context, copy.workspace, part, " with failing assertions")
        copy.write(before)
        return done

    return await find_unreached(before, now, run)


def _names(ids: Iterable[str]) -> set[str]:
    """The tests' own names, so that one that moved to another file or class is still found."""
    return {re.sub(r"^.*::|^(?:\w+\.)+(?=\w+$)", "", id) for id in ids}


def _file(id: str) -> str:
    return id.partition("::")[0] if "::" in id else id.rpartition(".")[0]
