"""Defines `kthulu eval`, which runs tasks, and shows and compares the results."""

import asyncio
import hashlib
import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import click
import msgspec

from kthulu.app.session import project_folder
from kthulu.cli.common import parse_overrides, print_lines, run_interruptibly, set_option
from kthulu.config.load import ENVIRONMENT, SettingsSources
from kthulu.evaluation import ranking, report, results, runner, suites
from kthulu.evaluation.agents import load_model, relevant_settings
from kthulu.evaluation.history import suite as history
from kthulu.evaluation.history.build import HistoryOptions, build
from kthulu.evaluation.history.complaints import with_complaint
from kthulu.evaluation.results import EvalRun, RunConfig
from kthulu.evaluation.storage import locked
from kthulu.evaluation.task import Task
from kthulu.evaluation.task_copy import require_sandbox
from kthulu.headless.reporter import Reporter, print_status
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Notice, Progress
from kthulu.protocol.text import one_line, printable
from kthulu.protocol.version import VERSION
from kthulu.runtime.folders import remove_tree

INTERRUPTED = 130
_suites = click.argument("names", nargs=-1, metavar="[SUITE]...")
_only = click.option("--only", multiple=True, metavar="TEXT", help="Tasks of this name or kind.")
_yes = click.option("-y", "--yes", is_flag=True, help="Let the model and tasks be downloaded.")
_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
_seconds = click.option(
    "--seconds", type=click.IntRange(1, 86_400), metavar="N", help="Each task's timeout."
)
_base_url = click.option("--base-url", metavar="URL", help="The model server to use.")
_limit = click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help="A fixed sample of N tasks; of history, the latest N (30).",
)
_test = click.option(
    "--test", default="", metavar="COMMAND", help="For history: runs the tests; may hold {files}."
)
_commits = click.option(
    "--commits",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="For history: look at up to N (1,000).",
)
_complaints = click.option(
    "--complaints", is_flag=True, help="For history: the model rewrites messages as requests."
)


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
    kthulu eval history                        tasks from this repository's commits
    kthulu eval choose --model A --model B     which is better on those commits
    """


@command.command("run")
@_suites
@click.option("--name", help="Store the run under this name. The same name resumes it.")
@click.option("--fresh", is_flag=True, help="Replace the run of that name.")
@_only
@_limit
@_seconds
@_test
@_commits
@_complaints
@click.option("--model", metavar="NAME", help="A server's model, a hub id or a GGUF file.")
@_base_url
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

    SUITE is quick (the default), tune, report, sample, bugs, bugs-report, humaneval, history (this
    repository's commits), a folder of your own tasks, or a checkout of aider's polyglot benchmark.
    """
    if options["agent"] and options["plain"]:
        raise UsageError("Give --agent or --plain, not both.")
    name = name or time.strftime("%Y%m%d-%H%M%S")
    EvalRun.folder_of(name)  # refuses a bad name before the slow part
    settings = _settings(model, base_url, assigned)
    chosen = _suites_named(names or ["quick"], settings, yes, options)
    setup = RunConfig(suites=chosen, settings=settings, **options)
    tasks = _select(setup, yes)
    with _lock_run(name):
        run = _open_run(name, setup, fresh)
        status = _run_remaining(run, tasks, yes)
    _summarize(run, as_json)
    return status


@command.command()
@_suites
@click.option(
    "--model", "models", multiple=True, metavar="NAME", help="A model to try; repeatable."
)
@click.option(
    "--try",
    "variants",
    multiple=True,
    metavar="'KEY=VALUE ...'",
    help="Also try each model with these settings; repeatable.",
)
@click.option("--fresh", is_flag=True, help="Discard the results of earlier calls.")
@_only
@_limit
@_seconds
@_test
@_commits
@_complaints
@_base_url
@set_option
@_yes
def choose(
    names: tuple[str, ...],
    models: tuple[str, ...],
    variants: tuple[str, ...],
    fresh: bool,
    base_url: str | None,
    assigned: tuple[str, ...],
    yes: bool,
    **options: Any,
) -> int:
    """Run models, quantisations or settings on the same tasks, and say which to use.

    SUITE is history unless you name another. The same command resumes.
    """
    entrants = {
        " ".join(filter(None, (model, variant))) or "your settings": _settings(
            model, base_url, _overridden(assigned, variant)
        )
        for model in models or ("",)
        for variant in ("", *map(str.strip, variants))
    }
    if len(entrants) < 2:
        raise UsageError("Give two --model names, or settings such as --try solve.attempts=3.")
    # A wrong name or a question about a download should not wait for the other models' hours.
    with Reporter(yes=yes) as reporter:
        load = partial(load_model, emit=reporter, agree=reporter.agree, warm=False)
        profiles = {label: run_interruptibly(load(own)) for label, own in entrants.items()}
    chosen = _suites_named(names or [history.NAME], next(iter(entrants.values())), yes, options)
    tasks, runs = _select(RunConfig(suites=chosen, **options), yes), {}
    for label, settings in entrants.items():
        setup = RunConfig(suites=chosen, settings=settings, **options)
        inputs = VERSION, setup, tasks, profiles[label].name, relevant_settings(settings)
        name = f"choose-{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:10]}"
        print_status(f"{label}, as the run {name}")
        with _lock_run(name):
            run = runs[label] = _open_run(name, setup, fresh)
            if _run_remaining(run, tasks, yes) == INTERRUPTED:
                print_status("Stopped. The same command resumes.")
                return INTERRUPTED
    entries = ranking.ranked(runs)
    if left := len(tasks) - len(entries[0].results):
        print_lines(
            [f"{left} of {len(tasks)} tasks could not be run by all. The same command retries."]
        )
    if not entries[0].results:
        return 1
    print_lines(ranking.recommendation(entries))
    return 0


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
        status = _run_remaining(run, tasks, yes)
    _summarize(run, as_json)
    return status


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
@_limit
@_test
@_commits
@_complaints
@click.option("--verify", is_flag=True, help="See that checks fail at first and pass when solved.")
@_yes
def list_tasks(names: tuple[str, ...], verify: bool, yes: bool, **options: Any) -> int:
    """List the names and kinds of a suite's tasks."""
    chosen = _suites_named(names or ["quick"], _settings(None, None, ()), yes, options)
    tasks, flaws = _select(RunConfig(suites=chosen, **options), yes), 0
    width = max(len(task.name) for task in tasks)
    for task in tasks:
        note = ""
        if absent := runner.missing_programs(task):
            note = f"  - needs {', '.join(absent)}"
        elif verify:
            flaw = asyncio.run(runner.validate(task))
            note, flaws = f"  ✗ {flaw}" if flaw else "  ✓", flaws + bool(flaw)
        prompt = f"  {one_line(task.prompt.removeprefix(history.LEAD), 70)}" * bool(task.commit)
        print_lines([f"{task.name:<{width}}  {task.kind}{prompt}{note}"])
    return 1 if flaws else 0


