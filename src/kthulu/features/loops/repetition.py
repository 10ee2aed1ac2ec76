"""Tells when streamed text has begun to repeat itself."""

SPAN = 4000
"""This many characters must repeat. Tables and rules repeat too, but not for so long."""
ROUNDS = 5
MAX_PERIOD = 8000
_CHECK_EVERY = 250


class Repetition:
    def __init__(self) -> None:
        self._text, self._fresh = "", ""

    def feed(self, piece: str) -> bool:
        """Adds a piece, and returns True once the text ends in one passage said over and over."""
        self._fresh += piece
        if len(self._fresh) < _CHECK_EVERY:
            return False
        text = self._text = (self._text + self._fresh)[-MAX_PERIOD * ROUNDS :]
        self._fresh = ""
        earlier = text.rfind(text[-SPAN:], 0, -1)
        if earlier < 0:
            return False
        period = len(text) - SPAN - earlier
        return text.endswith(text[-period:] * ROUNDS)
