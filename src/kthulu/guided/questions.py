"""Questions that a small model answers in JSON, after the worked examples in a text file."""

from collections.abc import Sequence
from functools import cache

from kthulu.core.prompts import read_prompt
from kthulu.models.dialects.lenient import sole_value
from kthulu.protocol.messages import Json, Message
from kthulu.protocol.model import Reply, Request

MAX_TOKENS = 200
UNUSABLE = (
    "Nothing was changed: the model's answer does not fit the schema of the question. "
    "A guided model needs a server that supports json_schema."
)


def question(name: str, text: str, schema: Json) -> Request:
    """The request that puts `text` to the model after the examples in `NAME.md`."""
    messages = (*_examples(name), Message("user", text))
    return Request(
        messages, schema=schema, max_tokens=MAX_TOKENS, temperature=0, reasoning_tokens=0
    )


def object_of(**properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return schema | {"additionalProperties": False}


def one_of(values: Sequence[str]) -> Json:
    return {"enum": list(values)}


def answer_in(reply: Reply) -> Json:
    answer = sole_value(reply.text)
    return answer if isinstance(answer, dict) else {}


@cache
def _examples(name: str) -> tuple[Message, ...]:
    """The file holds the user's and the model's messages in turn, with `===` between them."""
    turns = read_prompt(__file__, name).split("\n===\n")
    return tuple(Message("assistant" if n % 2 else "user", turn) for n, turn in enumerate(turns))
