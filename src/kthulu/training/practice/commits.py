"""Splits a repository's usable commits: the latest are held out, and older ones are practised."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from kthulu.config.settings import Settings
from kthulu.evaluation.history.build import HistoryOptions, build
from kthulu.evaluation.history.suite import Suite
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Notice
from kthulu.training.practice.store import Practice

MAX_HELD_OUT = 30


async def older_commits(
    practice: Practice,
    settings: Settings,
    options: HistoryOptions,
    held_out: int,
    emit: Emit,
    has_time: Callable[[], bool],
) -> Suite:
    """Holds out the latest commits, and returns older ones, `options.tasks` of them new if it can.

    New commits push the oldest held-out ones into practice. A practised one is never held out.
    """
    most, practised = min(held_out, MAX_HELD_OUT), set(practice.commits.values())
    wanted = replace(options, tasks=max(most + len(practised) + options.tasks, most * 3 // 2))
    none = Suite(repository=practice.repository)
    try:
        survey = await build(Path(practice.repository), settings, wanted, emit, has_time)
    except KthuluError as error:
        emit(Notice(f"No commits are used: {error}"))
        return none
    emit(Notice("\n".join(survey.report())))
    if not has_time():
        return none
    found = survey.suite.commits
    # A short history leaves a third to practise on.
    latest = found[: min(most, len(found) - len(found) // 3)]
    if held := list(takewhile(lambda each: each.id not in practised, latest)):
        practice.held_out_commits = replace(survey.suite, commits=held)
        practice.save()
    apart = {each.id for each in (practice.held_out_commits or none).commits}
    older = list(takewhile(lambda each: each.id not in apart, reversed(found)))
    return replace(survey.suite, commits=older[::-1])
