"""Gathers a run's examples from sessions or files, splits them by task and tokenizes them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from kthulu.config.settings import Settings
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json
from kthulu.training.collect.collector import collect
from kthulu.training.collect.example import FORMAT, Example
from kthulu.training.split import digest, is_held_out
from kthulu.training.tokens import Encoder, Tokens, UnusableError

SESSIONS = "sessions"
MAX_HELD_BACK = 32
"""Held-back sequences are evaluated five times in a run, so more would only slow it."""
_HOLD_BACK_ONE_IN = 16
_ROLES = ("system", "developer", "user", "assistant", "tool")


class Examples(Struct, frozen=True):
    all: list[Example]
    source: str
    digest: str
    dropped: dict[str, int]


class Encoded(Struct, frozen=True):
    training: list[Tokens]
    held_back: list[Tokens]
    tasks: list[str]
    """These are the tasks that are trained on."""
    dropped: Counter[str]


class _Function(Struct):
    name: Annotated[str, Meta(min_length=1)]
    arguments: dict[str, Any] | str = "{}"


class _Call(Struct):
    function: _Function


class _Message(Struct):
    role: str
    content: str | None = None
    weight: Annotated[int, Meta(ge=0, le=1)] = 1
    prefilled: Annotated[int, Meta(ge=0)] = 0
    tool_calls: list[_Call] | None = None


class _Line(Struct):
    messages: Annotated[list[Json], Meta(min_length=2)]
    tools: list[Json] | str | None = None
    task: str | None = None
    version: int = FORMAT


def gather(settings: Settings, files: Sequence[Path]) -> Examples:
    if files:
        found, dropped = [each for file in files for each in _read(file)], {}
    else:
        collected = collect(settings)
        found, dropped = collected.examples, dict(collected.dropped.most_common())
    whole = hashlib.sha256()
    for each in found:
        whole.update(digest(each.task, each.messages, each.tools).encode())
    own = whole.hexdigest()[:24]
    return Examples(found, own if files else SESSIONS, own, dropped)


def encode(examples: Sequence[Example], encoder: Encoder, most: int) -> Encoded:
    """Tokenizes the examples, and splits them so that no task is on both sides."""
    tasks = sorted({each.task for each in examples}, key=digest)
    # Held-out practice is never attempted, so with practice alone there would be no curve.
    apart = set(filter(is_held_out, tasks)) or set(tasks[: len(tasks) // _HOLD_BACK_ONE_IN][:8])
    found = Encoded([], [], [task for task in tasks if task not in apart], Counter())
    for each in sorted(examples, key=lambda each: digest(each.messages)):
        side = found.held_back if each.task in apart else found.training
        if side is found.held_back and len(side) >= MAX_HELD_BACK:
            continue
        try:
            sequences, too_long = encoder.sequences(each.messages, each.tools, most)
        except UnusableError as error:
            found.dropped[f"examples, since {error}"] += 1
            continue
        side += sequences
        if too_long:
            found.dropped[f"answers that end beyond {most:,} tokens"] += too_long
    del found.held_back[MAX_HELD_BACK:]
    return found


def _read(file: Path) -> Iterator[Example]:
    data = file.read_bytes()
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        data = data.decode("utf-16", "replace").encode()
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        try:
            if line.strip():
                yield _example(msgspec.json.decode(line, type=_Line))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise UsageError(
                f"In {file}, line {number}: {error}. Each line is an example, "
                "as `kthulu train export` writes them."
            ) from None


def _example(line: _Line) -> Example:
    if line.version > FORMAT:
        raise ValueError("it was written by a newer Kthulu")
    for message in line.messages:
        # A pass through `datasets` or pandas fills absent keys with null, and makes 1 into 1.0.
        for key in [key for key, value in message.items() if value is None]:
            del message[key]
        known = msgspec.convert(message, _Message, strict=False)
        if (role := known.role.strip().lower()) not in _ROLES:
            raise ValueError(f"the role {known.role[:40]!r} is none of {', '.join(_ROLES)}")
        message |= {"role": role, "content": known.content or ""}
        message |= {key: getattr(known, key) for key in ("weight", "prefilled") if key in message}
        for call, given in zip(message.get("tool_calls", ()), known.tool_calls or (), strict=True):
            if isinstance(text := given.function.arguments, str):  # as OpenAI's API has them
                call["function"]["arguments"] = msgspec.json.decode(text, type=Json)
    if not any(each["role"] == "assistant" and each.get("weight", 1) for each in line.messages):
        raise ValueError("there is no assistant's message to learn from")
    tools = line.tools or []
    tools = msgspec.json.decode(tools, type=list[Json]) if isinstance(tools, str) else tools
    asked = next((each["content"] for each in line.messages if each["role"] == "user"), "")
    task = line.task or digest(asked)
    return Example(task=task, session="", model="", driver="", messages=line.messages, tools=tools)
