"""A session's end of the link: transcripts come in, and the answer's sentences go out."""

import asyncio
from itertools import count
from typing import Protocol

from kthulu.protocol import events as ev
from kthulu.protocol.text import one_line
from kthulu.voice import wire
from kthulu.voice.connection import Connection, LostError, dialled, pauses
from kthulu.voice.narrator import Narrator
from kthulu.voice.service import local


class Display(Protocol):
    def heard(self, text: str) -> None:
        """A final transcript, on one line. Empty if nothing was said."""

    def met(self, daemon: str | None, before: str | None) -> None:
        """The daemon that the session has now, on linking and at each change."""

    def warn(self, line: str) -> None: ...
    def changed(self) -> None: ...


class Link:
    def __init__(self, title: str, display: Display, *, speak: bool) -> None:
        self.presence: wire.Presence | None = None
        """None while there is no link."""
        self.status = wire.Status(False)
        self.listening, self.partial = False, ""
        self._title, self._display, self._speak = title, display, speak
        self._connection: Connection | None = None
        self._narrator, self._ids = Narrator(self._say), count()
        self._unspoken: set[int] = set()
        self._awaited = self._unwanted = 0
        """Utterances without a transcript yet, and how many of them the user has dropped."""
        self._hints = wire.Hints(())

    @property
    def hearing(self) -> bool:
        """From the microphone's opening to the transcript."""
        return self._awaited > self._unwanted

    @property
    def speaking(self) -> bool:
        return bool(self._unspoken)

    async def run(self) -> None:
        """Until it is cancelled or refused."""
        waits, said = pauses(), False
        while True:
            try:
                if (service := local.running()) is None:
                    raise LostError("it has ended")
                first = wire.Link(self._title)
                async with dialled(service.url + wire.SESSION, service.key, first) as connection:
                    waits, said = pauses(), False
                    await self._serve(connection)
            except LostError as error:
                if not said:
                    said = True
                    self._display.warn(
                        f"No link to the speech service: {error}. /voice starts it again."
                    )
            await asyncio.sleep(next(waits))

    def follow(self, event: ev.Event) -> None:
        match event:
            case ev.UserMessage() | ev.TurnComplete(outcome="interrupted") if self.speaking:
                self.hush()
        if self._speak:
            self._narrator(event)

    def hint(self, names: list[str]) -> None:
        words = tuple(name for name in names if len(name) <= wire.LONGEST_HINT)
        self._hints = wire.Hints(words[: wire.MOST_HINTS])
        self._send(self._hints)

    def claim(self) -> None:
        """Take the daemon back, if another session has it."""
        if self.presence and self.presence.daemon and not self.presence.active:
            self._send(wire.Link(self._title))

    def toggle(self) -> None:
        self._send(wire.Done() if self.listening else wire.Listen(until_silence=False))

    def cancel(self) -> None:
        """Close the microphone, and drop what it heard."""
        self._unwanted, self.listening, self.partial = self._awaited, False, ""
        self._send(wire.Cancel())

    def hush(self) -> None:
        self._narrator.interrupt()
        self._unspoken.clear()
        self._send(wire.Hush())

    async def _serve(self, connection: Connection) -> None:
        self._connection = connection
        try:
            connection.send(self._hints)
            while True:
                self._take(await connection.receive())
                self._display.changed()
        finally:
            self._connection = self.presence = None
            self._awaited = self._unwanted = 0
            self.listening, self.partial = False, ""
            self._unspoken.clear()
            self._display.changed()

    def _take(self, message: wire.Message | bytes) -> None:
        match message:
            case wire.Presence():
                before, self.presence = self.presence, message
                if before is None or before.daemon != message.daemon:
                    self._display.met(message.daemon, before.daemon if before else None)
            case wire.Status():
                self.status = message
            case wire.Talk():
                self._narrator.interrupt()
                self._awaited += 1
                self.listening, self.partial = True, ""
            case wire.Partial() if self.hearing:
                self.partial = message.text
            case wire.Done():
                self.listening = False
            case wire.Final() | wire.Cancel() if self._awaited:
                wanted = not self._unwanted
                self._awaited, self._unwanted = self._awaited - 1, max(self._unwanted - 1, 0)
                if not self._awaited:
                    self.listening, self.partial = False, ""
                if wanted and isinstance(message, wire.Final):
                    self._display.heard(one_line(message.text, wire.LONGEST_TEXT))
            case wire.Spoken():
                self._unspoken.discard(message.id)
            case wire.Problem():
                self._display.warn(message.text)

    def _say(self, sentence: str) -> None:
        if self.listening:
            self._narrator.interrupt()
        elif self.presence and self.presence.active:
            self._unspoken.add(id := next(self._ids))
            self._send(wire.Speak(id, sentence[: wire.LONGEST_TEXT]))

    def _send(self, message: wire.Message) -> None:
        if self._connection is not None:
            self._connection.send(message)
