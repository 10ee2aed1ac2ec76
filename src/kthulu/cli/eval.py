"""Defines `kthulu eval`, which runs tasks, and shows and compares the results."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click
import msgspec

from kthulu.cli.common import parse_overrides, print_lines, run_interruptibly, set_option
from kthulu.config.load import ENVIRONMENT
from kthulu.evaluation import report, results, runner, suites
from kthulu.evaluation.agents import load_model
from kthulu.evaluation.results import EvalRun, RunConfig
from kthulu.evaluation.storage import locked
from kthulu.evaluation.task import Task
from kthulu.evaluation.task_copy import require_sandbox
from kthulu.headless.reporter import Reporter, print_status
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import printable
from kthulu.runtime.folders import remove_tree

_suites = click.argument("names", nargs=-1, metavar="[SUITE]...")
_only = click.option("--only", multiple=True, metavar="TEXT", help="Tasks of this name or kind.")
_yes = click.option("-y", "--yes", is_flag=True, help="Let the model and tasks be downloaded.")
_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, "-h", "--help")
        return super().parse_args(ctx, args if named else ["run", *args])


@click.group(cls=_RunByDefault)
def command() -> None:
    """Measure how many tasks a model solves. `run` may be left out.

    \b
    kthulu eval                                twelve tasks, with your usual model
    kthulu eval tune --name a --model NAME     a part of the shipped suite
    kthulu eval tune --name b --set solve.attempts=1
    kthulu eval compare a b
    """


@command.command("run")
@_suites
@click.option("--name", help="Store the run under this name. The same name resumes it.")
@click.option("--fresh", is_flag=True, help="Replace the run of that name.")
@_only
@click.option("--limit", type=click.IntRange(1), metavar="N", help="A fixed sample of N tasks.")
@click.option("--seconds", type=click.IntRange(1, 86_400), metavar="N", help="Each task's timeout.")
@click.option("--model", metavar="NAME", help="A server's model, a hub id or a GGUF file.")
@click.option("--base-url", metavar="URL", help="The model server to use.")
@set_option
@click.option("--agent", default="", metavar="COMMAND", help="Run another agent in Kthulu's place.")
@click.option("--plain", is_flag=True, help="One plain completion in Kthulu's place.")
@_yes
@_json
def run_tasks(
    names: tuple[str, ...],
    name: str | None,
    fresh: bool,
    model: str | None,
    base_url: str | None,
    assigned: tuple[str, ...],
    yes: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Run tasks, each in a sandboxed copy.

    SUITE is quick (the default), tune, report, sample, bugs, bugs-report, humaneval, a folder of
    your own tasks, or a checkout of aider's polyglot benchmark.
    """
    if options["agent"] and options["plain"]:
        raise UsageError("Give --agent or --plain, not both.")
    given = {"model": model, "base_url": base_url}
    named = {key: given[key] or os.environ.get(v) for v, key in ENVIRONMENT.items() if key in given}
    settings = {key: value for key, value in named.items() if value} | parse_overrides(assigned)
    setup = RunConfig(suites=_canonical(names), settings=settings, **options)
    tasks = _select(setup, yes)
    run = EvalRun(name=name or time.strftime("%Y%m%d-%H%M%S"), setup=setup, tasks=[])
    with _lock_run(run.name):
        if fresh:
            remove_tree(run.folder / "tasks")
            (run.folder / "run.json").unlink(missing_ok=True)
        if EvalRun.exists(run.name):
            run = EvalRun.load(run.name)
            if run.setup != setup:
                raise UsageError(
                    f"The run {run.name} was started with other options. Give another --name, "
                    f"replace it with --fresh, or continue it with `kthulu eval resume {run.name}`."
                )
        return _run_remaining(run, tasks, yes, as_json)


@command.command()
@click.argument("name", required=False)
@_yes
@_json
def resume(name: str | None, yes: bool, as_json: bool) -> int:
    """Resume a run, by default the latest."""
    name = _load_run(name).name
    with _lock_run(name):
        run = EvalRun.load(name)
        tasks = _select(run.setup, yes)
        return _run_remaining(run, tasks, yes, as_json)


