"""Asks the model for its own notes on a conversation. Compaction goes ahead without them too."""

import re

from msgspec.structs import replace

from kthulu.core.history import PAUSE
from kthulu.core.prompts import read_prompt
from kthulu.core.tokens import message_tokens
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Notice, Progress
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Message

MIN_CHARACTERS = 40
"""A reply with fewer characters is an acknowledgement, and would displace earlier notes."""
_HEADING = re.compile(r"^\W*(?:Done|Learned)\b", re.IGNORECASE | re.MULTILINE)
_ACTIVITY = "Compacting the conversation"


async def ask_for_notes(context: Context, focus: str, used: int, scale: float, earlier: str) -> str:
    """Returns the model's notes on a conversation of `used` tokens, or "" if it wrote none."""
    request, profile = context.state.request(), context.state.profile
    most = min(profile.window // 8, profile.max_output_tokens, 4096)
    text = read_prompt(__file__, "summarize", words=min(most // 3, 700))
    if focus:
        text += f"\n\nThe user wants this kept above all: {focus}"
    ask = Message("user", text)
    added = (message_tokens(ask) + message_tokens(PAUSE)) * scale
    excess = used + most + added - profile.window * 0.97
    messages = list(request.messages)
    while excess > 0 and len(messages) > 1:  # whole steps, since a call needs its result
        while (dropped := messages.pop()).role == "tool":
            excess -= message_tokens(dropped) * min(scale, 1)
        excess -= message_tokens(dropped) * min(scale, 1)
    if len(messages) < 3:
        return ""
    messages += [ask] if messages[-1].role == "assistant" else [PAUSE, ask]
    context.emit(Progress(_ACTIVITY))
    try:
        reply = await context.aside(replace(request, messages=tuple(messages), max_tokens=most))
    except ModelError as error:
        context.emit(Notice(f"Compacting from the log alone, as the model failed. {error}"))
        return ""
    finally:
        context.emit(Progress(_ACTIVITY, finished=True))
    if len(notes := reply.text.strip()) < MIN_CHARACTERS:
        return ""
    # A model may go on with its task instead, and what it says then must not displace real notes.
    astray = _HEADING.search(earlier) and not _HEADING.search(notes)
    return f"{earlier}\n\n{notes}" if astray else notes
