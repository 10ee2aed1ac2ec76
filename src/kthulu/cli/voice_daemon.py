"""Defines the `kthulu voice` commands that run on the workstation."""

from contextlib import suppress
from typing import Any

import click

from kthulu.protocol.text import printable


@click.command()
@click.option("--url", metavar="URL", help="The speech service; a port or HOST:PORT will do.")
@click.option("--token", envvar="KTHULU_VOICE_TOKEN", help="To pair; or KTHULU_VOICE_TOKEN.")
@click.option("--microphone", metavar="DEVICE", help="Its number, or a part of its name.")
@click.option("--speaker", metavar="DEVICE", help="Its number, or a part of its name.")
@click.option("--hotkey", metavar="KEYS", help="Held to talk: f9, ctrl+alt+space, none, …")
@click.option("--name", metavar="NAME", help="What sessions call this machine.")
@click.option(
    "--allow-session/--no-allow-session",
    default=None,
    help="Whether a key in the session may open the microphone.",
)
@click.option("--for-session", is_flag=True, hidden=True)
def daemon(for_session: bool, **flags: Any) -> None:
    """Be the microphone and speaker of a session, here or over SSH.

    Once it has paired, what the flags say is remembered in daemon.json.
    """
    import asyncio

    from kthulu.voice.daemon.devices import portaudio

    portaudio()  # first, since it names the extra that the next import needs too
    from kthulu.voice.daemon.run import run

    given = {name: value for name, value in flags.items() if value is not None}
    asyncio.run(run(given, _say, for_session=for_session))


@click.command()
def devices() -> None:
    """List this machine's microphones and speakers."""
    from kthulu.protocol.errors import KthuluError
    from kthulu.voice.daemon import preferences
    from kthulu.voice.daemon.devices import NAMES, Devices

    wanted, found = preferences.load({}), Devices()
    for kind, what in NAMES.items():
        click.echo(f"{what.title()}s")
        try:
            chosen, problem = found.find(kind, getattr(wanted, what)), ""
        except KthuluError as error:
            chosen, problem = -1, str(error).partition(" `kthulu")[0]
        for number, device in found.listing(kind).items():
            _say(f"{'*' if number == chosen else ' '} {number:>3}  {device['name']}")
        if problem:
            _say(f"  {problem}")
    click.echo("* is in use. To choose: kthulu voice daemon --microphone NAME --speaker NAME")


@click.command()
@click.argument(
    "action",
    type=click.Choice(["toggle", "start", "stop", "once", "cancel"], case_sensitive=False),
    default="toggle",
)
def talk(action: str) -> None:
    """Open or close the daemon's microphone: the command to bind to a key.

    `once` listens until you pause. `cancel` drops what was said.
    """
    from kthulu.voice.daemon import control

    control.tell(action)


def _say(line: str) -> None:
    with suppress(OSError):  # nobody is reading any more
        click.echo(printable(line))


COMMANDS = (daemon, devices, talk)
