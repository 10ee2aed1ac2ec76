"""Defines the lines of a data set as TRL reads them."""

import operator
import os
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import write_private
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json, Message
from kthulu.training.collect.redaction import REDACTED, without_secrets

FORMAT = 1


class Example(Struct, frozen=True, kw_only=True):
    version: int = FORMAT
    task: str
    session: str
    model: str
    driver: str
    messages: list[Json]
    """An assistant message bears loss if its `weight` is 1, after `prefilled` characters."""
    tools: list[Json]


class Pair(Struct, frozen=True, kw_only=True):
    version: int = FORMAT
    task: str
    prompt: list[Json]
    chosen: list[Json]
    rejected: list[Json]
    tools: list[Json]


def as_json(message: Message, *, good: bool = False, prefilled: int = 0) -> Json:
    """Converts and redacts a message. Arguments stay an object, as chat templates expect."""
    text = without_secrets(message.content)
    line: Json = {"role": message.role, "content": text}
    if message.reasoning:
        line["reasoning_content"] = without_secrets(message.reasoning)
    if message.calls:
        line["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": without_secrets({"name": call.name, "arguments": call.arguments}),
            }
            for call in message.calls
        ]
    if message.call_id:
        line["tool_call_id"] = message.call_id
    if message.role == "assistant":
        same = map(operator.eq, without_secrets(message.content[:prefilled]), text)
        line |= {"weight": int(good), "prefilled": sum(takewhile(bool, same))}
    return line


def has_secret(message: Message) -> bool:
    said = [message.content, message.reasoning, [call.arguments for call in message.calls]]
    return REDACTED in str(without_secrets(said))


def write(path: Path, lines: Iterable[Example | Pair]) -> None:
    """Writes a private file atomically, so that a failure leaves the old one."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Name a file to write.")
    path = Path(os.path.realpath(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)  # the user's folders, so not private
        write_private(path, (encoded(line) + b"\n" for line in lines), durable=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another place.") from None
