"""Takes a run through its tasks, one at a time, and stores each result as it comes."""

import shutil
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from kthulu.config.home import private_folder
from kthulu.evaluation import agents
from kthulu.evaluation.judge import Judgement, judge
from kthulu.evaluation.results import SERVER_ERROR, SKIPPED, EvalRun, Result, RunConfig
from kthulu.evaluation.task import Task, as_bytes
from kthulu.evaluation.task_copy import copy_of, diff
from kthulu.protocol.version import VERSION
from kthulu.runtime.folders import remove_tree

Agent = Callable[[agents.AgentInput], Awaitable[agents.AgentResult]]
_ABORTED = (agents.TIME_LIMIT, agents.CRASH, SERVER_ERROR, "stopped")
"""These outcomes explain a failure better than the state that the files were left in."""


def new_run(name: str, setup: RunConfig, tasks: Sequence[Task]) -> EvalRun:
    names = [task.name for task in tasks]
    return EvalRun(name=name, kthulu_version=VERSION, started=time.time(), setup=setup, tasks=names)


async def finish(
    run: EvalRun,
    tasks: Sequence[Task],
    on_start: Callable[[Task], object] = lambda task: None,
    on_result: Callable[[Result], object] = lambda result: None,
) -> None:
    """Attempts the tasks that have no result yet."""
    agent: Agent = agents.plain if run.setup.plain else agents.kthulu
    if run.setup.agent:
        agent = partial(agents.command, run.setup.agent)
    for task in tasks:
        if task.name in run.results and run.results[task.name].counts:
            continue
        on_start(task)
        result = run.results[task.name] = await attempt(task, run.setup, run.folder, agent)
        run.save()
        on_result(result)


async def validate(task: Task) -> str:
    """Says why a task is unsound: its check passes at the start, or fails on the solution."""
    with copy_of(task) as copy:
        if not (await judge(copy, task.prompt, task.over({}))).failure:
            return "the check passes with nothing done"
    with copy_of(task) as copy:
        if copy.solved == copy.before and not task.answer:
            return ""
        copy.become(copy.solved)
        verdict = await judge(copy, task.answer, task.over({}))
    return verdict.failure and f"with the solution, {verdict.failure}: {verdict.detail[-2000:]}"


def missing_programs(task: Task) -> list[str]:
    return [program for program in task.needs if not shutil.which(program)]


async def attempt(task: Task, setup: RunConfig, folder: Path, agent: Agent) -> Result:
    """Runs an agent on a task and judges it, keeping the records in `folder/tasks`."""
    if absent := missing_programs(task):
        outcome = f"needs {', '.join(absent)}"
        return Result(task=task.name, kind=task.kind, failure=SKIPPED, outcome=outcome)
    records = folder / "tasks" / task.name
    remove_tree(records)
    with copy_of(task) as copy:
        seconds, settings = setup.seconds or task.seconds, task.over(setup.settings)
        hidden = _with_secrets_hidden(task, settings)
        work = await agent(agents.AgentInput(copy, seconds, hidden, private_folder(records)))
        (records / "changes.diff").write_bytes(as_bytes(diff(copy.before, copy.read())))
        if work.outcome == agents.CRASH:
            verdict = Judgement(agents.CRASH)
        else:
            verdict = await judge(copy, work.answer, settings)
    report = {
        "Prompt": task.prompt,
        "Answer": work.answer,
        "Verdict": verdict.failure or "solved",
    }
    text = "".join(f"{title}: {words.strip()}\n" for title, words in report.items())
    (records / "verdict.txt").write_text(text + verdict.detail, "utf-8", "replace")
    usage, ended = work.usage, work.outcome in _ABORTED
    return Result(
        task=task.name,
        kind=task.kind,
        failure=work.outcome if verdict.failure and ended else verdict.failure,
        outcome=work.outcome,
        model=work.model,
        seconds=round(work.seconds, 2),
        tokens_read=usage.prompt_tokens - usage.cached_tokens if usage else None,
        tokens_cached=usage.cached_tokens if usage else None,
        tokens_written=usage.completion_tokens if usage else None,
    )


def _with_secrets_hidden(task: Task, settings: Mapping[str, Any]) -> dict[str, Any]:
    sandbox = settings.get("sandbox", {})
    hidden = [*sandbox.get("hidden", ()), *task.secrets]
    return {**settings, "sandbox": sandbox | {"hidden": hidden}}
