"""Joins daemons to sessions. Nothing that a daemon sends reaches a session as it came."""

from collections.abc import Callable
from itertools import count

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line, printable
from kthulu.voice import wire
from kthulu.voice.service.engines import Engines
from kthulu.voice.service.hearing import Microphone
from kthulu.voice.service.peer import Peer
from kthulu.voice.service.speaking import MOST_QUEUED, Speaker
from kthulu.voice.service.spelling import Names


class Relay:
    """Both lists have the most recently used last."""

    def __init__(self, engines: Engines, pause_seconds: float) -> None:
        self.engines, self.pause_seconds = engines, pause_seconds
        self.daemons: list[Daemon] = []
        self.sessions: list[Session] = []

    def settle(self) -> None:
        """Works out who serves whom, and tells those for whom that has changed."""
        for session in self.sessions:
            fitting = [each for each in self.daemons if session.wanted in ("", each.name.lower())]
            session.daemon = fitting[-1] if fitting else None
        for daemon in self.daemons:
            own = [each for each in self.sessions if each.daemon is daemon]
            daemon.serve(own[-1] if own else None)
        for session in self.sessions:
            session.show(tuple(sorted(each.name for each in self.daemons)))


class Daemon:
    def __init__(self, relay: Relay, peer: Peer, hello: wire.Hello) -> None:
        self._relay, self.peer = relay, peer
        self.name = _line(hello.name, 60) or "daemon"
        self.session: Session | None = None
        self.microphone = Microphone(relay.engines, relay.pause_seconds, peer.send)
        self._speaker = Speaker(relay.engines, peer, self._failed, hello.speaker_rate)
        self._owed: dict[int, Callable[[bool], object]] = {}
        self._marks, self._complaint = count(), ""
        self._linked: wire.Linked | None = None
        for other in [each for each in relay.daemons if each.name.lower() == self.name.lower()]:
            # Most often it is this one's own connection, from before the network failed.
            text = f"Another daemon named {self.name} has taken over. Give each its own name."
            other.peer.send(wire.Problem(text, fatal=True))
            other.leave()
        relay.daemons.append(self)
        relay.settle()

    def receive(self, message: wire.Message | bytes) -> None:
        match message:
            case _ if self not in self._relay.daemons:
                pass
            case bytes():
                self.microphone.hear(message)
            case wire.Talk():
                self._talk(message)
            case wire.Done():
                self.microphone.finish()
            case wire.Cancel():
                self.microphone.cancel()
            case wire.Played() if message.id in self._owed:
                self._complaint = ""
                self._owed.pop(message.id)(True)
            case wire.Problem() if self.session:
                self.session.peer.send(wire.Problem(f"{self.name}: {_line(message.text, 400)}"))

    def paused(self) -> None:
        self.microphone.cut_short()

    def leave(self) -> None:
        if self in self._relay.daemons:
            self._relay.daemons.remove(self)
            self.microphone.cancel()  # what it finished saying is still transcribed
            self.hush()
            self._relay.settle()

    def serve(self, session: "Session | None") -> None:
        if session is not self.session:
            self.hush()
            # An utterance goes to the session for which it began, if that is still there.
            if self.session not in self._relay.sessions:
                self.drop_utterance()
            self.session = session
        if (linked := wire.Linked(session.title if session else None)) != self._linked:
            self._linked = linked
            self.peer.send(linked)

    def drop_utterance(self) -> None:
        if self.microphone.is_open:
            self.peer.send(wire.Cancel())
            self.microphone.cancel()

    def speak(self, text: str, done: Callable[[bool], object]) -> None:
        if len(self._owed) > 2 * MOST_QUEUED:  # it does not say what it has played
            self._owed.pop(next(iter(self._owed)))(False)
        self._owed[mark := next(self._marks)] = done
        self._speaker.add(wire.Speak(mark, text))

    def hush(self) -> None:
        self._speaker.hush()
        if self._owed:
            self.peer.send(wire.Hush())
        owed, self._owed = self._owed, {}
        for done in owed.values():
            done(False)

    def _talk(self, talk: wire.Talk) -> None:
        self._relay.daemons.remove(self)
        self._relay.daemons.append(self)
        self._relay.settle()
        session, self._complaint = self.session, ""
        try:
            if session is None:
                raise KthuluError("No session is listening. Type /voice in one.")
            self.microphone.begin(talk, session.names, session.peer.send)
        except KthuluError as error:
            self.peer.send(wire.Cancel())
            for peer in (self.peer, *([session.peer] if session else [])):
                peer.send(wire.Problem(str(error)))
        else:
            session.peer.send(talk)
        self.hush()

    def _failed(self, mark: int, why: str) -> None:
        if self.session and why != self._complaint:  # not again for each sentence
            self._complaint = why
            self.session.peer.send(wire.Problem(why))
        if done := self._owed.pop(mark, None):
            done(False)


class Session:
    def __init__(self, relay: Relay, peer: Peer, link: wire.Link) -> None:
        self._relay, self.peer = relay, peer
        self.title = self.wanted = ""
        self.daemon: Daemon | None = None
        self.names = Names()
        self._presence: wire.Presence | None = None
        relay.sessions.append(self)
        self.receive(link)

    def receive(self, message: wire.Message | bytes) -> None:
        daemon = self._serving()
        match message:
            case wire.Link():
                self.title, self.wanted = _line(message.title, 200), message.daemon.strip().lower()
                self._come_forward()
            case wire.Hints():
                self.names = Names(message.words)
            case wire.Listen():
                self._come_forward()
                if refusal := self._relay.engines.unavailable:
                    self.peer.send(wire.Problem(refusal))
                elif self.daemon:
                    self.daemon.peer.send(message)
                else:
                    self.peer.send(wire.Problem("No daemon is here. Start `kthulu voice daemon`."))
            case wire.Done() if daemon:
                daemon.peer.send(message)  # it answers, after the last of the sound
            case wire.Cancel() if daemon:
                daemon.peer.send(message)
                daemon.microphone.cancel()
            case wire.Speak(id, text) if daemon and not daemon.microphone.is_open:
                daemon.speak(text, lambda heard: self.peer.send(wire.Spoken(id, heard)))
            case wire.Speak():
                self.peer.send(wire.Spoken(message.id, heard=False))
            case wire.Hush() if daemon:
                daemon.hush()

    def paused(self) -> None:
        pass

    def leave(self) -> None:
        self._relay.sessions.remove(self)
        self._relay.settle()

    def show(self, daemons: tuple[str, ...]) -> None:
        name = self.daemon.name if self.daemon else None
        if (presence := wire.Presence(name, bool(self._serving()), daemons)) != self._presence:
            self._presence = presence
            self.peer.send(presence)

    def _serving(self) -> Daemon | None:
        return self.daemon if self.daemon and self.daemon.session is self else None

    def _come_forward(self) -> None:
        self._relay.sessions.remove(self)
        self._relay.sessions.append(self)
        self._relay.settle()


def _line(text: str, width: int) -> str:
    return one_line(printable(text), width)
