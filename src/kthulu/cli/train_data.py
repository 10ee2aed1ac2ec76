"""Defines `kthulu train export` and `kthulu train practice`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kthulu.cli.common import run_interruptibly
from kthulu.config.load import load
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import printable

if TYPE_CHECKING:
    from kthulu.training.collect.example import Example, Pair

_File = click.Path(path_type=Path)
_STDOUT = Path("-")


@click.command()
@click.option(
    "--out", required=True, type=_File, metavar="FILE", help="For the examples; - is stdout."
)
@click.option("--pairs", type=_File, metavar="FILE", help="Also write preference pairs there.")
def export(out: Path, pairs: Path | None) -> None:
    """Write what is worth learning from sessions and practice, as JSONL for TRL."""
    from kthulu.app.session import project_folder
    from kthulu.training.collect.collector import collect, counted
    from kthulu.training.collect.redaction import user_secrets

    out, pairs = out.expanduser(), pairs and pairs.expanduser()
    if pairs and os.path.realpath(pairs) == os.path.realpath(out):
        raise UsageError("--out and --pairs name the same file. Give each its own.")
    settings = load(project_folder()).settings
    found = collect(settings.training, user_secrets(settings))
    lines = [*found.report(), _write(out, found.examples, "example")]
    if pairs:
        lines.append(_write(pairs, found.pairs, "preference pair"))
    elif found.pairs:
        lines.append(
            f"--pairs FILE would also write {counted(len(found.pairs), 'preference pair')}."
        )
    if not found.examples:
        lines.append("`kthulu feedback` rates a session, and `kthulu train practice` makes more.")
    click.echo(printable("\n".join(lines)), err=_STDOUT in (out, pairs))


def _write(path: Path, lines: "Sequence[Example | Pair]", noun: str) -> str:
    from kthulu.training.collect.collector import counted
    from kthulu.training.collect.example import write

    if path == _STDOUT:
        for line in lines:
            click.echo(encoded(line))
    else:
        write(path, lines)
    return f"Wrote {counted(len(lines), noun)} to {'stdout' if path == _STDOUT else path}."


@click.command()
@click.argument("folder", default=".", type=_File)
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
    default=("break", "blank"),
    type=click.Choice(("break", "blank"), case_sensitive=False),
    help="Only this kind of task.",
)
@click.option(
    "--held-out", default=60, type=click.IntRange(0), metavar="N", help="Tasks to set aside: 60."
)
@click.option("--test", default="", metavar="COMMAND", help="Runs the tests; it may hold {files}.")
@click.option("--seed", default=0, metavar="N", help="Decides the order and the faults: 0.")
@click.option("-y", "--yes", is_flag=True, help="Let the models be downloaded.")
def practice(
    folder: Path, model: str | None, base_url: str | None, yes: bool, **options: Any
) -> int:
    """Make tasks from this repository's tested functions, and keep what the tests verify.

    It works in sandboxed copies. The same command again continues with further tasks.
    """
    from kthulu.headless.reporter import Reporter, print_status
    from kthulu.training.practice.run import PracticeOptions, practise

    named = {key: value for key, value in (("model", model), ("base_url", base_url)) if value}
    reporter = Reporter(yes=yes)

    def tell(text: str) -> None:
        reporter.clear()
        print_status(text)

    practice_options = PracticeOptions(**options, agree=reporter.agree)
    try:
        tally = run_interruptibly(practise(folder, named, practice_options, tell, reporter))
    except KeyboardInterrupt:
        tell("Stopped. What was done is kept, and the same command resumes from there.")
        return 130
    summary = (
        f"Solved {tally.solved} of {tally.attempted}. Held out for the gate: {tally.held_out}."
    )
    click.echo(f"{summary} {tally.ended}".rstrip())
    if tally.attempted and not tally.solved:
        click.echo("Try a stronger --teacher, or --teacher original.")
    return 0


COMMANDS = (export, practice)
