"""Serves clients that use one model directly, without a daemon or session."""

from contextlib import closing

from kthulu.protocol.errors import KthuluError
from kthulu.voice import wire
from kthulu.voice.connection import Connection
from kthulu.voice.service.engines import Engines
from kthulu.voice.service.synthesis import SpeechQueue
from kthulu.voice.service.transcription import Transcriber
from kthulu.voice.service.vocabulary import Vocabulary


async def serve_stt(engines: Engines, pause_seconds: float, peer: Connection) -> None:
    # `talking` is the client's view: it may keep sending after the service ends an utterance.
    names, talking = Vocabulary(), False
    with closing(Transcriber(engines, pause_seconds, lambda _: None)) as transcriber:
        async for message in peer:
            implied = isinstance(message, bytes | wire.Done) and not talking
            if isinstance(talk := wire.Talk() if implied else message, wire.Talk):
                talking = True
                try:
                    transcriber.begin(talk, names, peer.send)
                except KthuluError as error:
                    peer.send(wire.Problem(str(error)))
                    peer.send(wire.Cancel())
            if isinstance(message, wire.Hints):
                names = Vocabulary(message.words)
            transcriber.receive(message)
            talking = talking and not isinstance(message, wire.Done | wire.Cancel)


async def serve_tts(engines: Engines, peer: Connection) -> None:
    speaker = SpeechQueue(engines, peer, lambda _, why: peer.send(wire.Problem(why)))
    try:
        async for message in peer:
            if isinstance(message, wire.Speak):
                speaker.add(message)
            elif isinstance(message, wire.Hush):
                speaker.stop_speaking()
    finally:
        speaker.stop_speaking()
