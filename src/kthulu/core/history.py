"""The fold from a log to a request.

Only a summary, a rewind or a refused image rewrites it. All else appends, so the server's cache
stays good.

Whatever the events, the messages obey the strictest chat templates:
- one system message, first, and a user message next;
- every call is followed by its result, and every result answers a call;
- a user message follows only an assistant message without calls;
- no assistant message is empty.
"""

from collections.abc import Iterable
from itertools import dropwhile, takewhile
from typing import Any

from msgspec.structs import replace

from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Image, Message, Mode, ToolCall, Usage
from kthulu.protocol.model import UNWRITTEN, Profile, Request

INTERRUPTED = "Interrupted before a result was recorded."
UNFINISHED = (
    f"{INTERRUPTED} It may have run in whole, in part or not at all: check before repeating it."
)
NOT_RUN = f"{INTERRUPTED} It did not run."
PAUSE = Message("assistant", "(Paused to hear from the user.)")
MIN_OUTPUT = 600
DEFAULT_WINDOW = 32_768
"""This window is assumed for a call that the user makes before a model is connected."""


class History:
    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.events: list[ev.Event] = []
        self.setup: ev.Setup | None = None
        self.messages: list[Message] = []
        self.open_calls: list[ToolCall] = []
        self.steering: list[ev.Queued] = []
        """These messages have not reached the conversation. Only a killed turn leaves any."""
        self.mode: Mode = "act"
        self.seen: dict[str, str] = {}
        self.usage = self.turn_usage = Usage()
        self.turn_steps = 0
        self.exchanged: tuple[Message, ...] = ()
        self._form: ev.ReplyForm | None = None
        self.reasoning_tokens: int | None = None
        self._notes: list[ev.Note] = []
        self._seen_by: dict[str, dict[str, str]] = {}
        """What each call's result showed, so that a summary can tell what is still in view."""
        self._batch = 0
        """Characters in the results of the latest reply's calls."""
        for event in events:
            self._record(event)
        self._refold()

    @property
    def profile(self) -> Profile:
        if self.setup is None:
            raise KthuluError("No model is connected yet. Send a prompt first.")
        return self.setup.profile

    @property
    def output_limit(self) -> int:
        # At the three and a half characters a token of code, one result gets about a sixth of
        # the window, and the calls of one reply share about two fifths.
        window = self.setup.profile.window if self.setup else DEFAULT_WINDOW
        share = (window * 3 // 2 - self._batch) // max(len(self.open_calls), 1)
        return max(min(window * 6 // 10, 36_000, share), MIN_OUTPUT)

    def request(self) -> Request:
        assert self.setup is not None
        system = Message("system", self.setup.system)
        held = self._form or ev.ReplyForm("step" if self.setup.profile.text_calls else "free")
        profile, max_tokens = self.setup.profile, held.max_tokens
        if max_tokens and profile.thinks and profile.reasoning != "off":
            reasoning = self.reasoning_tokens
            max_tokens = None if reasoning is None else max_tokens + reasoning
        return Request(
            (system, *self.messages[:-1], *self._ending()),
            self.setup.tools,
            max_tokens=max_tokens and min(max_tokens, profile.max_output_tokens),
            temperature=held.temperature,
            form=held.form,
            allowed=held.allowed,
            reasoning_tokens=self.reasoning_tokens,
        )

    def request_so_far(self, *notes: ev.Note) -> Request | None:
        """Returns the next request, up to the result or prompt that it waits for, if any."""
        if self.open_calls:
            awaited = Message("tool", UNWRITTEN, call_id=self.open_calls[0].id)
        elif not self.messages or self.messages[-1].role == "assistant":
            texts = (note.text for note in (*self._notes, *notes))
            awaited = Message("user", "\n\n".join([*texts, UNWRITTEN]))
        else:
            return None
        request = self.request()
        return replace(request, messages=(request.messages[0], *self.messages, awaited))

    def apply(self, event: ev.Event) -> None:
        self._record(event)
        if isinstance(event, ev.Rewind):
            self._refold()
        else:
            self._converse(event)

    def start_turn(self) -> None:
        self.turn_usage, self.turn_steps = Usage(), 0

    @property
    def opened(self) -> bool:
        """Returns whether the opening was sent, or waits for the first prompt."""
        return bool(self.messages) or any(note.topic == "opening" for note in self._notes)

    def standing(self) -> list[ev.Event]:
        kept, last = list[ev.Event](), float("inf")
        for event in reversed(self.events):
            if event.seq <= last and isinstance(event, ev.Rewind):
                last = event.to
            elif event.seq <= last:
                kept.append(event)
        return kept[::-1]

    def shortened(self, exchange: ev.Exchange) -> ev.Exchange:
        """Returns the exchange without the messages that the one before it already holds."""
        messages = exchange.request.messages
        pairs = zip(self.exchanged, messages, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        rest = replace(exchange.request, messages=messages[shared:])
        return replace(exchange, request=rest, shared=shared)

    def _record(self, event: ev.Event) -> None:
        """Applies the part of an event that a rewind does not take back."""
        self.events.append(event)
        match event:
            case ev.Setup():
                self.setup, self.reasoning_tokens = event, None
            case ev.ReplyForm():
                self._form = event
            case ev.ReasoningBudget():
                self.reasoning_tokens = event.tokens
            case ev.ModeChange():
                self.mode = event.mode
            case ev.Exchange():
                self.exchanged = self.exchanged[: event.shared] + event.request.messages
                self._spend(event.usage)
            case ev.ChildSpend():
                self._spend(event.usage)
            case ev.AssistantMessage():
                self._spend(event.usage)
                self.turn_steps += 1
                self._form = None
            case ev.Queued(steers=True):
                self.steering.append(event)
            case ev.UserMessage():
                self.steering = [
                    each
                    for each in self.steering
                    if each.seq != event.steering and each.text != event.text
                ]
            case ev.Rewind():
                self.steering = []
            case ev.TurnComplete():
                self._form, self.steering = None, []
                self.start_turn()

    def _spend(self, usage: Usage) -> None:
        self.usage += usage
        self.turn_usage += usage

    def _refold(self) -> None:
        self.messages, self.open_calls, self._notes = [], [], []
        self.seen, self._seen_by, self._batch = {}, {}, 0
        for event in self.standing():
            self._converse(event)

    def _converse(self, event: ev.Event) -> None:
        """Applies the part of an event that a rewind takes back."""
        match event:
            case ev.Note():
                self._notes.append(event)
                if event.images_kept is not None:
                    self._drop_images(event.images_kept)
            case ev.UserMessage():
                self._user(event)
            case ev.AssistantMessage():
                self._assistant(event)
            case ev.ToolResult():
                self._result(event)
            case ev.Summary():
                self._summary(event)

    def _user(self, event: ev.UserMessage) -> None:
        self.messages += self._unfinished()
        self.open_calls, self._batch = [], 0
        if self.messages and self.messages[-1].role != "assistant":
            self.messages.append(PAUSE)
        content = "\n\n".join([*(note.text for note in self._notes), event.text])
        self.messages.append(Message("user", content, prompt=event.text, images=self._images()))
        self._notes = []

    def _assistant(self, event: ev.AssistantMessage) -> None:
        self._settle()
        if not self.messages or self.messages[-1].role == "assistant":
            self.messages.append(Message("user", "Go on."))  # its prompt's line was damaged
        text = event.text if event.calls or event.text.strip() else "(No reply.)"
        # Reasoning that was broken off, often for repeating itself, would invite more of the same.
        reasoning = "" if event.cut_off and event.usage == Usage() else event.reasoning
        self.messages.append(Message("assistant", text, reasoning, event.calls))
        self.open_calls = list(event.calls)

    def _result(self, event: ev.ToolResult) -> None:
        self.seen |= event.seen
        if any(call.id == event.call_id for call in self.open_calls):
            self.open_calls = [call for call in self.open_calls if call.id != event.call_id]
            said = Message("tool", event.content or "(No output.)", call_id=event.call_id)
            self.messages.append(replace(said, failed=event.is_error, images=event.images))
            self._seen_by[event.call_id] = event.seen
            self._batch += len(event.content)

    def _summary(self, event: ev.Summary) -> None:
        self._settle()
        tail = self.messages[-event.kept :] if event.kept > 0 else []
        tail = list(dropwhile(lambda message: message.role == "tool", tail))
        pause = [PAUSE] if tail and tail[0].role == "user" else []
        self.messages = [Message("user", event.text, prompt=event.prompt), *pause, *tail]
        # A file that is out of view has to be read again before it is replaced.
        self._seen_by = {m.call_id: self._seen_by.get(m.call_id, {}) for m in tail if m.call_id}
        in_view = {pair for seen in self._seen_by.values() for pair in seen.items()}
        self.seen = dict(pair for pair in self.seen.items() if pair in in_view)

    def _settle(self) -> None:
        """Make the messages what a request holds."""
        self.messages[-1:] = self._ending()
        self.open_calls, self._notes, self._batch = [], [], 0

    def _ending(self) -> list[Message]:
        """Returns the last message and what follows it, once open calls and notes are placed."""
        ending = self.messages[-1:] + self._unfinished()
        if not self._notes:
            return ending
        notes, images = "\n\n".join(note.text for note in self._notes), self._images()
        if not ending or ending[-1].role == "assistant":
            return [*ending, Message("user", notes, images=images)]
        last = ending.pop()
        content = f"{last.content}\n\n{notes}"
        return [*ending, replace(last, content=content, images=last.images + images)]

    def _drop_images(self, kept: int) -> None:
        newest_first: tuple[list[Any], ...] = (self._notes, self.messages)
        for holders in newest_first:
            for at, each in reversed(list(enumerate(holders))):
                if each.images:
                    holders[at] = replace(each, images=each.images[-kept:] if kept else ())
                    kept -= len(holders[at].images)

    def _unfinished(self) -> list[Message]:
        return [Message("tool", UNFINISHED, call_id=c.id, failed=True) for c in self.open_calls]

    def _images(self) -> tuple[Image, ...]:
        return tuple(image for note in self._notes for image in note.images)
