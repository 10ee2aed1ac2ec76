import time
from pathlib import Path

import click
import msgspec

from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line, printable
from kthulu.store import annotations
from kthulu.store.index import search
from kthulu.store.sessions import log_path

_EXAMPLES = ("", " --all flaky login test", " --delete 20261225-101500-4f2a9c", " --push --all")


@click.command(epilog="\b\nExamples:" + "".join(f"\n  kthulu sessions{e}" for e in _EXAMPLES))
@click.argument("words", nargs=-1)
@click.option("--all", "everywhere", is_flag=True, help="From every folder, not only this one.")
@click.option("--limit", type=click.IntRange(1), default=30, show_default=True, metavar="N")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@click.option("--delete", is_flag=True, help="Delete the sessions whose ids follow, everywhere.")
@click.option("--push", is_flag=True, help="Push to the team's server: by id, or this folder's.")
def command(
    words: tuple[str, ...], everywhere: bool, limit: int, as_json: bool, delete: bool, push: bool
) -> None:
    """List past sessions, the latest first. `kthulu --resume ID` opens one.

    With WORDS, only those whose prompts or answers hold them all.
    """
    if delete and (push or everywhere or as_json or not words):
        raise UsageError("--delete takes the ids of sessions, and no other option.")
    if push and (as_json or (everywhere and words)):
        raise UsageError("--push takes the ids of sessions, or --all, or nothing.")
    if delete or push:
        from kthulu.cli import records

        return records.delete(words) if delete else records.push(words, everywhere=everywhere)
    found = search(" ".join(words), None if everywhere else Path.cwd(), limit)
    for each in found:
        if as_json:
            rating = annotations.read(log_path(each.id)).rating
            click.echo(msgspec.json.encode(msgspec.structs.asdict(each) | {"rating": rating}))
            continue
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.updated))
        where = f"{each.cwd}  " if everywhere else ""
        click.echo(printable(f"{each.id}  {when}  {where}{one_line(each.prompt, 60)}"))
    if not found and not as_json:
        hint = "" if everywhere else " in this folder. --all lists those of others"
        click.echo(f"There are no {'such ' * bool(words)}sessions{hint}.")
    return None
