"""Defines `kthulu train`, which goes from sessions to a deployed adapter."""

import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from kthulu.cli.common import parse_overrides, print_lines, run_interruptibly, set_option
from kthulu.cli.train_data import COMMANDS
from kthulu.config import extras
from kthulu.config.home import home, private_folder
from kthulu.config.load import SettingsSources
from kthulu.headless.reporter import Reporter
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Approval, ApprovalRequest
from kthulu.protocol.text import printable
from kthulu.runtime import locks

if TYPE_CHECKING:
    from kthulu.training.registry import Adapter
    from kthulu.training.trainer import Trainer

REFUSED = 3
T = TypeVar("T")
_name = click.argument("name", required=False)
_model = click.option("--model", metavar="NAME", help="The model that your sessions run.")
_weights = click.option("--weights", metavar="NAME", help="Its safetensors: a hub id or a folder.")
_tasks = click.option("--tasks", multiple=True, metavar="SUITE", help="The held-out tasks.")
_yes = click.option("-y", "--yes", is_flag=True, help="Let weights be downloaded.")
_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class BusyError(KthuluError):
    exit_status = 4


class _TrainCommand:
    """Holds the settings and the lock of a long-running command; only one runs at a time."""

    def __init__(
        self,
        assigned: Sequence[str],
        model: str | None = None,
        weights: str | None = None,
        tasks: Sequence[str] = (),
        yes: bool = False,
    ) -> None:
        self.given, self.emit = parse_overrides(assigned), Reporter(yes=yes)
        own = {key: value for key, value in (("weights", weights), ("tasks", tasks)) if value}
        flags = {"model": model, "training": own}
        self.settings = SettingsSources(Path.cwd(), flags, self.given).loaded().settings

    def trainer(self) -> "Trainer":
        extras.require("train")
        from kthulu.boss.library.obtain import Library
        from kthulu.training.trainer import Trainer

        return Trainer(self.settings, Library(self.emit, self._agree), self.emit)

    def do(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (lock := locks.take(private_folder(home() / "training") / "busy.lock")) is None:
            raise BusyError("Another `kthulu train` is running. `kthulu train status` shows it.")
        try:
            return run_interruptibly(job())
        except KeyboardInterrupt:
            self.emit.clear()
            click.echo("kthulu: Stopped. The same command resumes from here.", err=True)
            raise click.Abort from None
        finally:
            self.emit.clear()
            os.close(lock)

    async def _agree(self, request: ApprovalRequest) -> Approval:
        if not (answer := await self.emit.agree(request)).allowed:
            raise KthuluError(
                f"{request.question} Add --yes to agree, or name files that are here."
            )
        return answer


@click.group(commands=COMMANDS)
def command() -> None:
    """Turn verified sessions into a better model.

    \b
    kthulu train practice     make tasks from this repository, and attempt them
    kthulu train run          train an adapter on what was verified
    kthulu train deploy       use it, if it beats the model in use
    """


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
    data: tuple[Path, ...], name: str | None, fresh: bool, as_json: bool, **options: Any
) -> None:
    """Train an adapter. After an interruption, the same command resumes."""
    from kthulu.training import overview, report

    job = _TrainCommand(**options)
    trainer = job.trainer()

    async def train() -> tuple["Adapter", bool]:
        run = await trainer.run_for(data, name, fresh)
        return await trainer.finish(run), run.state == "trained"

    adapter, already = job.do(train)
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
    return _judge(_TrainCommand(**options), name, as_json, deploys=False)


@command.command()
@_name
@_tasks
@set_option
@_json
def deploy(name: str | None, as_json: bool, **options: Any) -> int:
    """Compare as `gate` does, and deploy the adapter if it passes."""
    return _judge(_TrainCommand(**options), name, as_json, deploys=True)


@command.command()
@click.option("--model", metavar="TEXT", help="Only for the model with this in its name.")
def rollback(model: str | None) -> None:
    """Roll back the latest deployment."""
    from kthulu.training import registry

    print_lines([registry.roll_back(model)])


@command.command()
@_name
@_json
def status(name: str | None, as_json: bool) -> int:
    """Show what is deployed and what was trained, or one run in full."""
    from kthulu.training import overview, report, runs

    found = overview.overview()
    if name is not None:
        runs.load(name)
        run = next(each for each in found.runs if each.name == name)
        _print(run if as_json else None, report.run(run))
        return 0
    _print(found if as_json else None, report.status(found))
    for problem in found.problems:
        click.echo(printable(f"kthulu: {problem}"), err=True)
    return 1 if found.problems else 0


@command.command("adapter")
@_name
@click.option(
    "--for", "server", required=True, type=click.Choice(["vllm", "ollama", "llama.cpp"], False)
)
@click.option("--out", required=True, metavar="FOLDER", type=click.Path(path_type=Path))
def export_adapter(name: str | None, server: str, out: Path) -> None:
    """Write an adapter (the latest, unless named) for another server."""
    from kthulu.training import export, registry

    adapter = registry.load().find(name)
    line = export.export(adapter, server, out.expanduser().absolute())
    if not (adapter.verdict and adapter.verdict.passed):
        click.echo(printable(f"kthulu: {adapter.name} has not passed the gate."), err=True)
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
@_tasks
@set_option
@_yes
def cycle(practice: tuple[Path, ...], count: int, **options: Any) -> int:
    """Practise, train, compare and deploy, unattended.

    The exit status is 0 if it deployed or had nothing to do, 3 if the adapter was refused, and 4
    if another is running.
    """
    job = _TrainCommand(**options)
    trainer = job.trainer()
    from kthulu.training import cycle as training_cycle
    from kthulu.training.practice.run import PracticeOptions

    practice_options = PracticeOptions(count=count, agree=job.emit.agree)
    found = job.do(
        lambda: training_cycle.cycle(
            trainer, job.settings, job.given, practice, practice_options, job.emit
        )
    )
    if isinstance(found, str):
        print_lines([f"Nothing to do. {found}"])
        return 0
    return _conclude(found, as_json=False, deploys=True)


def _judge(job: _TrainCommand, name: str | None, as_json: bool, *, deploys: bool) -> int:
    from kthulu.training import gate, registry

    async def judge() -> "Adapter":
        known = registry.load()
        adapter = known.find(name)
        if known.current(adapter.base) == adapter.name:
            if deploys:
                return adapter
            raise UsageError(
                f"{adapter.name} is in use. `kthulu train status NAME` has its scores."
            )
        adapter.verdict = await gate.AdapterGate(job.settings, job.given, job.emit).judge(adapter)
        if deploys and adapter.verdict.passed:
            registry.deploy(adapter.name)
        return adapter

    return _conclude(job.do(judge), as_json, deploys)


def _conclude(adapter: "Adapter", as_json: bool, deploys: bool) -> int:
    from kthulu.training import overview, report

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
        click.echo(msgspec.json.encode(data))