def _settings(model: str | None, base_url: str | None, assigned: Sequence[str]) -> dict[str, Any]:
    given = {"model": model, "base_url": base_url}
    named = {key: given[key] or os.environ.get(v) for v, key in ENVIRONMENT.items() if key in given}
    return {key: value for key, value in named.items() if value} | parse_overrides(assigned)


def _overridden(assigned: Sequence[str], variant: str) -> list[str]:
    """Splits a variant before each `KEY=`, so that a value may hold spaces."""
    own = re.split(r",?\s+(?=[\w.*\"-]+\s*=)", variant) if variant else []
    return list({each.partition("=")[0].strip(): each for each in (*assigned, *own)}.values())


def _suites_named(
    names: Sequence[str], settings: dict[str, Any], yes: bool, options: dict[str, Any]
) -> tuple[str, ...]:
    """Makes `history` if it is named, taking the options that are only for it out of `options`."""
    given = {key: value for key in ("test", "commits", "complaints") if (value := options.pop(key))}
    chosen = tuple(map(suites.canonical, names))
    if history.NAME not in chosen:
        if given:
            raise UsageError(f"--{next(iter(given))} is only for `kthulu eval history`.")
        return chosen
    wanted = HistoryOptions(**given, **({"tasks": options["limit"]} if options["limit"] else {}))
    with Reporter(yes=yes) as reporter:
        made = run_interruptibly(_make_history(wanted, settings, reporter))
    return tuple(made if each == history.NAME else each for each in chosen)


async def _make_history(wanted: HistoryOptions, given: dict[str, Any], reporter: Reporter) -> str:
    folder = project_folder()
    survey = await build(folder, SettingsSources(folder, given).loaded().settings, wanted, reporter)
    reporter.clear()
    print_status("\n".join(survey.report()))
    if not (commits := survey.suite.commits):
        raise KthuluError(
            "No commit makes a task, which takes a change to code with tests that fail without it. "
            "If the tests did not run, install their packages, or name their command with --test."
        )
    if wanted.complaints:
        await load_model(given, reporter, reporter.agree, warm=False)
        for number, commit in enumerate(commits):
            reporter(Progress("Writing complaints", number, len(commits)))
            commits[number] = await with_complaint(commit, str(folder), given)
        if left := sum(not each.complaint for each in commits):
            reporter(
                Notice(f"Commits that keep their message, as no complaint was usable: {left}.")
            )
    reporter.clear()
    name = survey.suite.save()
    print_status(f"The suite is {name}.")
    return name


def _open_run(name: str, setup: RunConfig, fresh: bool) -> EvalRun:
    run = EvalRun(name=name, setup=setup, tasks=[])
    if fresh:
        remove_tree(run.folder / "tasks")
        (run.folder / "run.json").unlink(missing_ok=True)
    if EvalRun.exists(name) and (run := EvalRun.load(name)).setup != setup:
        raise UsageError(
            f"The run {name} was started with other options or tasks. Give another --name, "
            f"replace it with --fresh, or continue it with `kthulu eval resume {name}`."
        )
    return run


def _select(setup: RunConfig, yes: bool) -> list[Task]:
    with Reporter(yes=yes) as reporter:
        run_interruptibly(suites.download(setup.suites, reporter, reporter.agree))
    return suites.select(setup.suites, setup.only, setup.limit)


def _run_remaining(run: EvalRun, tasks: Sequence[Task], yes: bool) -> int:
    run.tasks = [task.name for task in tasks]
    width = max(map(len, run.tasks))

    async def work() -> None:
        if not run.remaining:
            run.save()
            return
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
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0 if run.counted else 1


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
