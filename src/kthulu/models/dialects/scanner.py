"""Tells prose from calls while the text is still arriving.

Each decision waits until enough text is there to make it for good, so any chunking gives the same
result. From the first thing that may be a call, everything is held until the reply is whole.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from kthulu.models.dialects.formats import CLOSERS, READERS, WRAPPERS, Found, json_calls
from kthulu.models.dialects.lenient import UNREADABLE, skip
from kthulu.protocol.messages import ToolCall

END_OF_THOUGHT = "</think>"
_MARKS = (*READERS, *WRAPPERS, *CLOSERS, END_OF_THOUGHT)
_STARTS = sorted({rf"{re.escape(mark[0])}(?={re.escape(mark[1])}|\Z)" for mark in _MARKS})
_NOTABLE = re.compile("|".join([r"[\[{`~\n]", *_STARTS]))
"""JSON, code or a mark may start where this matches."""
_FENCE = re.compile(r"(`{3,}|~{3,})([^`\n]*)(\n|\Z)")
_IN_SENTENCE = re.compile(r"""(?:[^\s.!?] |[\s(][("'“‘*_]{1,2})\Z""")
_LOOK_AHEAD = 160
_JSON_START = re.compile(r"(?:\[\s*)?(?:\{\s*)?")
_JSON_CALL = re.compile(
    r"""(?:\[\s*)?\{\s*(?:["'](?:type|id)["']\s*:\s*["'][\w-]*["']\s*,\s*)*"""
    r"""(?:["']function["']\s*:\s*\{\s*)?"""
    r"""["'](?:(?:name|tool|function)["']\s*:\s*["']([\w.:-]+)["']|(?:arguments|parameters)["'])"""
)
_EXAMPLE = re.compile(
    r"\b(?:example|e\.g\.|would|could|you can|like (?:this|so)|format|syntax)(?!\w)[^.\n]*\s*\Z",
    re.IGNORECASE,
)
"""This matches a lead-in which says that what follows is only an example."""


class Scanner:
    def __init__(self, is_tool: Callable[[str], bool]) -> None:
        self.calls: list[ToolCall] = []
        self.prose: list[str] = []
        self.thought: Scanner | None = None
        """This holds what came before a closing reasoning tag that nothing had opened."""
        self.has_thought = False
        """The reasoning is over already, so a closing tag after some prose is only mentioned."""
        self.holding = False
        self.stray_call = False
        """The prose holds a call that is not introduced as an example."""
        self._is_tool = is_tool
        self._text, self._at = "", 0
        self._fence = self._span = ""
        self._line_is_blank = True
        self._final = False
        self._fresh: list[str] = []

    def feed(self, text: str, *, final: bool = False) -> str:
        """Take more text, and return the prose that is now safe to show."""
        self._text, self._at, self._final = self._text[self._at :] + text, 0, final
        if final or not self.holding:
            while self._at < len(self._text) and self._step():
                pass
        fresh, self._fresh = "".join(self._fresh), []
        return fresh

    def _step(self) -> bool:
        """Consume some text, or return False if it takes more to go on."""
        text, at = self._text, self._at
        notable = _NOTABLE.search(text, at)
        if notable is None or notable.start() > at:
            return self._emit_prose(notable.start() if notable else len(text))
        if text[at] == "\n":
            self._span = ""
            return self._emit_prose(at + 1)
        if text[at] in "`~":
            return self._ticks()
        if self._fence or self._span:
            return self._emit_prose(at + 1)
        if mark := next((each for each in _MARKS if text.startswith(each, at)), None):
            return self._mark(mark)
        if not self._final and any(each.startswith(text[at : at + 40]) for each in _MARKS):
            return False
        if text[at] in "[{":
            return self._maybe_json(at, at + 1, "")
        return self._emit_prose(at + 1)

    def _ticks(self) -> bool:
        text, at = self._text, self._at
        end = at + len(text[at:]) - len(text[at:].lstrip(text[at]))
        if end == len(text) and not self._final:
            return False
        fence = _FENCE.match(text, at) if self._line_is_blank else None
        if fence is None:
            if text[at] == "`" and self._span in ("", text[at:end]):
                self._span = "" if self._span else text[at:end]
            return self._emit_prose(end)
        if not fence[3] and not self._final:
            return False
        if self._fence:
            if fence[1].startswith(self._fence) and not fence[2].strip():
                self._fence = ""
            return self._emit_prose(fence.end())
        return self._fenced(fence)

    def _fenced(self, fence: re.Match[str]) -> bool:
        text, body = self._text, skip(self._text, fence.end())
        # Markup in a fence is an example, unless the fence is all that the reply holds.
        if not self.calls and not "".join(self.prose).strip():
            if not self._final and any(m.startswith(text[body : body + 40]) for m in READERS):
                return False
            if text.startswith(tuple(READERS), body):
                if not self._final:
                    return self._hold()
                if text.rstrip().endswith(fence[1], body):
                    self._text, self._at = text.rstrip().removesuffix(fence[1]), body
                    return True
        return self._maybe_json(body, fence.end(), fence[1])

    def _maybe_json(self, start: int, prose_end: int, fence: str) -> bool:
        """JSON without markup is a call only if it names a tool and the reply ends with calls."""
        ahead = self._text[start : start + _LOOK_AHEAD]
        opening = _JSON_START.match(ahead)
        rest = ahead[opening.end() :] if opening else ahead
        if not self._final and len(ahead) < _LOOK_AHEAD and rest[:1] in "\"'":
            return False
        if self._starts_call(start) and not _EXAMPLE.search("".join(self.prose)[-200:]):
            if not self._final:
                return self._hold()
            if found := self._closing_calls():
                return self._take(found)
            with suppress(ValueError):
                calls, end = json_calls(self._text, start)
                after = self._text[end:].lstrip("`~ \n").partition("\n")[0][:200].partition(". ")[0]
                real = any(self._is_tool(call.name) and call.arguments for call in calls)
                self.stray_call |= real and not _EXAMPLE.search(after.rstrip("."))
        self._fence = fence
        return self._emit_prose(prose_end)

    def _starts_call(self, start: int) -> re.Match[str] | None:
        head = _JSON_CALL.match(self._text[start : start + _LOOK_AHEAD])
        return head if head and (head[1] is None or self._is_tool(head[1])) else None

    def _closing_calls(self) -> Found | None:
        text, at, calls = self._text, self._at, list[ToolCall]()
        glue = re.compile(r"(?:[\s;,]|(?:```+|~~~+)[\w-]*|</tool_call>|<\|\w+\|>)*")
        while (between := glue.match(text, at)) and (at := between.end()) < len(text):
            if not (head := self._starts_call(at)):
                return None
            try:
                found, at = json_calls(text, at)
            except ValueError:
                if head[1] is None or not re.search(r"arguments|parameters", text[at : at + 200]):
                    return None
                if re.search(r"\n(?:```|~~~)\s+\S", text[at:]):  # an example, with prose after it
                    return None
                return [*calls, ToolCall(head[1], {}, fault=UNREADABLE)], len(text)
            calls += found
        real = all(self._is_tool(call.name) and (call.arguments or call.fault) for call in calls)
        return (calls, len(text)) if real else None

    def _mark(self, mark: str) -> bool:
        end = self._at + len(mark)
        if mark in READERS:
            return self._call(mark) if self._final else self._hold()
        if mark == END_OF_THOUGHT and self._ends_thought():
            self.thought = Scanner(self._is_tool)
            self.thought.prose, self.thought.calls = self.prose, self.calls
            self.prose, self.calls = [], []
        elif mark not in WRAPPERS and not self.calls:
            return self._emit_prose(end)
        self._at = end
        return True

    def _ends_thought(self) -> bool:
        before = "".join(self.prose)
        is_mention = self.has_thought or "<think>" in before or _IN_SENTENCE.search(before[-3:])
        return self.thought is None and not (is_mention and before.strip())

    def _call(self, mark: str) -> bool:
        with suppress(ValueError):
            found = READERS[mark](self._text, self._at)
            return self._take(found) if found else self._emit_prose(self._at + len(mark))
        words = re.findall(r"[\w.]+", self._text[self._at : self._at + _LOOK_AHEAD])
        name = next((word for word in words if self._is_tool(word)), "unnamed")
        fault = "The call was not run: it is malformed or incomplete. Send it again."
        return self._take(([ToolCall(name, {}, fault=fault)], len(self._text)))

    def _take(self, found: Found) -> bool:
        self.calls += (replace(call, repaired=True) for call in found[0])
        self._at = found[1]
        return True

    def _hold(self) -> bool:
        self.holding = True
        return False

    def _emit_prose(self, end: int) -> bool:
        prose, self._at = self._text[self._at : end], end
        _, newline, line = prose.rpartition("\n")
        self._line_is_blank = not line.strip() and (bool(newline) or self._line_is_blank)
        self.prose.append(prose)
        self._fresh.append(prose)
        return True
