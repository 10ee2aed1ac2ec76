import os
from datetime import UTC, datetime, timedelta

import click
import msgspec

from kthulu.analytics.local import analyze_rows, read_rows
from kthulu.analytics.text import text
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import printable
from kthulu.store.records import Filter
from kthulu.store.sessions import project_of

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command(epilog="\b\nExamples:\n  kthulu stats --days 7\n  kthulu stats --project . --json")
@click.option("--days", type=click.IntRange(1, 36_500), metavar="N", help="Only the last N days.")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="From this day on, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="Up to and including this day.")
@click.option("--model", default="", metavar="NAME", help="Only this model, or a part of its name.")
@click.option("--project", default="", metavar="DIR", help="Only this folder's repository.")
@click.option("--json", "as_json", is_flag=True, help="Every figure, as one JSON object.")
def command(
    days: int | None,
    since: datetime | None,
    until: datetime | None,
    model: str,
    project: str,
    as_json: bool,
) -> None:
    """Show outcomes, tokens, speed and tool use of the sessions on this machine."""
    if days and since:
        raise UsageError("Give only one of --days and --since.")
    if days:
        since = datetime.now(UTC) - timedelta(days - 1)
    first, last = (day.date() if day else None for day in (since, until))
    if first and last and first > last:
        raise UsageError(f"{last} is before {first}. Give a later day to --until.")
    rows, folder = list(read_rows()), project and os.path.realpath(os.path.expanduser(project))
    if all(row.project != folder for row in rows):
        folder = project_of(folder)
    where = Filter(first, last, model and _model({row.bucket.model for row in rows}, model), folder)
    report = analyze_rows(rows, where)
    if as_json:
        click.echo(msgspec.json.encode(report))
    elif report.total.sessions:
        click.echo(text(report))
    else:
        click.echo("There are no sessions yet." if where == Filter() else "No session matches.")


def _model(known: set[str], wanted: str) -> str:
    found = sorted(name for name in known if wanted.strip().lower() in name.lower())
    if wanted in known or not found:
        return wanted
    if len(found) > 1:
        raise UsageError(f"Several models match: {printable(', '.join(found[:10]))}. Name one.")
    return found[0]
