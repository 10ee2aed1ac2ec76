"""Asks again, a bounded number of times, when a reply stops before it has said or done anything."""

import re

from kthulu.core.prompts import read_prompt
from kthulu.protocol.events import AssistantMessage, Event, Notice, ReplyForm, UserMessage
from kthulu.protocol.extension import Context, Continue, Extension, Halt
from kthulu.services import Services

MAX_IN_A_ROW = 2
# A match only asks the model to go on. It changes nothing, and decides no outcome.
_ANNOUNCEMENT = (
    r"(?i)(?:(?:now|next|first|then|ok|okay|so),? )*(?:let me|let's|i'll|i will|i'm going to) "
    r"(?:(?:now|also|first|just) )*"
    r"(?:read|check|look|run|create|write|edit|update|fix|add|search|open|start|try|make(?! sure)"
    r"|verify|test|examine|inspect|explore|find|see|implement|modify|remove|take a(?:nother)? look)"
    r"\b"
    r"(?!.*\b(?:if|once|when|after) you\b)[^?]*"
)


def create(services: Services) -> list[Extension]:
    return [Nudge()]


class Nudge(Extension):
    def __init__(self) -> None:
        self._in_a_row = 0

    def on_event(self, event: Event) -> None:
        if isinstance(event, UserMessage) or (isinstance(event, AssistantMessage) and event.calls):
            self._in_a_row = 0

    async def on_stop(self, context: Context, reply: AssistantMessage) -> Continue | Halt | None:
        fault = _fault(reply, acting=context.state.mode == "act")
        if fault is None:
            return None
        if self._in_a_row < MAX_IN_A_ROW:
            self._in_a_row += 1
            # A word is usually enough for a model that only stopped short.
            if fault == "stray_call" or (fault != "cut_off" and self._in_a_row > 1):
                context.emit(ReplyForm("step"))
            return Continue(read_prompt(__file__, fault), "nudge")
        if reply.cut_off:
            return Halt(
                "The model's replies keep being cut off. Raise max_output_tokens or the window.",
                "failed",
            )
        if fault == "stray_call":
            return Halt(
                "The model keeps writing its calls as text, so they did not run. Check that the "
                "server reads tool calls, or use another model.",
                "failed",
            )
        if fault == "empty":
            return Halt("The model's replies are empty. Check its template, or rephrase.", "failed")
        context.emit(Notice("The model announced a step and did not make it.", "warning"))
        return None


def _fault(reply: AssistantMessage, *, acting: bool) -> str | None:
    text = reply.text.strip().replace("’", "'")
    if reply.cut_off:
        return "cut_off"
    if not text:
        return "empty"
    if reply.stray_call:
        return "stray_call"
    last_sentence = re.split(r"(?<=[.!?])\s+|\n", text[-400:])[-1]
    announces = acting and re.fullmatch(_ANNOUNCEMENT, last_sentence)
    return "announced" if announces or text.rstrip("*").endswith((":", "：")) else None
