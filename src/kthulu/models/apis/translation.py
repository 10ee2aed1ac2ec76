"""What the translations share.

llama.cpp has these routes too, but its Messages route drops the fields that choose a slot and an
adapter, and Ollama's cut a long prompt silently. As chat requests they work on every backend.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from itertools import groupby
from typing import ClassVar

from msgspec.structs import replace

from kthulu.models import openai
from kthulu.models.call_assembler import CallAssembler
from kthulu.models.failures import failure
from kthulu.models.frames import read_frames
from kthulu.models.proxy import ChatResponse
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError
from kthulu.protocol.messages import Json, ToolCall, Usage

STREAMED: Json = {"stream": True, "stream_options": {"include_usage": True}}


class Translation(ABC):
    """Holds one request as a chat request, and builds its reply as events and as a whole."""

    PING: ClassVar[Json]
    """This event keeps a client from timing out while a call is being written."""
    chat: Json
    reply: Json
    streams: bool
    conversation: str
    """The client's own name for its conversation, if it gives one."""

    @abstractmethod
    def begin(self) -> Iterator[Json]: ...

    @abstractmethod
    def add_text(self, text: str, *, is_reasoning: bool) -> Iterator[Json]: ...

    @abstractmethod
    def end(self, calls: list[ToolCall], usage: Usage, *, cut_off: bool) -> Iterator[Json]: ...

    @abstractmethod
    def fail(self, error: ModelError) -> Json: ...

    def translated(self, response: ChatResponse) -> ChatResponse:
        if response.status != 200:
            return response
        return replace(response, chunks=self._chunks(response.chunks))

    async def _chunks(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        sent = 0
        try:
            async with aclosing(self._events(chunks)) as events:
                async for event in events:
                    if self.streams:
                        yield _frame(event, sent)
                        sent += 1
        except ModelError as error:
            if not sent:  # another replica may still step in
                raise
            yield _frame(self.fail(error), sent)
        if not self.streams:
            yield encoded(self.reply)

    async def _events(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[Json, None]:
        events, fragments, finish, usage = [*self.begin()], CallAssembler(), "", Usage()
        async with aclosing(read_frames(chunks)) as frames:
            async for frame in frames:
                if frame.get("error"):
                    raise failure("The model's server", frame)
                delta = openai.delta(frame)
                finish, usage = delta.finish or finish, delta.usage or usage
                events += self.add_text(delta.reasoning, is_reasoning=True)
                events += self.add_text(delta.text, is_reasoning=False)
                for fragment in delta.calls:
                    fragments.add(fragment)
                    events.append(self.PING)
                while events:
                    yield events.pop(0)
        if not finish or finish in ("abort", "error"):
            problem = "The model's reply ended before it was finished."
            raise ModelError(f"{problem} Check the server's log.", transient=True)
        limit = self.chat.get("max_tokens")
        # vLLM says "tool_calls" even when the limit ended the call.
        cut_off = finish == "length" or (
            finish == "tool_calls" and usage.completion_tokens == limit
        )
        # A server closes a half-written call so that it parses, and the client would run it.
        calls = [*fragments.calls()][: -1 if cut_off else None]
        for event in self.end(calls, usage, cut_off=cut_off):
            yield event


def _frame(event: Json, number: int) -> bytes:
    data = encoded(event | {"sequence_number": number})
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), data)


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def chat_fields(tools: list[Json], choice: str, named: str, schema: Json | None) -> Json:
    """Return the fields for tools and a schema. Not every server can be told to call one tool."""
    offered = [{"type": "function", "function": t} for t in tools if named in ("", t["name"])]
    fields: Json = {"tools": offered, "tool_choice": choice} if offered else {}
    if schema is not None:
        wanted = {"name": "reply", "schema": schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": wanted}
    return fields


def chat_messages(pieces: Iterable[Json]) -> list[Json]:
    """Join pieces, whose `content` is a list of parts, into messages that any template takes.

    Those have one system message, which comes first, and no two of a role in a row but results.
    """
    messages: list[Json] = []
    for role, run in groupby(_with_one_system(pieces), lambda piece: piece["role"]):
        for group in ([each] for each in run) if role == "tool" else [[*run]]:
            parts = [part for each in group for part in each.get("content", ())]
            texts = [part["text"] for part in parts if "text" in part]
            message = group[0] | {
                "content": "\n\n".join(texts) if len(texts) == len(parts) else parts
            }
            if calls := [call for each in group for call in each.get("tool_calls", ())]:
                message["tool_calls"] = calls
            if reasoning := "".join(each.get("reasoning_content", "") for each in group):
                message["reasoning_content"] = reasoning
            messages.append(message)
    return messages


def _with_one_system(pieces: Iterable[Json]) -> Iterator[Json]:
    role = "system"
    for piece in pieces:
        is_system = piece["role"] in ("system", "developer")
        role = role if is_system else "user"
        yield piece | {"role": role} if is_system else piece
