"""Asks the model a question that has a few fixed answers, outside the conversation."""

from collections.abc import Sequence

from msgspec import DecodeError, json
from msgspec.structs import replace

from kthulu.protocol.errors import ModelError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Message

MOST_TOKENS = 200


async def choose(context: Context, question: str, key: str, answers: Sequence[str]) -> str | None:
    """None without a usable answer. The request extends the conversation, for the cache."""
    request = context.state.request()
    *earlier, last = request.messages
    if last.role == "assistant":
        messages = (*earlier, last, Message("user", question))
    else:
        messages = (*earlier, replace(last, content=f"{last.content}\n\n{question}"))
    schema = {"type": "object", "properties": {key: {"enum": list(answers)}}, "required": [key]}
    request = replace(
        request,
        messages=messages,
        schema=schema | {"additionalProperties": False},
        temperature=0,
        max_tokens=MOST_TOKENS,
        reasoning_tokens=0,
    )
    try:
        said = json.decode((await context.aside(request)).text, type=dict[str, str]).get(key)
    except (ModelError, DecodeError):  # a lasting fault is met again by the next request
        return None
    return said if said in answers else None
