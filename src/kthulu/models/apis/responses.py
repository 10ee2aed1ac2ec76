"""OpenAI's Responses API, which codex speaks. Nothing is stored between requests."""

import time
from collections.abc import Iterator
from typing import ClassVar, Literal

from msgspec import Struct

from kthulu.models.apis.translation import (
    STREAMED,
    Translation,
    chat_fields,
    chat_messages,
    image_part,
    new_id,
    text_part,
)
from kthulu.models.dialects.lenient import call_from
from kthulu.models.openai import tool_call
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ContextOverflowError, ModelError, UsageError
from kthulu.protocol.messages import Json, ToolCall, Usage

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
"""A custom tool takes free text, and becomes a function with these parameters."""


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | None = None


class _Item(Struct):
    type: str = "message"
    role: Literal["user", "assistant", "system", "developer"] = "assistant"
    content: str | list[_Part] | None = None
    output: str | list[_Part] = ""
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: str = ""
    input: str = ""


class _Tool(Struct, frozen=True):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    tools: "tuple[_Tool, ...]" = ()
    """A namespace holds these."""


class _Text(Struct):
    format: Json | None = None


class ResponsesRequest(Struct):
    model: str
    input: str | list[_Item]
    instructions: str | None = None
    tools: list[_Tool] = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    parallel_tool_calls: bool | None = None
    reasoning: Json | None = None
    text: _Text | None = None
    stream: bool | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    prompt_cache_key: str | None = None
    previous_response_id: str | None = None
    conversation: str | Json | None = None


