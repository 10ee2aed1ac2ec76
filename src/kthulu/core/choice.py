"""Asks the model a question that has a few fixed answers, outside the conversation."""

from collections.abc import Sequence

from msgspec import DecodeError, json
from msgspec.structs import replace

from kthulu.protocol.errors import ModelError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request

MAX_TOKENS = 200


def with_question(request: Request, question: str) -> Request:
    """Adds a question at the end of a request, so that the server's cache of it still serves."""
    *earlier, last = request.messages
    if last.role in ("system", "assistant"):
        return replace(request, messages=(*earlier, last, Message("user", question)))
    last = replace(last, content=f"{last.content}\n\n{question}")
    return replace(request, messages=(*earlier, last))


async def choose(context: Context, question: str, key: str, answers: Sequence[str]) -> str | None:
    """Returns the model's answer, or None if it gave no usable one."""
    schema = {"type": "object", "properties": {key: {"enum": list(answers)}}, "required": [key]}
    request = replace(
        with_question(context.state.request(), question),
        schema=schema | {"additionalProperties": False},
        temperature=0,
        max_tokens=MAX_TOKENS,
        reasoning_tokens=0,
    )
    try:
        said = json.decode((await context.aside(request)).text, type=dict[str, str]).get(key)
    except (ModelError, DecodeError):  # a lasting fault is met again by the next request
        return None
    return said if said in answers else None