@command.command()
@click.argument("name", required=False)
@click.argument("task", required=False)
@_json
def show(name: str | None, task: str | None, as_json: bool) -> None:
    """Show a run's results, or what happened in one task."""
    run = _load_run(name)
    if task is None:
        width = max(map(len, run.tasks))
        print_lines(() if as_json else (*(report.line(r, width) for r in run.results.values()), ""))
        _summarize(run, as_json)
        return
    found = [task] if task in run.results else [each for each in run.results if task in each]
    if len(found) != 1:
        raise UsageError(f"{len(found)} tasks match {task!r}. See `kthulu eval show {run.name}`.")
    print_lines(report.task_details(run, found[0]))


@command.command()
@click.argument("first")
@click.argument("second")
def compare(first: str, second: str) -> None:
    """Compare two runs, task by task."""
    runs = EvalRun.load(first), EvalRun.load(second)
    if not report.pairs(*runs):
        raise UsageError(f"{first} and {second} have no task in common. Run both on one suite.")
    print_lines(report.comparison(*runs))


@command.command("list")
def list_runs() -> None:
    """List the stored runs, the latest first."""
    if not (runs := EvalRun.stored()):
        click.echo("There are no runs yet. `kthulu eval` makes one.", err=True)
    for run in runs:
        score = f"{sum(each.solved for each in run.counted)}/{len(run.counted)}"
        print_lines([f"{score:>7}  {' '.join(run.setup.suites)}  {report.title(run)}"])


@command.command("tasks")
@_suites
@_only
@click.option("--verify", is_flag=True, help="See that checks fail at first and pass when solved.")
@_yes
def list_tasks(names: tuple[str, ...], only: tuple[str, ...], verify: bool, yes: bool) -> int:
    """List the names and kinds of a suite's tasks."""
    tasks, flaws = _select(RunConfig(suites=_canonical(names), only=only), yes), 0
    width = max(len(task.name) for task in tasks)
    for task in tasks:
        note = ""
        if absent := runner.missing_programs(task):
            note = f"  - needs {', '.join(absent)}"
        elif verify:
            flaw = asyncio.run(runner.validate(task))
            note, flaws = f"  ✗ {flaw}" if flaw else "  ✓", flaws + bool(flaw)
        print_lines([f"{task.name:<{width}}  {task.kind}{note}"])
    return 1 if flaws else 0


def _select(setup: RunConfig, yes: bool) -> list[Task]:
    with Reporter(yes=yes) as reporter:
        run_interruptibly(suites.download(setup.suites, reporter, reporter.agree))
    return suites.select(setup.suites, setup.only, setup.limit)


def _run_remaining(run: EvalRun, tasks: Sequence[Task], yes: bool, as_json: bool) -> int:
    run.tasks = [task.name for task in tasks]
    width = max(map(len, run.tasks))

    async def work() -> None:
        await require_sandbox()
        with Reporter(yes=yes) as reporter:
            warm = not (run.setup.agent or run.setup.plain)
            await load_model(run.setup.settings, reporter, reporter.agree, warm=warm)
        run.save()
        for number, task in enumerate(tasks, 1):
            if task.name in run.remaining:
                place = f"{number:>{len(str(len(tasks)))}}/{len(tasks)}"
                with _spinner(f"{place} {task.name}"):
                    result = await runner.run_task(run, task)
                print_status(f"{place} {report.line(result, width)}")

    try:
        run_interruptibly(work())
        status = 0 if run.counted else 1
    except KeyboardInterrupt:
        status = 130
    _summarize(run, as_json)
    return status


def _spinner(text: str) -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    progress = Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=2
    )
    progress.add_task(printable(text))
    return progress


def _lock_run(name: str) -> AbstractContextManager[None]:
    busy = UsageError(f"The run {name} is running elsewhere. Wait, or give another --name.")
    return locked(EvalRun.folder_of(name) / "run.lock", busy)


def _canonical(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(suites.canonical, names or ["quick"]))


def _load_run(name: str | None) -> EvalRun:
    """Returns the named run, or by default the one that was last worked on."""
    if name:
        return EvalRun.load(name)
    if not (runs := EvalRun.stored()):
        raise UsageError("There is no run yet. `kthulu eval` makes one.")
    return max(runs, key=lambda run: (run.folder / "run.json").stat().st_mtime)


def _summarize(run: EvalRun, as_json: bool) -> None:
    if as_json:
        click.echo(msgspec.json.encode(run))
        return
    print_lines(report.summary(run))
    failures = (each for each in run.results.values() if each.failure not in ("", results.SKIPPED))
    if failed := next(failures, None):
        print_lines([f"Look at a failure with `kthulu eval show {run.name} {failed.task}`."])
