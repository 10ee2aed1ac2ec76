"""Sorts one reply's text into reasoning, prose and calls as it streams in."""

from collections.abc import Callable

from msgspec.structs import replace

from kthulu.models.dialects.formats import THOUGHTS
from kthulu.models.dialects.scanner import Scanner
from kthulu.protocol.events import Event, Thinking, Token
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Reply

CUT_OFF = (
    "The call was not run: the reply was cut off at the output limit before the call was complete. "
    "Send less at once: write a long file in parts, or Edit only what changes."
)


class ReplyParser:
    def __init__(self, is_tool: Callable[[str], bool]) -> None:
        self._answer, self._thought = Scanner(is_tool), Scanner(is_tool)
        self._undecided = ""
        self._closer: str | None = None
        """This is None at first, then the tag that ends the reasoning, or "" in the answer."""
        self._space: dict[type[Event], str] = {}

    @property
    def holding(self) -> bool:
        return self._answer.holding

    def reasoning(self, text: str, *, final: bool = False) -> list[Event]:
        self._answer.has_thought |= bool(text.strip())
        return self._shown(Thinking, self._thought.feed(text, final=final))

    def text(self, text: str, *, final: bool = False) -> list[Event]:
        text, self._undecided = self._undecided + text, ""
        events: list[Event] = []
        if self._closer is None:
            start = text.lstrip()
            opener = next((each for each in THOUGHTS if start.startswith(each)), None)
            if opener is None and not final and any(each.startswith(start) for each in THOUGHTS):
                self._undecided = text
                return []
            self._closer, text = (THOUGHTS[opener], start[len(opener) :]) if opener else ("", text)
        if self._closer:
            thought, closed, text = text.partition(self._closer)
            if not closed and not final:
                keep = max(len(thought) - len(self._closer), 0)
                self._undecided = thought[keep:]
                return self.reasoning(thought[:keep])
            events, self._closer = self.reasoning(thought), ""
            self._answer.has_thought = True
        return events + self._shown(Token, self._answer.feed(text, final=final))

    def finish(self, raw: Reply) -> tuple[list[Event], Reply]:
        """Return the remaining events and the parsed reply. `raw.text` was already fed."""
        events = self.text("", final=True) + self.reasoning("", final=True)
        thoughts = [s for s in (self._thought.thought, self._thought, self._answer.thought) if s]
        text = "".join(self._answer.prose).lstrip("\r\n").rstrip()
        reasoning = "".join(piece for each in thoughts for piece in each.prose).strip()
        calls: list[ToolCall] = list(raw.calls or self._answer.calls)
        if not calls and not text:
            calls = [call for each in thoughts for call in each.calls]
        if calls and raw.cut_off:  # servers close a half-written call so that it parses
            calls[-1] = ToolCall(calls[-1].name, {}, fault=CUT_OFF)
        stray = not calls and self._answer.stray_call
        reply = replace(raw, text=text, reasoning=reasoning, calls=tuple(calls), stray_call=stray)
        return events, reply

    def _shown(self, kind: type[Token | Thinking], text: str) -> list[Event]:
        """Return the event for some text, holding back blank space until more follows."""
        text = self._space[kind] + text if kind in self._space else text.lstrip("\r\n")
        if not text:
            return []
        shown = text.rstrip()
        self._space[kind] = text[len(shown) :]
        return [kind(shown)] if shown else []
