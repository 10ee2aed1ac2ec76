"""Connects a session to the speech service, receiving transcripts and sending text to speak."""

from contextlib import AbstractAsyncContextManager
from itertools import count
from typing import Protocol

from kthulu.protocol import events as ev
from kthulu.protocol.text import one_line
from kthulu.voice import wire
from kthulu.voice.connection import Connection, ConnectionLostError, open_connection, stay_connected
from kthulu.voice.narrator import Narrator
from kthulu.voice.service import local


class Listener(Protocol):
    def on_transcript(self, text: str) -> None:
        """Receive a final transcript on one line, which is empty if nothing was said."""

    def on_daemon(self, daemon: str | None, before: str | None) -> None:
        """Receive the name of the session's daemon, on connecting and whenever it changes."""

    def warn(self, line: str) -> None: ...
    def changed(self) -> None: ...


class SessionLink:
    def __init__(self, title: str, listener: Listener, *, speak: bool) -> None:
        self.presence: wire.Presence | None = None
        """This is None while disconnected."""
        self.status = wire.Status(False)
        self.listening, self.partial = False, ""
        self._title, self._listener, self._speak = title, listener, speak
        self._connection: Connection | None = None
        self._narrator, self._ids = Narrator(self._say), count()
        self._unspoken: set[int] = set()
        self._pending = self._cancelled = 0
        """These count the utterances without a transcript yet, and those that were cancelled."""
        self._hints = wire.Hints(())

    @property
    def hearing(self) -> bool:
        """Tell whether an utterance is being recorded or transcribed."""
        return self._pending > self._cancelled

    @property
    def speaking(self) -> bool:
        return bool(self._unspoken)

    async def run(self) -> None:
        """Stay connected to the speech service until cancelled or refused."""

        def connect() -> AbstractAsyncContextManager[Connection]:
            if (service := local.SERVICE.running()) is None:
                raise ConnectionLostError("it has ended")
            return open_connection(service.url + wire.SESSION, service.key, wire.Link(self._title))

        def on_lost(error: ConnectionLostError) -> None:
            self._listener.warn(f"No link to the speech service: {error}. /voice starts it again.")

        await stay_connected(connect, self._serve, on_lost)

    def follow(self, event: ev.Event) -> None:
        match event:
            case ev.UserMessage() | ev.TurnComplete(outcome="interrupted") if self.speaking:
                self.stop_speaking()
        if self._speak:
            self._narrator(event)

    def hint(self, names: list[str]) -> None:
        words = tuple(name for name in names if len(name) <= wire.MAX_HINT_LENGTH)
        self._hints = wire.Hints(words[: wire.MAX_HINTS])
        self._send(self._hints)

    def claim(self) -> None:
        """Take the daemon back, if another session has it."""
        if self.presence and self.presence.daemon and not self.presence.active:
            self._send(wire.Link(self._title))

    def toggle(self) -> None:
        self._send(wire.Done() if self.listening else wire.Listen(until_silence=False))

    def cancel(self) -> None:
        """Close the microphone, and drop what it heard."""
        self._cancelled, self.listening, self.partial = self._pending, False, ""
        self._send(wire.Cancel())

    def stop_speaking(self) -> None:
        self._narrator.interrupt()
        self._unspoken.clear()
        self._send(wire.Hush())

    async def _serve(self, connection: Connection) -> None:
        self._connection = connection
        try:
            connection.send(self._hints)
            while True:
                self._handle(await connection.receive())
                self._listener.changed()
        finally:
            self._connection = self.presence = None
            self._pending = self._cancelled = 0
            self.listening, self.partial = False, ""
            self._unspoken.clear()
            self._listener.changed()

    def _handle(self, message: wire.Message | bytes) -> None:
        match message:
            case wire.Presence():
                before, self.presence = self.presence, message
                if before is None or before.daemon != message.daemon:
                    self._listener.on_daemon(message.daemon, before.daemon if before else None)
            case wire.Status():
                self.status = message
            case wire.Talk():
                self._narrator.interrupt()
                self._pending += 1
                self.listening, self.partial = True, ""
            case wire.Partial() if self.hearing:
                self.partial = message.text
            case wire.Done():
                self.listening = False
            case wire.Final() | wire.Cancel() if self._pending:
                wanted = not self._cancelled
                self._pending, self._cancelled = self._pending - 1, max(self._cancelled - 1, 0)
                if not self._pending:
                    self.listening, self.partial = False, ""
                if wanted and isinstance(message, wire.Final):
                    self._listener.on_transcript(one_line(message.text, wire.MAX_TEXT_LENGTH))
            case wire.Spoken():
                self._unspoken.discard(message.id)
            case wire.Problem():
                self._listener.warn(message.text)

    def _say(self, sentence: str) -> None:
        if self.listening:
            self._narrator.interrupt()
        elif self.presence and self.presence.active:
            self._unspoken.add(id := next(self._ids))
            self._send(wire.Speak(id, sentence[: wire.MAX_TEXT_LENGTH]))

    def _send(self, message: wire.Message) -> None:
        if self._connection is not None:
            self._connection.send(message)
