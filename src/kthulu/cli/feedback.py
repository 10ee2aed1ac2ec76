from itertools import chain
from pathlib import Path

import click

from kthulu.config.load import load
from kthulu.features.feedback import in_words, standing
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import printable
from kthulu.store import annotations, log, outbox, sessions
from kthulu.store.push import deliver
from kthulu.store.records import Rating

_GRADE = click.IntRange(1, 5)
_EXAMPLE = "kthulu feedback --correctness 5 --completeness 4 --code-quality 4 --efficiency 3"


@click.command(epilog=f"\b\nExample:\n  {_EXAMPLE}")
@click.argument("session", required=False)
@click.option("--correctness", type=_GRADE, metavar="N", help="Does it work?")
@click.option("--completeness", type=_GRADE, metavar="N", help="Is all that you asked for there?")
@click.option("--code-quality", type=_GRADE, metavar="N", help="Would you merge it as it is?")
@click.option("--efficiency", type=_GRADE, metavar="N", help="Did it go straight there?")
@click.option("--comment", default="", metavar="TEXT", help="Kept with the rating.")
def command(session: str | None, comment: str, **grades: int | None) -> None:
    """Rate a session from 1 (bad) to 5 (good). This replaces an earlier rating.

    SESSION is an id, or a unique start or end of one. The default is the latest session in this
    folder or, if it has none, anywhere. With no option, shows the rating and the automatic score.
    """
    given = {name: grade for name, grade in grades.items() if grade is not None}
    missing = [f"--{name.replace('_', '-')}" for name in grades if name not in given]
    if missing and (given or comment):
        raise UsageError(f"A rating has all four dimensions. Add {', '.join(missing)}, 1 to 5.")
    id = _latest() if session is None else sessions.find(session)
    path = sessions.log_path(id)
    if missing:
        click.echo(f"Session {printable(id)}\n{standing(log.read(path), annotations.read(path))}")
        click.echo(f"To rate it, add {' N '.join(missing)} N, each from 1 to 5.")
        return
    rating = annotations.rate(path, Rating(**given, comment=comment))
    click.echo(f"Rated session {printable(id)}: {in_words(rating)}.")
    if outbox.servers(path):
        deliver(load(Path.cwd()).settings)


def _latest() -> str:
    if latest := next(chain(sessions.listings(Path.cwd()), sessions.listings()), None):
        return latest.id
    raise KthuluError("There is no session to rate. Run `kthulu` first.")