class Responses(Translation):
    PING: ClassVar[Json] = {"type": "keepalive"}

    def __init__(self, request: ResponsesRequest) -> None:
        if request.previous_response_id or request.conversation:
            raise UsageError("The boss stores no responses. Send the whole conversation as input.")
        # The tools that OpenAI's own servers run, such as web_search, are left out.
        self._tools = {
            _chat_name(namespace, tool.name): (namespace, tool)
            for each in request.tools
            for namespace, tool in [(each.name, inner) for inner in each.tools] or [("", each)]
            if tool.type in ("function", "custom")
        }
        self.chat, self.streams = self._chat(request), bool(request.stream)
        self.conversation = request.prompt_cache_key or ""
        self._output: list[Json] = []
        self.reply = {
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "in_progress",
            "output": self._output,
        }

    def begin(self) -> Iterator[Json]:
        self._output.clear()
        yield {"type": "response.created", "response": self.reply | {"output": []}}

    def add_text(self, text: str, *, is_reasoning: bool) -> Iterator[Json]:
        kind, part = ("reasoning", "reasoning_text") if is_reasoning else ("message", "output_text")
        if not text:
            return
        if not self._output or self._output[-1]["type"] != kind:
            own: Json = {"summary": []} if is_reasoning else {"role": "assistant"}
            yield from self._open({"type": kind, "content": [], **own})
            empty: Json = {"type": part, "text": ""} | ({} if is_reasoning else {"annotations": []})
            self._output[-1]["content"] = [dict(empty)]
            yield self._event("content_part.added", content_index=0, part=empty)
        self._output[-1]["content"][0]["text"] += text
        yield self._event(f"{part}.delta", content_index=0, delta=text, logprobs=[])

    def end(self, calls: list[ToolCall], usage: Usage, *, cut_off: bool) -> Iterator[Json]:
        for call in calls:
            yield from self._call(call)
        yield from self._close()
        status = "incomplete" if cut_off else "completed"
        self.reply["usage"] = {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens},
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }
        self.reply["incomplete_details"] = {"reason": "max_output_tokens"} if cut_off else None
        self.reply["status"] = status
        yield {"type": f"response.{status}", "response": self.reply}

    def fail(self, error: ModelError) -> Json:
        too_long = isinstance(error, ContextOverflowError)
        problem = {"code": "context_length_exceeded" if too_long else "server_error"}
        failed = {"status": "failed", "error": problem | {"message": str(error)}}
        return {"type": "response.failed", "response": self.reply | failed}

    def _call(self, call: ToolCall) -> Iterator[Json]:
        namespace, tool = self._tools.get(call.name, ("", _Tool("function", call.name)))
        if tool.type == "custom":
            kind, key, value = "custom_tool_call", "input", str(call.arguments.get("input", ""))
        else:
            kind, key, value = "function_call", "arguments", encoded(call.arguments).decode()
        item = {"type": kind, "call_id": new_id("call"), "name": tool.name, key: ""}
        yield from self._open(item | ({"namespace": namespace} if namespace else {}))
        self._output[-1][key] = value
        yield self._event(f"{kind}_{key}.delta", delta=value)
        yield self._event(f"{kind}_{key}.done", **{"name": tool.name, key: value})

    def _open(self, item: Json) -> Iterator[Json]:
        yield from self._close()
        self._output.append(item | {"id": new_id("item"), "status": "in_progress"})
        yield self._event("output_item.added", item=dict(self._output[-1]))

    def _close(self) -> Iterator[Json]:
        for item in self._output[-1:]:
            item["status"] = "completed"
            for part in item.get("content", ()):
                yield self._event(
                    f"{part['type']}.done", content_index=0, text=part["text"], logprobs=[]
                )
                yield self._event("content_part.done", content_index=0, part=part)
            yield self._event("output_item.done", item=item)

    def _event(self, kind: str, **fields: object) -> Json:
        place = {"output_index": len(self._output) - 1, "item_id": self._output[-1]["id"]}
        return {"type": f"response.{kind}", **place, **fields}

    def _chat(self, request: ResponsesRequest) -> Json:
        items = [_Item(role="system", content=request.instructions)] if request.instructions else []
        said = request.input
        items += [_Item(role="user", content=said)] if isinstance(said, str) else said
        optional = {key: getattr(request, key) for key in ("temperature", "top_p")}
        optional["max_tokens"] = request.max_output_tokens
        optional["parallel_tool_calls"] = request.parallel_tool_calls if self._tools else None
        optional["reasoning_effort"] = (request.reasoning or {}).get("effort")
        tools = [
            {
                "name": name,
                "description": tool.description or "",
                "parameters": _FREE_TEXT if tool.type == "custom" else tool.parameters or {},
            }
            for name, (_, tool) in self._tools.items()
        ]
        choice, form = request.tool_choice, (request.text and request.text.format) or {}
        mode, named = (choice, "") if isinstance(choice, str) else ("required", choice.name)
        schema = {"type": "object"} if form.get("type") == "json_object" else form.get("schema")
        chat = {"model": request.model, "messages": chat_messages(map(_piece, items)), **STREAMED}
        chat |= {key: value for key, value in optional.items() if value is not None}
        return chat | chat_fields(tools, mode, named, schema)


def _chat_name(namespace: str | None, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def _piece(item: _Item) -> Json:
    match item.type:
        case "message":
            return {"role": item.role, "content": _parts(item.content)}
        case "reasoning":
            text = "".join(part.get("text", "") for part in _parts(item.content))
            return {"role": "assistant", "reasoning_content": text}
        case "function_call" | "custom_tool_call":
            # Arguments that are not JSON would make llama.cpp fail every later request.
            given = call_from(item.name, item.arguments).arguments
            arguments = given if item.type == "function_call" else {"input": item.input}
            call = tool_call(item.call_id, _chat_name(item.namespace, item.name), arguments)
            return {"role": "assistant", "tool_calls": [call]}
        case "function_call_output" | "custom_tool_call_output":
            return {"role": "tool", "tool_call_id": item.call_id, "content": _parts(item.output)}
    raise UsageError(f"The boss cannot give a model a {item.type[:40]!r} item. Leave it out.")


def _parts(content: str | list[_Part] | None) -> list[Json]:
    if not isinstance(content, list):
        return [text_part(content)] if content else []
    for part in content:
        if not (part.image_url or part.type.endswith(("text", "refusal"))):
            problem = f"The boss cannot give a model a {part.type[:40]!r} part."
            raise UsageError(f"{problem} Send text, or an image as a data: URL.")
    return [
        image_part(p.image_url) if p.image_url else text_part(p.text or p.refusal) for p in content
    ]
