"""Gives reasoning a budget that fits the engine's speed, and a larger one after a failure.

llama.cpp ends the reasoning by itself. On other servers, and before the speed is known, the reply
is broken off, and the model is asked to act on what it has.
"""

import time

from kthulu.core.prompts import read_prompt
from kthulu.features import FAILURE_TOPICS
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Continue, Extension
from kthulu.protocol.messages import Usage
from kthulu.protocol.model import Reasoning as Level
from kthulu.services import Services

SECONDS = 45
"""One reply may reason this long, and as long again for each failure in the turn."""
MIN_TOKENS = 900
"""Reasoning that is stopped sooner does no better than none, so a slower engine skips it."""
SLOW_SECONDS = 20
"""An engine that is too slow to reason otherwise gets this long for each failure."""
MAX_FAILURES = 3
SAMPLE_SECONDS, SAMPLE_TOKENS = 3.0, 5
"""The speed is measured only from this much of a reply."""


def create(services: Services) -> list[Extension]:
    return [Reasoning()]


def budget(speed: float, failures: int, level: Level) -> int:
    """Returns the reasoning tokens for one reply, given the speed in tokens a second."""
    failures = min(failures, MAX_FAILURES)
    if level == "auto" and speed * SECONDS < MIN_TOKENS:
        return round(speed * SLOW_SECONDS * failures)
    return round(speed * SECONDS * (1 + failures))


class Reasoning(Extension):
    requires = "conversation"

    def __init__(self) -> None:
        self._tokens = self._seconds = 0.0
        """These count what the present model has written, and how long it took."""
        self._budget: int | None = None
        self._thinks = self._broken_off = self._just_failed = self._told = False
        self._failures = 0
        self._thought: list[str] = []
        self._characters, self._began = 0, 0.0

    def on_event(self, event: ev.Event) -> None:
        match event:
            case ev.Setup():
                self._tokens = self._seconds = 0
                self._budget, self._thinks = None, False
            case ev.AssistantMessage():
                self._count(event.usage)
                self._just_failed = False
            case ev.Exchange():
                self._count(event.usage)
            case ev.Note() if event.topic in FAILURE_TOPICS:
                self._failures, self._just_failed = self._failures + 1, True
            case ev.Retry():
                self._thought, self._characters = [], 0
            case ev.TurnComplete():
                self._failures, self._broken_off = 0, False

    async def before_model(self, context: Context) -> None:
        self._thought, self._characters = [], 0
        wanted = 0 if self._broken_off else self._wanted(context)
        self._broken_off = False
        had = context.state.reasoning_tokens
        # The measured speed drifts, and that is not worth an event at each step.
        if wanted != had and not (wanted and had and 0.8 < wanted / had < 1.25):
            context.emit(ev.ReasoningBudget(had := wanted))
        self._budget = had

    def on_stream(self, context: Context, chunk: ev.Event) -> Continue | None:
        if not isinstance(chunk, ev.Thinking):
            return None
        self._thinks = True
        self._began = self._began if self._thought else time.monotonic()
        self._thought.append(chunk.text)
        self._characters += len(chunk.text)
        tokens, seconds = self._characters / 4, time.monotonic() - self._began
        if self._budget == 0 or seconds < SAMPLE_SECONDS or not _is_limited(context):
            return None
        # With room for the estimate's error, so that a server that keeps the budget comes first.
        level = context.state.profile.reasoning
        if tokens <= (self._budget or budget(tokens / seconds, self._failures, level)) * 1.4 + 20:
            return None
        self._tokens, self._seconds, self._broken_off = tokens, seconds, True
        note = read_prompt(__file__, "enough", reasoning="".join(self._thought))
        return Continue(note, "reasoning")

    def _count(self, usage: Usage) -> None:
        if usage.completion_tokens >= SAMPLE_TOKENS:
            self._tokens += usage.completion_tokens - 1  # the clock starts with the first
            self._seconds += usage.write_seconds

    def _wanted(self, context: Context) -> int | None:
        profile = context.state.profile
        if not (self._seconds and (self._thinks or profile.thinks) and _is_limited(context)):
            return None
        speed = self._tokens / self._seconds
        if not budget(speed, 0, profile.reasoning) and not self._told:
            self._told = True
            text = f"At {speed:.0f} tokens a second, the model reasons only after a failure."
            context.emit(ev.Notice(f'{text} reasoning = "on" under [models."NAME"] changes that.'))
        tokens = budget(speed, self._failures if self._just_failed else 0, profile.reasoning)
        return tokens if tokens < profile.max_output_tokens else None


def _is_limited(context: Context) -> bool:
    """Returns False if the user chose a reasoning level, which is left alone."""
    return context.state.profile.reasoning in ("auto", "on")
