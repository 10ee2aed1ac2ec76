"""Anthropic's Messages API, which Claude Code speaks."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from msgspec import Struct, field

from kthulu.models.apis.translation import (
    STREAMED,
    Translation,
    chat_fields,
    chat_messages,
    image_part,
    new_id,
    text_part,
)
from kthulu.models.failures import failure
from kthulu.models.openai import tool_call
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ContextOverflowError, ModelError, UsageError
from kthulu.protocol.messages import Json, ToolCall, Usage

_BILLING = "x-anthropic-billing-header:"
"""Claude Code opens its system prompt with this line, which changes and would spoil the cache."""
_ERRORS = {401: "authentication", 403: "permission", 404: "not_found", 429: "rate_limit"}


class _Source(Struct):
    url: str = ""
    media_type: str = ""
    data: str = ""


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    source: _Source = field(default_factory=_Source)
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    content: "str | list[_Block]" = ""


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _Tool(Struct):
    name: str
    description: str = ""
    input_schema: Json | None = None
    """The tools that Anthropic's own servers run have none."""


class _Choice(Struct, frozen=True):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""


class _Thinking(Struct, frozen=True):
    type: str = ""
    budget_tokens: int | None = None


class _Output(Struct, frozen=True):
    format: Json | None = None


class MessagesRequest(Struct):
    model: str
    messages: list[_Message]
    system: str | list[_Block] = ""
    tools: list[_Tool] = []
    tool_choice: _Choice = _Choice()
    thinking: _Thinking = _Thinking()
    output_config: _Output = _Output()
    metadata: Json = {}
    stream: bool = False
    max_tokens: int | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None


class Messages(Translation):
    PING: ClassVar[Json] = {"type": "ping"}

    def __init__(self, request: MessagesRequest) -> None:
        self.chat, self.streams = _chat(request), request.stream
        self.conversation = str(request.metadata.get("user_id") or "")
        self._content: list[Json] = []
        self.reply = {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": self._content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def begin(self) -> Iterator[Json]:
        self._content.clear()
        yield {"type": "message_start", "message": self.reply | {"content": []}}

    def add_text(self, text: str, *, is_reasoning: bool) -> Iterator[Json]:
        kind = "thinking" if is_reasoning else "text"
        if not text:
            return
        if not self._content or self._content[-1]["type"] != kind:
            yield from self._open(
                {"type": kind, kind: ""} | ({"signature": ""} if is_reasoning else {})
            )
        self._content[-1][kind] += text
        yield self._event("delta", delta={"type": f"{kind}_delta", kind: text})

    def end(self, calls: list[ToolCall], usage: Usage, *, cut_off: bool) -> Iterator[Json]:
        for call in calls:
            block = {"type": "tool_use", "id": new_id("toolu"), "name": call.name, "input": {}}
            yield from self._open(block)
            block["input"], written = call.arguments, encoded(call.arguments).decode()
            yield self._event("delta", delta={"type": "input_json_delta", "partial_json": written})
        if self._content:
            yield self._event("stop")
        reason = "max_tokens" if cut_off else "tool_use" if calls else "end_turn"
        ending = {"stop_reason": reason, "stop_sequence": None}
        counts = {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.completion_tokens,
        }
        self.reply |= ending | {"usage": counts}
        yield {"type": "message_delta", "delta": ending, "usage": counts}
        yield {"type": "message_stop"}

    def fail(self, error: ModelError) -> Json:
        return error_body({"message": str(error)}, 500)

    def _open(self, block: Json) -> Iterator[Json]:
        if self._content:
            yield self._event("stop")
        self._content.append(block)
        yield self._event("start", content_block=dict(block))

    def _event(self, kind: str, **fields: Json) -> Json:
        return {"type": f"content_block_{kind}", "index": len(self._content) - 1, **fields}


def error_body(error: Json, status: int) -> Json:
    """Return one of the gateway's errors in Anthropic's shape."""
    kind, text = (
        _ERRORS.get(status, "api" if status >= 500 else "invalid_request"),
        error["message"],
    )
    if isinstance(failure("", error, status), ContextOverflowError):
        text = f"prompt is too long: {text}"  # at these words, Claude Code summarizes
    return {"type": "error", "error": {"type": f"{kind}_error", "message": text}}


def _chat(request: MessagesRequest) -> Json:
    system = [each for each in _blocks(request.system) if not each.text.startswith(_BILLING)]
    pieces = [_piece("system", block) for block in system]
    pieces += (_piece(m.role, block) for m in request.messages for block in _blocks(m.content))
    optional: Json = {key: getattr(request, key) for key in ("temperature", "top_p", "top_k")}
    optional |= {"max_tokens": request.max_tokens, "stop": request.stop_sequences}
    optional["thinking_budget_tokens"] = request.thinking.budget_tokens
    if request.thinking.type == "disabled":
        optional["chat_template_kwargs"] = {"enable_thinking": False}
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        for tool in request.tools
        if tool.input_schema is not None
    ]
    choice, schema = request.tool_choice, (request.output_config.format or {}).get("schema")
    mode = "required" if choice.type in ("any", "tool") else choice.type
    chat = {"model": request.model, "messages": chat_messages(pieces), **STREAMED}
    chat |= {key: value for key, value in optional.items() if value is not None}
    return chat | chat_fields(tools, mode, choice.name, schema)


def _blocks(content: str | list[_Block]) -> list[_Block]:
    if isinstance(content, list):
        return content
    return [_Block("text", content)] if content else []


def _piece(role: str, block: _Block) -> Json:
    match block.type:
        case "thinking" | "redacted_thinking":
            return {"role": role, "reasoning_content": block.thinking}
        case "tool_use":
            return {"role": role, "tool_calls": [tool_call(block.id, block.name, block.input)]}
        case "tool_result":
            parts = [_part(each) for each in _blocks(block.content)]
            return {"role": "tool", "tool_call_id": block.tool_use_id, "content": parts}
    return {"role": role, "content": [_part(block)]}


def _part(block: _Block) -> Json:
    source = block.source
    if block.type == "image":
        return image_part(source.url or f"data:{source.media_type};base64,{source.data}")
    if block.type == "text" or source.media_type == "text/plain":
        return text_part(block.text or source.data)
    raise UsageError(
        f"The boss cannot give a model a {block.type[:40]!r} block. Send text or images."
    )
