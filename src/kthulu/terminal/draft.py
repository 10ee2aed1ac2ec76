"""Holds the text being typed, and decides whether it is a message or an answer to a question."""

import math
import re
import time
from collections.abc import Callable

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from kthulu.protocol.answers import choice
from kthulu.protocol.text import well_formed

REACTION_SECONDS = 0.7
"""Text started sooner than this after a question appeared is not an answer to it."""
FOLDED_LINES = 10
FOLDED_CHARACTERS = 2000
_FOLDED = re.compile(r"\[Pasted #\d+: [\d,]+ \w+\]")


class Draft:
    def __init__(self, history: History, clock: Callable[[], float] = time.monotonic) -> None:
        self.buffer = Buffer(
            history=history, tempfile_suffix=".md", on_text_changed=self._on_change
        )
        self._clock = clock
        self._pastes: dict[str, str] = {}
        self._stash = self._offered = self._previous_text = ""
        self._question_id, self._asked_at = "", 0.0
        self._started_at: float | None = None

    @property
    def asking(self) -> bool:
        return bool(self._question_id) and self._asked_at < math.inf

    @property
    def answering(self) -> bool:
        """Tell whether the text answers the open question, rather than predating it."""
        if not self._question_id or self._started_at is None:
            return bool(self._question_id)
        if self._started_at < self._asked_at:
            return False
        # A whole line that arrives this fast comes from a program.
        instant = self._clock() < self._asked_at + REACTION_SECONDS
        chosen = choice(self.buffer.text) is not None or self.buffer.text.isdecimal()
        return instant or chosen or self._started_at >= self._asked_at + REACTION_SECONDS

    def ask(self, id: str) -> None:
        """Set the id of the open question, or an empty string when there is none."""
        if id != self._question_id:
            self._question_id, self._asked_at = id, math.inf
            if id and self.buffer.text == self._offered:  # nobody is typing that
                self.set_aside()
        if not id and self._stash:
            stash, self._stash = self._stash, ""
            self.offer(stash)

    def shown(self) -> None:
        """Record that the question is on screen and that all earlier keys have been read."""
        self._asked_at = self._clock()

    def set_aside(self) -> None:
        """Stash the text until the question is answered."""
        self._stash = "\n".join(filter(None, (self._stash, self.buffer.text)))
        if self.buffer.text:
            self.clear()

    def offer(self, text: str) -> None:
        self.buffer.document = Document("\n".join(filter(None, (text, self.buffer.text))))
        self._offered, self._started_at = text, 0.0

    def paste(self, text: str) -> None:
        text = well_formed(text).replace("\r\n", "\n").replace("\r", "\n")
        lines = text.rstrip("\n").count("\n") + 1
        if lines > FOLDED_LINES or len(text) > FOLDED_CHARACTERS:
            amount = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
            label = f"[Pasted #{len(self._pastes) + 1}: {amount}]"
            self._pastes[label], text = text, label
        self.buffer.insert_text(text)

    def dictate(self, text: str) -> bool:
        """Insert a transcript at the cursor, or during a question stash it and return False."""
        if self._question_id:
            self._stash = " ".join(filter(None, (self._stash, text)))
            return False
        document = self.buffer.document
        before = " " * bool(document.text_before_cursor[-1:].strip())
        self.buffer.insert_text(before + text + " " * bool(document.current_char.strip()))
        return True

    def expanded_text(self) -> str:
        return well_formed(_FOLDED.sub(lambda m: self._pastes.get(m[0], m[0]), self.buffer.text))

    def take(self) -> str:
        """Clear the input, add its text to the history, and return the text."""
        text, history = self.expanded_text(), self.buffer.history
        if text.strip() and not choice(text) and history.get_strings()[-1:] != [text]:
            history.append_string(text)
        self.clear()
        return text

    def clear(self) -> None:
        self.buffer.reset()
        self._started_at, self._previous_text = None, ""

    def _delete_partial_pastes(self, before: str) -> None:
        """Delete a paste's label whole, or part of it would be sent instead of the text."""
        start = self.buffer.cursor_position
        end = start + len(before) - len(self.buffer.text)
        if end <= start or before[:start] + before[end:] != self.buffer.text:
            return
        for label in _FOLDED.finditer(before):
            if label[0] in self._pastes and label.start() < end and start < label.end():
                start, end = min(start, label.start()), max(end, label.end())
        self.buffer.document = Document(before[:start] + before[end:], start)

    def _on_change(self, buffer: Buffer) -> None:
        before, self._previous_text = self._previous_text, buffer.text
        if self._pastes:
            self._delete_partial_pastes(before)
        if not buffer.text:
            self._started_at = None
        elif self._started_at is None:
            self._started_at = self._clock()
