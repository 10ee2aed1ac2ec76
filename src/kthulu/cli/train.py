"""Defines `kthulu train`, which goes from sessions to a deployed adapter."""

import os
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from kthulu.cli.common import parse_overrides, print_lines, run_interruptibly, set_option
from kthulu.config import extras
from kthulu.config.home import home
from kthulu.config.load import SettingsSources
from kthulu.config.settings import Settings
from kthulu.evaluation.storage import locked
from kthulu.headless.reporter import Reporter, print_status
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import printable
from kthulu.training import overview, registry, report
from kthulu.training.runs import StoredRun

if TYPE_CHECKING:
    from kthulu.training.collect.example import Example, Pair
    from kthulu.training.trainer import Trainer

REFUSED = 3
T = TypeVar("T")
_Path, _STDOUT = click.Path(path_type=Path), Path("-")
_name = click.argument("name", required=False)
_model = click.option("--model", metavar="NAME", help="The model that your sessions run.")
_weights = click.option("--weights", metavar="NAME", help="Its safetensors: a hub id or a folder.")
_tasks = click.option("--tasks", multiple=True, metavar="SUITE", help="The held-out tasks.")
_held_out = click.option(
    "--held-out", default=60, type=click.IntRange(0), metavar="N", help="Tasks to set aside: 60."
)
_yes = click.option("-y", "--yes", is_flag=True, help="Let models be downloaded.")
_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class BusyError(KthuluError):
    exit_status = 4


@click.group()
def command() -> None:
    """Turn verified sessions into a better model.

    \b
    kthulu train practice     make tasks from this repository, and attempt them
    kthulu train run          train an adapter on what was verified
    kthulu train deploy       use it, if it beats the model in use
    """


@command.command("export")
@click.option("--out", required=True, type=_Path, metavar="FILE", help="The examples; - is stdout.")
@click.option("--pairs", type=_Path, metavar="FILE", help="Also write preference pairs there.")
def export_examples(out: Path, pairs: Path | None) -> None:
    """Write what is worth learning from sessions and practice, as JSONL for TRL."""
    from kthulu.app.session import project_folder
    from kthulu.training.collect.collector import collect, counted
    from kthulu.training.collect.example import write

    def written(path: Path, lines: "Sequence[Example | Pair]", noun: str) -> str:
        if path == _STDOUT:
            for line in lines:
                click.echo(encoded(line))
        else:
            write(path, lines)
        return f"Wrote {counted(len(lines), noun)} to {'stdout' if path == _STDOUT else path}."

    out, pairs = out.expanduser(), pairs and pairs.expanduser()
    if pairs and os.path.realpath(pairs) == os.path.realpath(out):
        raise UsageError("--out and --pairs name the same file. Give each its own.")
    found = collect(SettingsSources(project_folder()).loaded().settings)
    lines = [*found.report(), written(out, found.examples, "example")]
    if pairs:
        lines.append(written(pairs, found.pairs, "preference pair"))
    elif count := len(found.pairs):
        lines.append(f"--pairs FILE would also write {counted(count, 'preference pair')}.")
    if not found.examples:
        lines.append("`kthulu feedback` rates a session, and `kthulu train practice` makes more.")
    click.echo(printable("\n".join(lines)), err=_STDOUT in (out, pairs))


