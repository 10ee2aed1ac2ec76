import asyncio
import os
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from kthulu.cli.agent import TakesText
from kthulu.config import extras
from kthulu.headless.reporter import Reporter
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import printable, well_formed
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.voice import wire
from kthulu.voice.daemon import control, preferences
from kthulu.voice.daemon.devices import NAMES, Devices, portaudio
from kthulu.voice.service import local
from kthulu.voice.service.local import SERVICE

_YES = click.option("-y", "--yes", is_flag=True, help="Download models without asking.")


@click.group()
def command() -> None:
    """Talk to the agent, also over SSH."""


@command.command()
@click.option("--host", default=LOOPBACK, show_default=True, help="0.0.0.0 is every address.")
@click.option("--port", type=click.IntRange(0, 65535), help=f"[default: {wire.PORT}]")
@_YES
def serve(host: str, port: int | None, yes: bool) -> None:
    """Run the speech service in the foreground."""
    extras.require("voice")
    from kthulu.voice.service import models, server

    settings = local.user_settings()
    choice = models.choose(settings)
    local.pairing_token()

    async def serving(reporter: Reporter) -> None:
        await models.obtain(choice.all, reporter, reporter.agree)
        async with SERVICE.starting():
            if (other := SERVICE.running()) and not other.automatic:
                raise KthuluError(f"Speech is served at {other.url}. `kthulu voice stop` ends it.")
            await SERVICE.take_over()  # the lock is this process's until it ends
            listening = listen(host, settings.port if port is None else port)
            me = SERVICE.publish(SERVICE.new_state(listening, os.getpid(), automatic=False))
        click.echo(f"Speech is served at {me.url}\n`kthulu voice token` shows the pairing token.")
        await server.serve(listening, me, host)

    with Reporter(yes=yes) as reporter:
        asyncio.run(serving(reporter))


@command.command()
def stop() -> None:
    """End the speech service."""
    ran = asyncio.run(SERVICE.stop())
    click.echo("The speech service has ended." if ran else "The speech service is not running.")


@command.command()
@click.option("--new", is_flag=True, help="Replace it. Each daemon must then be paired again.")
def token(new: bool) -> None:
    """Print the token that pairs a daemon with this machine."""
    if new:
        if os.environ.get(local.TOKEN_VARIABLE, "").strip():
            raise UsageError(f"The token comes from {local.TOKEN_VARIABLE}. Change it there.")
        (local.folder() / "token").unlink(missing_ok=True)
        if SERVICE.running():
            click.echo("Daemons that are connected stay so until `kthulu voice stop`.", err=True)
    click.echo(local.pairing_token())


@command.command(cls=TakesText)
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option(
    "-o",
    "--out",
    required=True,
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="A .wav, .flac, .mp3, .m4a, .ogg or .opus file.",
)
@_YES
def say(words: tuple[str, ...], out: Path, yes: bool) -> None:
    """Speak TEXT into a file, without its Markdown. With - as TEXT, it is read from stdin."""
    extras.require("voice")
    from kthulu.voice.service import audio, client
    from kthulu.voice.speakable import read_aloud

    text = well_formed(" ".join(words)).replace("\0", "")
    if text == "-":
        typed = sys.stdin.buffer.read(4 * wire.MAX_TEXT_LENGTH + 4)
        text = typed.decode("utf-8-sig", "replace")
    if len(text) <= wire.MAX_TEXT_LENGTH:  # one that is all code is read as it is
        text = read_aloud(textwrap.dedent(text)) or text
    if len(text) > wire.MAX_TEXT_LENGTH:
        raise UsageError(f"The text is over {wire.MAX_TEXT_LENGTH:,} characters. Say it in parts.")
    if not any(map(str.isalnum, text)):
        raise UsageError("There is nothing to say. Give some words.")
    kind = audio.format_of(out)
    if not out.parent.is_dir():
        raise UsageError(f"There is no folder {out.parent}. Make it, or change --out.")
    with Reporter(yes=yes) as reporter:
        sound, rate = asyncio.run(client.say(text, reporter, reporter.agree))
    if not sound:
        raise KthuluError("The voice cannot read that text. Set voice.voice to its language.")
    try:
        out.write_bytes(audio.encode(sound, rate, *kind))
    except OSError as error:
        raise KthuluError(f"Cannot write {out}: {error.strerror}. Change --out.") from None


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--hint", "hints", metavar="NAME", multiple=True, help="A name that may be in it.")
@_YES
def transcribe(file: Path, hints: tuple[str, ...], yes: bool) -> None:
    """Print the words that are spoken in FILE."""
    extras.require("voice")
    from kthulu.voice.service import audio, client

    with file.open("rb") as source:
        if not source.peek(1):
            raise KthuluError(f"{file} is empty. Record it again.")
        sound, _ = audio.decode(source, str(file), wire.RATE)
    names = [well_formed(each)[: wire.MAX_HINT_LENGTH] for each in hints[: wire.MAX_HINTS]]
    with Reporter(yes=yes) as reporter:
        text = asyncio.run(client.transcribe(sound, names, reporter, reporter.agree))
    click.echo(printable(text or f"No speech was heard in {file}."), err=not text)


@command.command()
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
    portaudio()  # first, since it names the extra that the next import needs too
    from kthulu.voice.daemon.run import run

    given = {name: value for name, value in flags.items() if value is not None}
    asyncio.run(run(given, _say, for_session=for_session))


@command.command()
def devices() -> None:
    """List this machine's microphones and speakers."""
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


@command.command()
@click.argument(
    "action",
    type=click.Choice(["toggle", "start", "stop", "once", "cancel"], case_sensitive=False),
    default="toggle",
)
def talk(action: str) -> None:
    """Open or close the daemon's microphone: the command to bind to a key.

    `once` listens until you pause. `cancel` drops what was said.
    """
    control.tell(action)


def _say(line: str) -> None:
    with suppress(OSError):  # nobody is reading any more
        click.echo(printable(line))
