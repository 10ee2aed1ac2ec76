"""Connects daemons to sessions, never forwarding a daemon's message unchecked."""

from collections.abc import Callable
from itertools import count

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line, printable
from kthulu.voice import wire
from kthulu.voice.connection import Connection
from kthulu.voice.service.engines import Engines
from kthulu.voice.service.synthesis import MAX_QUEUED, SpeechQueue
from kthulu.voice.service.transcription import Transcriber
from kthulu.voice.service.vocabulary import Vocabulary


class Broker:
    """Keeps daemons and sessions in order of use, with the most recent last."""

    def __init__(self, engines: Engines, pause_seconds: float) -> None:
        self.engines, self.pause_seconds = engines, pause_seconds
        self.daemons: list[DaemonClient] = []
        self.sessions: list[SessionClient] = []

    async def serve(self, peer: Connection, first: wire.Hello | wire.Link) -> None:
        if isinstance(first, wire.Hello):
            client: DaemonClient | SessionClient = DaemonClient(self, peer, first)
        else:
            client = SessionClient(self, peer, first)
        try:
            async for message in peer:
                client.receive(message)
        finally:
            client.leave()

    def update(self) -> None:
        """Reassign daemons to sessions, and notify those whose assignment changed."""
        for session in self.sessions:
            matching = [each for each in self.daemons if session.wanted in ("", each.name.lower())]
            session.daemon = matching[-1] if matching else None
        for daemon in self.daemons:
            sessions_of = [each for each in self.sessions if each.daemon is daemon]
            daemon.serve(sessions_of[-1] if sessions_of else None)
        for session in self.sessions:
            session.send_presence(tuple(sorted(each.name for each in self.daemons)))


class DaemonClient:
    def __init__(self, broker: Broker, peer: Connection, hello: wire.Hello) -> None:
        self._broker, self.peer = broker, peer
        self.name = _label(hello.name, 60) or "daemon"
        self.session: SessionClient | None = None
        self.transcriber = Transcriber(broker.engines, broker.pause_seconds, peer.send)
        self._speaker = SpeechQueue(broker.engines, peer, self._failed, hello.speaker_rate)
        self._pending: dict[int, Callable[[bool], object]] = {}
        self._marks, self._last_error = count(), ""
        self._linked: wire.Linked | None = None
        for other in [each for each in broker.daemons if each.name.lower() == self.name.lower()]:
            # Most often it is this one's own connection, from before the network failed.
            text = f"Another daemon named {self.name} has taken over. Give each its own name."
            other.peer.send(wire.Problem(text, fatal=True))
            other.leave()
        broker.daemons.append(self)
        broker.update()

    def receive(self, message: wire.Message | bytes) -> None:
        match message:
            case _ if self not in self._broker.daemons:
                pass
            case bytes() | wire.Done() | wire.Cancel():
                self.transcriber.receive(message)
            case wire.Talk():
                self._talk(message)
            case wire.Played() if message.id in self._pending:
                self._last_error = ""
                self._pending.pop(message.id)(True)
            case wire.Problem() if self.session:
                self.session.peer.send(wire.Problem(f"{self.name}: {_label(message.text, 400)}"))

    def leave(self) -> None:
        if self in self._broker.daemons:
            self._broker.daemons.remove(self)
            self.transcriber.cancel()  # what it finished saying is still transcribed
            self.stop_speaking()
            self._broker.update()

    def serve(self, session: "SessionClient | None") -> None:
        if session is not self.session:
            self.stop_speaking()
            # An utterance goes to the session for which it began, if that is still there.
            if self.transcriber.is_open and self.session not in self._broker.sessions:
                self.peer.send(wire.Cancel())
                self.transcriber.cancel()
            self.session = session
        if (linked := wire.Linked(session.title if session else None)) != self._linked:
            self._linked = linked
            self.peer.send(linked)

    def speak(self, text: str, done: Callable[[bool], object]) -> None:
        if len(self._pending) > 2 * MAX_QUEUED:  # it does not say what it has played
            self._pending.pop(next(iter(self._pending)))(False)
        self._pending[mark := next(self._marks)] = done
        self._speaker.add(wire.Speak(mark, text))

    def stop_speaking(self) -> None:
        self._speaker.stop_speaking()
        if self._pending:
            self.peer.send(wire.Hush())
        owed, self._pending = self._pending, {}
        for done in owed.values():
            done(False)

    def _talk(self, talk: wire.Talk) -> None:
        self._broker.daemons.remove(self)
        self._broker.daemons.append(self)
        self._broker.update()
        session, self._last_error = self.session, ""
        try:
            if session is None:
                raise KthuluError("No session is listening. Type /voice in one.")
            self.transcriber.begin(talk, session.names, session.peer.send)
        except KthuluError as error:
            self.peer.send(wire.Cancel())
            for peer in (self.peer, *([session.peer] if session else [])):
                peer.send(wire.Problem(str(error)))
        else:
            session.peer.send(talk)
        self.stop_speaking()

    def _failed(self, mark: int, why: str) -> None:
        if self.session and why != self._last_error:  # not again for each sentence
            self._last_error = why
            self.session.peer.send(wire.Problem(why))
        if done := self._pending.pop(mark, None):
            done(False)


class SessionClient:
    def __init__(self, broker: Broker, peer: Connection, link: wire.Link) -> None:
        self._broker, self.peer = broker, peer
        self.title = self.wanted = ""
        self.daemon: DaemonClient | None = None
        self.names = Vocabulary()
        self._presence: wire.Presence | None = None
        broker.sessions.append(self)
        self.receive(link)

    def receive(self, message: wire.Message | bytes) -> None:
        daemon = self._serving()
        match message:
            case wire.Link():
                self.title, self.wanted = _label(message.title, 200), message.daemon.strip().lower()
                self._activate()
            case wire.Hints():
                self.names = Vocabulary(message.words)
            case wire.Listen():
                self._activate()
                if refusal := self._broker.engines.unavailable:
                    self.peer.send(wire.Problem(refusal))
                elif self.daemon:
                    self.daemon.peer.send(message)
                else:
                    self.peer.send(wire.Problem("No daemon is here. Start `kthulu voice daemon`."))
            case wire.Done() if daemon:
                daemon.peer.send(message)  # it answers, after the last of the sound
            case wire.Cancel() if daemon:
                daemon.peer.send(message)
                daemon.transcriber.cancel()
            case wire.Speak(id, text) if daemon and not daemon.transcriber.is_open:
                daemon.speak(text, lambda heard: self.peer.send(wire.Spoken(id, heard)))
            case wire.Speak():
                self.peer.send(wire.Spoken(message.id, heard=False))
            case wire.Hush() if daemon:
                daemon.stop_speaking()

    def leave(self) -> None:
        self._broker.sessions.remove(self)
        self._broker.update()

    def send_presence(self, daemons: tuple[str, ...]) -> None:
        name = self.daemon.name if self.daemon else None
        if (presence := wire.Presence(name, bool(self._serving()), daemons)) != self._presence:
            self._presence = presence
            self.peer.send(presence)

    def _serving(self) -> DaemonClient | None:
        return self.daemon if self.daemon and self.daemon.session is self else None

    def _activate(self) -> None:
        self._broker.sessions.remove(self)
        self._broker.sessions.append(self)
        self._broker.update()


def _label(text: str, width: int) -> str:
    return one_line(printable(text), width)
