"""Has the model step back from a failure, in a side request that reuses the cached prefix."""

import re

from msgspec.structs import replace

from kthulu.core.prompts import read_prompt
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Progress, Reflection
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Message
from kthulu.protocol.text import one_line

MOST_ITEMS = 4
_ACTIVITY = "Reflecting on the failure"
_LINE = re.compile(
    r"[\s#*>\d.-]*(?:(assessment|issue|correction)s?\b[\s\d*]*(?::|$)\**\s*)?(.*)", re.I
)


async def reflect(context: Context, failing: str) -> str:
    """What the model concluded, for it to read again. Empty when nothing usable came."""
    request, profile = context.state.request(), context.state.profile
    messages = (
        *request.messages,
        Message("user", read_prompt(__file__, "reflect", failing=failing)),
    )
    most = min(profile.window // 8, 2048)
    context.emit(Progress(_ACTIVITY))
    try:
        reply = await context.aside(replace(request, messages=messages, max_tokens=most))
    except ModelError:  # the repair can do without, and will meet a lasting fault itself
        return ""
    finally:
        context.emit(Progress(_ACTIVITY, finished=True))
    parts: dict[str, list[str]] = {"assessment": [], "issue": [], "correction": []}
    label = ""
    for found in filter(None, map(_LINE.match, reply.text.splitlines())):
        label = (found[1] or label).lower()
        if label and found[2].strip() and len(parts[label]) < MOST_ITEMS:
            parts[label].append(one_line(found[2], 400))
    if not any(parts.values()):
        return ""
    assessment = " ".join(parts["assessment"])
    context.emit(Reflection(assessment, tuple(parts["issue"]), tuple(parts["correction"])))
    rows = (f"{name.title()}: {item}" for name, items in parts.items() for item in items)
    return "\n".join(["Your own review of the failure:", *rows])
