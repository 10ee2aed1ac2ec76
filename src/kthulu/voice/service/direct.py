"""Serves clients that use one model directly, without a daemon or session."""

from kthulu.protocol.errors import KthuluError
from kthulu.voice import wire
from kthulu.voice.service.broker import Broker
from kthulu.voice.service.client_socket import ClientSocket
from kthulu.voice.service.synthesis import SpeechQueue
from kthulu.voice.service.transcription import Transcriber
from kthulu.voice.service.vocabulary import Vocabulary


class SttClient:
    def __init__(self, broker: Broker, peer: ClientSocket) -> None:
        self._peer, self._names = peer, Vocabulary()
        self._transcriber = Transcriber(broker.engines, broker.pause_seconds, lambda _: None)
        self._talking = False
        """This is the client's view, which may keep sending after the service ends an utterance."""

    def receive(self, message: wire.Message | bytes) -> None:
        if isinstance(message, bytes | wire.Done) and not self._talking:
            self.receive(wire.Talk())
        match message:
            case bytes():
                self._transcriber.hear(message)
            case wire.Hints():
                self._names = Vocabulary(message.words)
            case wire.Talk():
                self._talking = True
                try:
                    self._transcriber.begin(message, self._names, self._peer.send)
                except KthuluError as error:
                    self._peer.send(wire.Problem(str(error)))
                    self._peer.send(wire.Cancel())
            case wire.Done():
                self._talking = False
                self._transcriber.finish()
            case wire.Cancel():
                self._talking = False
                self._transcriber.cancel()

    def paused(self) -> None:
        self._transcriber.cut_short()

    def leave(self) -> None:
        self._transcriber.close()


class TtsClient:
    def __init__(self, broker: Broker, peer: ClientSocket) -> None:
        self._speaker = SpeechQueue(
            broker.engines, peer, lambda _, why: peer.send(wire.Problem(why))
        )

    def receive(self, message: wire.Message | bytes) -> None:
        if isinstance(message, wire.Speak):
            self._speaker.add(message)
        elif isinstance(message, wire.Hush):
            self._speaker.stop_speaking()

    def paused(self) -> None:
        pass

    def leave(self) -> None:
        self._speaker.stop_speaking()
