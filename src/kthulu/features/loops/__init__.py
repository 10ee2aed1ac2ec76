"""Warns a model that is going round in circles, and stops it if it goes on.

A step is news when one of its calls, together with its result, has not been seen in this turn.
Only repeats since the last news count, so a cycle of any length is caught, and running the same
tests after each new edit is not.
"""

import re
from collections import Counter

import msgspec

from kthulu.core.prompts import read_prompt
from kthulu.features.loops.repetition import Repetition
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Continue, Extension, Halt
from kthulu.protocol.text import one_line
from kthulu.services import Services

WARN, STOP = 2, 4
"""The model is warned, and then stopped, after this many repeats of one call and result."""
WARN_POLLING, STOP_POLLING = 20, 60
# What differs between two runs that did the same: durations, clocks, addresses, files, job numbers.
_NOISE = (
    r"(?<![\d.])\d+(?:\.\d+)? ?(?:[mµn]?s|sec|seconds)\b|\d\d:\d\d:\d\d(?:[.,]\d+)?"
    r"|0x[0-9a-f]{6,}|/output/[0-9a-f]+\.txt|\bjob \d+|Job\(id=\d+"
)


def create(services: Services) -> list[Extension]:
    return [LoopDetector()] if services.settings.budget.stop_loops else []


class LoopDetector(Extension):
    def __init__(self) -> None:
        self._calls: dict[str, ev.ToolStarted] = {}
        self._step: dict[int, ev.ToolStarted] = {}
        self._polls: set[int] = set()
        self._known: set[int] = set()
        self._repeats: Counter[int] = Counter()
        self._warned = False
        self._streams: dict[type[ev.Event], Repetition] = {}
        self._broken_off = False

    def on_event(self, event: ev.Event) -> None:
        match event:
            case ev.UserMessage() | ev.Rewind():
                self._step, self._polls, self._known = {}, set(), set()
                self._broken_off = False
            case ev.AssistantMessage(cut_off=False):
                self._broken_off = False
            case ev.ToolStarted():
                self._calls[event.call_id] = event
            case ev.ToolResult() if call := self._calls.pop(event.call_id, None):
                key = _key(call, event)
                self._step[key] = call
                if _is_poll(call, event):
                    self._polls.add(key)

    async def before_model(self, context: Context) -> Halt | None:
        step, self._step, self._streams = self._step, {}, {}
        if not self._known.issuperset(step):
            self._known.update(step)
            self._repeats.clear()
            self._warned = False
            return None
        self._repeats.update(step.keys())
        # Whatever else it looks at between polls, it is waiting for something.
        waiting = not self._polls.isdisjoint(self._repeats)
        warn, stop = (WARN_POLLING, STOP_POLLING) if waiting else (WARN, STOP)
        for key, call in step.items():
            if self._repeats[key] >= stop:
                return Halt(
                    f"Stopped a loop: the model kept repeating {call.name} "
                    f"{one_line(call.summary, 60)} with the same result. Give it a hint to go on."
                )
            if self._repeats[key] >= warn and not self._warned:
                self._warned = True
                note = read_prompt(__file__, "waiting" if waiting else "calls")
                context.emit(ev.Note(note, "loop"))
        return None

    def on_stream(self, context: Context, chunk: ev.Event) -> Continue | Halt | None:
        if isinstance(chunk, ev.Retry):
            self._streams = {}
        if not isinstance(chunk, ev.Token | ev.Thinking):
            return None
        if not self._streams.setdefault(type(chunk), Repetition()).feed(chunk.text):
            return None
        if self._broken_off:
            return Halt(
                "Stopped a loop: the model's replies repeat the same text without end. "
                'Rephrase, or set presence_penalty under [models."NAME"].'
            )
        self._broken_off = True  # a second sample often escapes
        context.warn("The reply kept repeating itself. Asking again.")
        return Continue(read_prompt(__file__, "text"), "loop")


def _key(call: ev.ToolStarted, result: ev.ToolResult) -> int:
    # A file's numbers are its content, and a command's are often only noise.
    content = result.content if result.seen else re.sub(_NOISE, "", result.content)
    arguments = repr(msgspec.to_builtins(call.arguments, order="sorted"))
    return hash((call.name, arguments, content, result.images, *result.seen.values()))


def _is_poll(call: ev.ToolStarted, result: ev.ToolResult) -> bool:
    if call.name == "Job":
        return result.status == "still_running"
    return bool(re.search(r"(?:^|[\s;&|(])sleep\s+[\d.]", str(call.arguments.get("command", ""))))
