"""Follows a session's events, and picks the sentences to be read aloud."""

from collections.abc import Callable

from kthulu.protocol import events as ev
from kthulu.voice.speakable import SentenceSplitter

QUESTION = "A question is waiting on the screen."


class Narrator:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._sentences = SentenceSplitter()
        self._streamed = self._muted = False
        self._said: list[str] = []
        self._said_before_retry: set[str] = set()
        """These sentences were spoken by earlier attempts at this reply."""

    def __call__(self, event: ev.Event) -> None:
        match event:
            case ev.Token():
                self._streamed = True
                self._read(self._sentences.feed(event.text))
            case ev.Retry():
                self._sentences, self._streamed = SentenceSplitter(), False
                self._said_before_retry = set(self._said)
            case ev.AssistantMessage():
                if not self._streamed:
                    self._read(self._sentences.feed(event.text))
                self._read(self._sentences.close())
                self._reset()
            case ev.TurnComplete() | ev.UserMessage():
                self._reset()
            case ev.ApprovalRequest():
                self._say(QUESTION)

    def interrupt(self) -> None:
        """Leave out the rest of the reply that is streaming."""
        self._muted = self._streamed or bool(self._said)

    def _read(self, sentences: list[str]) -> None:
        for sentence in sentences:
            if not self._muted and sentence not in self._said_before_retry:
                self._said.append(sentence)
                self._say(sentence)

    def _reset(self) -> None:
        self._sentences, self._said, self._said_before_retry = SentenceSplitter(), [], set()
        self._streamed = self._muted = False