@command.command()
@click.argument("folder", default=".", type=_Path)
@click.option("--count", default=50, type=click.IntRange(0), metavar="N", help="Attempts: 50.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), metavar="N", help="Time limit.")
@click.option("--model", metavar="NAME", help="The model that is to learn.")
@click.option("--base-url", metavar="URL", help="Its server.")
@click.option("--teacher", metavar="NAME", help="A stronger model, or `original`: your own code.")
@click.option("--teacher-base-url", metavar="URL", help="The teacher's server, if it is another.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    default=("break", "blank", "commit"),
    type=click.Choice(("break", "blank", "commit"), case_sensitive=False),
    help="Only this kind of task.",
)
@_held_out
@click.option("--test", default="", metavar="COMMAND", help="Runs the tests; it may hold {files}.")
@click.option("--seed", default=0, metavar="N", help="Decides the order and the faults: 0.")
@_yes
def practice(
    folder: Path, model: str | None, base_url: str | None, yes: bool, **options: Any
) -> None:
    """Make tasks from this repository's commits and functions, and keep what the tests verify.

    It works in sandboxed copies. The same command again continues with further tasks.
    """
    from kthulu.training.practice.run import PracticeOptions, practise

    named = {key: value for key, value in (("model", model), ("base_url", base_url)) if value}
    reporter = Reporter(yes=yes)
    work = practise(folder, named, PracticeOptions(**options, agree=reporter.agree), reporter)
    done = _run(work, reporter)
    held_out = f"Held out for the gate: {done.held_out or 'nothing'}."
    print_lines([f"Solved {done.solved} of {done.attempted}. {held_out} {done.ended}"])
    if done.attempted and not done.solved:
        click.echo("Try a stronger --teacher, or --teacher original.")


@command.command("run")
@_model
@_weights
@click.option(
    "--data",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Examples in JSONL, in place of your sessions and practice.",
)
@click.option("--name", help="The name of the run and its adapter.")
@click.option("--fresh", is_flag=True, help="Start over instead of resuming.")
@set_option
@_yes
@_json
def run_training(
    data: tuple[Path, ...], name: str | None, fresh: bool, yes: bool, as_json: bool, **options: Any
) -> None:
    """Train an adapter. After an interruption, the same command resumes."""
    reporter = Reporter(yes=yes)
    trainer = _trainer(_settings(**options)[0], reporter)

    async def train() -> tuple[registry.Adapter, bool]:
        run = await trainer.run_for(data, name, fresh)
        return await trainer.finish(run), run.state == "trained"

    with _lock():
        adapter, already = _run(train(), reporter)
    run = next(each for each in overview.overview().runs if each.name == adapter.name)
    done = "was trained on these examples already" if already else "is trained"
    ending = f"{adapter.name} {done}. `kthulu train deploy {adapter.name}` uses it if it is better."
    _print(run if as_json else None, [*report.curves(run), ending])


@command.command("gate")
@_name
@_tasks
@set_option
@_json
def gate_only(name: str | None, as_json: bool, **options: Any) -> int:
    """Compare an adapter (the latest, unless named) with the model in use."""
    return _judge(name, as_json, *_settings(**options), deploys=False)


@command.command()
@_name
@_tasks
@set_option
@_json
def deploy(name: str | None, as_json: bool, **options: Any) -> int:
    """Compare as `gate` does, and deploy the adapter if it passes."""
    return _judge(name, as_json, *_settings(**options), deploys=True)


@command.command()
@click.option("--model", metavar="TEXT", help="Only for the model with this in its name.")
def rollback(model: str | None) -> None:
    """Roll back the latest deployment."""
    print_lines([registry.roll_back(model)])


@command.command()
@_name
@_json
def status(name: str | None, as_json: bool) -> int:
    """Show what is deployed, what was trained and what fits which card, or one run in full."""
    from kthulu.boss import hardware
    from kthulu.training import cards

    found = overview.overview()
    if name is not None:
        StoredRun.load(name)
        run = next(each for each in found.runs if each.name == name)
        _print(run if as_json else None, report.run(run))
        return 0
    fits = cards.table(hardware.machine())
    data = msgspec.structs.asdict(found) | {"models": fits}
    _print(data if as_json else None, [*report.status(found), "", *report.cards(fits)])
    for problem in found.problems:
        print_status(f"kthulu: {problem}")
    return 1 if found.problems else 0


@command.command("adapter")
@_name
@click.option(
    "--for", "server", required=True, type=click.Choice(["vllm", "ollama", "llama.cpp"], False)
)
@click.option("--out", required=True, metavar="FOLDER", type=_Path)
def export_adapter(name: str | None, server: str, out: Path) -> None:
    """Write an adapter (the latest, unless named) for another server."""
    from kthulu.training import lora

    adapter = registry.load().find(name)
    line = lora.export(adapter, server, out.expanduser().absolute())
    if not (adapter.verdict and adapter.verdict.passed):
        print_status(f"kthulu: {adapter.name} has not passed the gate.")
    print_lines([f"Wrote {adapter.name} to {out}. Serve it with:", line])


@command.command()
@_model
@_weights
@click.option(
    "--practice",
    multiple=True,
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Practise in this repository first.",
)
@click.option("--count", type=click.IntRange(1), default=50, help="Practice tasks in each: 50.")
@_held_out
@_tasks
@set_option
@_yes
def cycle(practice: tuple[Path, ...], count: int, held_out: int, yes: bool, **options: Any) -> int:
    """Practise, train, compare and deploy, unattended.

    The exit status is 0 if it deployed or had nothing to do, 3 if the adapter was refused, and 4
    if another is running.
    """
    (settings, given), reporter = _settings(**options), Reporter(yes=yes)
    trainer = _trainer(settings, reporter)
    from kthulu.training.cycle import run_cycle
    from kthulu.training.practice.run import PracticeOptions

    rounds = PracticeOptions(count=count, held_out=held_out, agree=reporter.agree)
    with _lock():
        found = _run(run_cycle(trainer, settings, given, practice, rounds, reporter), reporter)
    if isinstance(found, str):
        print_lines([f"Nothing to do. {found}"])
        return 0
    return _conclude(found, as_json=False, deploys=True)


def _settings(
    assigned: Sequence[str], model: str | None = None, **training: Any
) -> tuple[Settings, Json]:
    """Returns the settings with the flags applied, and those that `--set` gave."""
    given = parse_overrides(assigned)
    flags = {"model": model, "training": {key: value for key, value in training.items() if value}}
    return SettingsSources(Path.cwd(), flags, given).loaded().settings, given


def _trainer(settings: Settings, reporter: Reporter) -> "Trainer":
    extras.require("train")
    from kthulu.boss.library.obtain import Library
    from kthulu.training.trainer import Trainer

    return Trainer(settings, Library(reporter, reporter.insist), reporter)


def _lock() -> AbstractContextManager[None]:
    busy = BusyError("Another `kthulu train` is running. `kthulu train status` shows it.")
    return locked(home() / "training" / "busy.lock", busy)


def _run(work: Awaitable[T], reporter: Reporter) -> T:
    try:
        with reporter:
            return run_interruptibly(work)
    except KeyboardInterrupt:
        print_status("kthulu: Stopped. What was done is kept, and the same command resumes.")
        raise click.Abort from None


def _judge(name: str | None, as_json: bool, settings: Settings, given: Json, deploys: bool) -> int:
    from kthulu.training.gate import AdapterGate

    with _lock():
        known, reporter = registry.load(), Reporter()
        adapter = known.find(name)
        if known.current(adapter.base) != adapter.name:
            _run(AdapterGate(settings, given, reporter).judge(adapter, deploy=deploys), reporter)
        elif not deploys:
            raise UsageError(
                f"{adapter.name} is in use. `kthulu train status NAME` has its scores."
            )
    return _conclude(adapter, as_json, deploys)


def _conclude(adapter: registry.Adapter, as_json: bool, deploys: bool) -> int:
    assert adapter.verdict is not None
    found = overview.comparison(adapter.verdict)
    lines = list(report.comparison(found))
    if deploys and found.passed:
        lines.append(
            f"{adapter.name} is deployed: new sessions on {adapter.base.name} use it. "
            "`kthulu train rollback` takes it back."
        )
    _print(found if as_json else None, lines)
    return 0 if found.passed else REFUSED


def _print(data: object, lines: Iterable[str]) -> None:
    if data is None:
        print_lines(lines)
    else:
        click.echo(encoded(data))
