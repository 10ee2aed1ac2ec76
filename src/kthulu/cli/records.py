"""Implements `kthulu sessions --delete` and `--push`."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

import click

from kthulu.config import extras
from kthulu.config.load import load
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import printable
from kthulu.store import session_files, sessions, wire
from kthulu.store.push import deliver, team_server
from kthulu.store.push.courier import Courier
from kthulu.store.push.server import OutageError, PushRefusedError


def delete(wanted: Sequence[str]) -> None:
    settings = load(Path.cwd()).settings
    server = team_server(settings)
    logs = [sessions.log_path(id) for id in dict.fromkeys(map(sessions.find, wanted))]
    for log in logs:  # none is deleted if one cannot be
        with session_files.locked(log):
            pass
    urls = set[str]()
    for log in logs:
        urls.update(session_files.erase(log))
        click.echo(f"Deleted session {printable(log.stem)}.")
    problems = [_unindex([log.stem for log in logs])]
    if server and server.url in urls:
        urls.remove(server.url)
        courier = Courier(server)
        try:
            courier.round()
            problems += courier.rejected.values()
        except (OutageError, PushRefusedError) as error:
            problems.append(f"{error} The team's copy is deleted at the next push.")
            deliver(settings)
    problems += (f"The copy at {url} is deleted at the next push to it." for url in sorted(urls))
    for problem in filter(None, problems):
        click.echo(f"kthulu: {printable(problem)}", err=True)


def push(wanted: Sequence[str], *, everywhere: bool) -> None:
    server = team_server(load(Path.cwd()).settings)
    if server is None:
        raise UsageError("No team server is set. Set service.push_url and service.push_token.")
    ids = [*map(sessions.find, wanted)]
    ids = ids or [each.id for each in sessions.listings(None if everywhere else Path.cwd())]
    courier, sent, deleted, failed = Courier(server), 0, 0, []
    try:
        for id in dict.fromkeys(filter(wire.is_valid_id, ids)):
            try:
                receipt = courier.push(id)
                sent, deleted = sent + receipt.changed, deleted + receipt.deleted
            except (OutageError, PushRefusedError):
                raise
            except KthuluError as error:
                failed.append(f"Session {id}: {error}")
        courier.round()
    except OutageError as error:
        raise KthuluError(f"{error} Nothing is lost: run this again when it is back.") from None
    if failed := list(dict.fromkeys([*failed, *courier.rejected.values()])):
        raise KthuluError(" ".join(failed[:3]))
    gone = f", {deleted:,} deleted there" if deleted else ""
    same = len(set(ids)) - sent - deleted
    click.echo(f"Sessions at {server.url}: {sent:,} sent, {same:,} already there{gone}.")


def _unindex(ids: Sequence[str]) -> str:
    """Remove sessions from the database, and return a warning if that has to wait."""
    if not (os.environ.get("KTHULU_DATABASE_URL", "").strip() or sessions.database_path().exists()):
        return ""
    later = "The database's copy is deleted when `kthulu serve` next runs here."
    if not extras.has("server"):
        return later
    from kthulu.store.database.archive import open_archive

    async def sync() -> None:
        async with open_archive() as archive:
            for id in ids:
                await archive.sync(id)

    try:
        asyncio.run(sync())
    except KthuluError as error:
        return f"{error} {later}"
    return ""
