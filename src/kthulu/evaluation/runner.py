"""Has an agent attempt a task, judges its work, and stores the result."""

import shutil
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kthulu.config.home import private_folder
from kthulu.evaluation import agents
from kthulu.evaluation.judge import Judgement, judge
from kthulu.evaluation.results import SERVER_ERROR, SKIPPED, EvalRun, Result
from kthulu.evaluation.task import Task, as_bytes
from kthulu.evaluation.task_copy import copy_of, diff
from kthulu.runtime.folders import remove_tree

Agent = Callable[[agents.AgentInput], Awaitable[agents.AgentResult]]
_ABORTED = (agents.TIME_LIMIT, agents.CRASH, SERVER_ERROR, "stopped")
"""These outcomes explain a failure better than the state that the files were left in."""


async def run_task(run: EvalRun, task: Task) -> Result:
    """Attempts one task with a run's options, and saves the run with the result."""
    agent: Agent = agents.plain if run.setup.plain else agents.kthulu
    if run.setup.agent:
        agent = partial(agents.command, run.setup.agent)
    task = replace(task, seconds=run.setup.seconds or task.seconds)
    result = run.results[task.name] = await attempt(task, agent, run.setup.settings, run.folder)
    run.save()
    return result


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


async def attempt(task: Task, agent: Agent, given: Mapping[str, Any], folder: Path) -> Result:
    """Runs an agent on a task and judges it, keeping the records in `folder/tasks`."""
    if absent := missing_programs(task):
        outcome = f"needs {', '.join(absent)}"
        return Result(task=task.name, kind=task.kind, failure=SKIPPED, outcome=outcome)
    records = folder / "tasks" / task.name
    remove_tree(records)
    settings = task.over(given)
    sandbox = settings.get("sandbox", {})
    hiding = {"sandbox": sandbox | {"hidden": [*sandbox.get("hidden", ()), *task.secrets]}}
    with copy_of(task) as copy:
        work = await agent(agents.AgentInput(copy, settings | hiding, private_folder(records)))
        (records / "changes.diff").write_bytes(as_bytes(diff(copy.before, copy.read())))
        if work.outcome == agents.CRASH:
            verdict = Judgement(agents.CRASH)
        else:
            verdict = await judge(copy, work.answer, settings)
    story = f"Prompt: {task.prompt.strip()}\nAnswer: {work.answer.strip()}\n"
    story += f"Verdict: {verdict.failure or 'solved'}\n{verdict.detail}"
    (records / "verdict.txt").write_text(story, "utf-8", "replace")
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
