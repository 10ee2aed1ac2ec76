"""Runs the daemon as a process, with its hotkey, signal handlers and output."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.runtime.guards import cancel_on
from kthulu.voice.connection import RefusedError, WrongTokenError
from kthulu.voice.daemon import control, preferences
from kthulu.voice.daemon.daemon import VoiceDaemon
from kthulu.voice.daemon.devices import NAMES, Devices
from kthulu.voice.daemon.hotkey import Hotkey

_PAIRING_HINT = (
    "/voice in the session shows the command with the token; so does `kthulu voice token` there."
)
_DISPLAY_LOST = "The display has gone, or does not let keys be watched."


async def run(flags: dict[str, Any], say: Callable[[str], None], *, for_session: bool) -> None:
    """Run the daemon; with `for_session`, a REPL started it and nothing is saved."""
    wanted = preferences.load(flags)
    if not wanted.token:
        raise UsageError(f"The daemon is not paired with {wanted.url} yet. {_PAIRING_HINT}")
    devices = Devices()
    daemon = VoiceDaemon(wanted, devices, (lambda _: None) if for_session else say)
    with control.serving(daemon.handle_command), _without_stderr():
        for line in (*_warnings(wanted, devices), _watch(wanted.hotkey, daemon, say)):
            say(line)

        @cache  # once: a later link must not undo an edit
        def paired() -> None:
            try:
                if not for_session:
                    preferences.remember(flags | {"url": wanted.url})
            except (KthuluError, OSError) as error:
                say(f"The pairing is not saved, so give the token again next time. {error}")

        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        try:
            await cancel_on(stopped.wait(), daemon.run(paired))
        except* RefusedError as errors:
            error = errors.exceptions[0]
            hint = f" {_PAIRING_HINT}" if isinstance(error, WrongTokenError) else ""
            raise KthuluError(f"{error}{hint}") from None


def _warnings(wanted: preferences.Preferences, devices: Devices) -> list[str]:
    """List problems that are not fatal, since a device may still be plugged in."""
    lines, address = [], urlsplit(wanted.url)
    if address.scheme == "ws" and address.hostname not in ("127.0.0.1", "localhost", "::1"):
        lines.append(f"Your voice and the token go to {address.hostname} unencrypted. Use ssh -L.")
    if not devices.listing("input") and not devices.listing("output"):
        return [*lines, "This machine has no microphone and no speaker. Plug them in."]
    for kind, what in NAMES.items():
        try:
            devices.find(kind, getattr(wanted, what))
        except KthuluError as error:
            lines.append(str(error))
    return lines


def _watch(hotkey: str, daemon: VoiceDaemon, say: Callable[[str], None]) -> str:
    bind = "Bind `kthulu voice talk` to a key in your desktop's settings: it starts and stops."
    if hotkey.lower() in ("", "none", "off"):
        return f"The hotkey is off. {bind}"
    try:
        Hotkey(hotkey, daemon.start, daemon.stop).watch(lambda: say(f"{_DISPLAY_LOST} {bind}"))
    except KthuluError as error:
        return f"{error} {bind}"
    return f"Hold {hotkey.title()} to talk, in any window."


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Silence stderr, where ALSA prints a screenful for each format that it refuses."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
