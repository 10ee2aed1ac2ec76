"""Keeps the link to the speech service up, and decides when the microphone is open."""

import asyncio
import socket
from collections.abc import Callable
from functools import partial

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.voice import wire
from kthulu.voice.connection import Connection, open_connection, stay_connected
from kthulu.voice.daemon.devices import Devices
from kthulu.voice.daemon.microphone import Utterance
from kthulu.voice.daemon.preferences import Preferences
from kthulu.voice.daemon.speaker import RATE, Speaker

OPEN_BEEP_HZ, CLOSE_BEEP_HZ = 880, 587
NOT_ALLOWED = (
    "A session may not open this microphone. Use the hotkey, or start the daemon with "
    "--allow-session."
)


class VoiceDaemon:
    def __init__(
        self, preferences: Preferences, devices: Devices, say: Callable[[str], None]
    ) -> None:
        self._preferences, self._devices, self._say = preferences, devices, say
        self._speaker = Speaker(devices, preferences.speaker, self._report_problem)
        self._link: Connection | None = None
        self._session: str | None = None
        self._utterance: Utterance | None = None
        self._utterances: asyncio.Queue[tuple[Utterance, bool]] = asyncio.Queue()

    @property
    def listening(self) -> bool:
        return self._utterance is not None and self._utterance.open

    async def run(self, paired: Callable[[], None]) -> None:
        """Run until cancelled or refused, calling `paired` whenever the token is accepted."""
        url, token = self._preferences.url, self._preferences.token
        hello = wire.Hello(self._preferences.name or socket.gethostname()[:200], RATE)
        advice = "Is the SSH tunnel up, and /voice on? Trying until it is back."
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._speaker.run())
            jobs.create_task(self._record())
            await stay_connected(
                partial(open_connection, url + wire.DAEMON, token, hello),
                partial(self._serve, paired),
                lambda error: self._say(f"No link to {url}: {error}. {advice}"),
            )

    def start(self, *, until_silence: bool = False, by_session: bool = False) -> None:
        if self._link is None or self._session is None:
            missing = "link to the speech service" if self._link is None else "session with /voice"
            self._say(f"The microphone stays closed: there is no {missing}.")
        elif not self.listening:
            self._speaker.stop_speaking()
            self._utterance = Utterance(self._link.send, until_silence)
            self._utterances.put_nowait((self._utterance, by_session))

    def stop(self) -> None:
        if self._utterance is not None:
            self._utterance.finish()

    def handle_command(self, word: str) -> None:
        """Carry out an action of `kthulu voice talk`."""
        if word == "cancel":
            self._cancel()
        elif word == "stop" or (word != "start" and self.listening):
            self.stop()
        else:
            self.start(until_silence=word == "once")

    async def _serve(self, paired: Callable[[], None], link: Connection) -> None:
        paired()
        self._say(f"Linked to {self._preferences.url}.")
        self._link = link
        try:
            while True:
                self._handle(await link.receive(), link)
        finally:
            self._link = self._session = None
            self._cancel()
            self._speaker.stop_speaking()

    def _handle(self, message: wire.Message | bytes, link: Connection) -> None:
        match message:
            case bytes() if not self.listening:
                self._speaker.play(message)
            case wire.Mark():
                self._speaker.then(partial(link.send, wire.Played(message.id)))
            case wire.Hush() if not self.listening:  # else all that is queued is the beep
                self._speaker.stop_speaking()
            case wire.Listen() if self._preferences.allow_session:
                self.start(until_silence=message.until_silence, by_session=True)
            case wire.Listen():
                self._report_problem(NOT_ALLOWED)
            case wire.Done():
                self.stop()
            case wire.Cancel():
                self._cancel()
            case wire.Linked(title=None):
                self._session = None
                self._cancel()
                self._say("Waiting for a session: type /voice in one.")
            case wire.Linked(title=str(title)) if title != self._session:
                self._session = title
                self._say(f"Serving the session {one_line(title)}.")
            case wire.Problem() | wire.Status(ready=False) if message.text:
                self._say(one_line(message.text, 300))

    async def _record(self) -> None:
        preferences = self._preferences
        while True:
            utterance, by_session = await self._utterances.get()
            live = partial(self._announce_open, by_session)
            try:
                await utterance.record(
                    self._devices, preferences.microphone, preferences.longest_seconds, live
                )
            except KthuluError as error:
                utterance.cancel()
                self._report_problem(str(error))
            if utterance.was_live:
                self._say("○ The microphone is closed.")
                if preferences.beep:
                    self._speaker.beep(CLOSE_BEEP_HZ)

    def _announce_open(self, by_session: bool) -> None:
        """Say that the microphone is open, and always beep if another machine opened it."""
        self._say(
            "● The microphone is open" + (", at the session's request." if by_session else ".")
        )
        if by_session or self._preferences.beep:
            self._speaker.beep(OPEN_BEEP_HZ)

    def _cancel(self) -> None:
        if self._utterance is not None:
            self._utterance.cancel()

    def _report_problem(self, line: str) -> None:
        self._say(line)
        if self._link is not None:
            self._link.send(wire.Problem(line))
