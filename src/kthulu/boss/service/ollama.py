"""OpenAI's chat format over Ollama's own, the only one that sets a window and refuses overflow."""

import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from kthulu.boss.service.backend import Answer
from kthulu.models.discovery import Served
from kthulu.models.frames import Framer
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.runtime import http

_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "seed", "stop")},
    **{name: name for name in ("repeat_penalty", "presence_penalty", "frequency_penalty")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "num_predict"),
}


@asynccontextmanager
async def chat(to: http.Endpoint, body: Json, served: Served) -> AsyncIterator[Answer]:
    try:
        request = _request(body, served)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The body is not in OpenAI's chat format: {error!r}.") from None
    async with http.send(to, f"{to.root}/api/chat", encoded(request)) as response:
        await response.start()
        translated = _answer(response, body) if response.status == 200 else response.chunks()
        yield Answer(response.status, translated)


def _request(body: Json, served: Served) -> Json:
    options = {own: body[name] for name, own in _OPTIONS.items() if body.get(name) is not None}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    calls = (call for each in body["messages"] for call in each.get("tool_calls") or ())
    names = {call.get("id"): call["function"]["name"] for call in calls}
    request: Json = {
        "model": body["model"],
        "messages": [_message(each, names) for each in body["messages"]],
        "options": options | {"num_ctx": served.window},
        "stream": bool(body.get("stream")),
        "truncate": False,
        "shift": False,
    }
    if body.get("tools"):
        request["tools"] = body["tools"]
    wanted = body.get("response_format") or {}
    if wanted.get("type") in ("json_object", "json_schema"):
        request["format"] = wanted.get("json_schema", {}).get("schema") or "json"
    switch = (body.get("chat_template_kwargs") or {}).get("enable_thinking")
    if (think := body.get("reasoning_effort") or switch) is not None and served.thinks is not False:
        request["think"] = think != "none" and think
    return request


def _message(message: Json, names: dict[str, str]) -> Json:
    content = message.get("content") or ""
    role = "system" if message["role"] == "developer" else message["role"]
    result: Json = {"role": role, "content": content}
    if isinstance(content, list):
        result["content"] = "".join(part.get("text") or "" for part in content)
        urls = (part["image_url"]["url"] for part in content if "image_url" in part)
        result["images"] = [url.partition(",")[2] for url in urls]
    if message.get("reasoning_content"):
        result["thinking"] = message["reasoning_content"]
    for call in message.get("tool_calls") or ():
        arguments = json.loads(call["function"].get("arguments") or "{}")
        function = {"name": call["function"]["name"], "arguments": arguments}
        result.setdefault("tool_calls", []).append({"id": call.get("id"), "function": function})
    if id := message.get("tool_call_id"):
        result |= {"tool_call_id": id, "tool_name": names.get(id, "")}
    return result


async def _answer(response: http.Response, body: Json) -> AsyncGenerator[bytes, None]:
    streaming, framer, calls = bool(body.get("stream")), Framer(), 0
    head = {
        "id": f"chatcmpl-{os.urandom(12).hex()}",
        "object": "chat.completion.chunk" if streaming else "chat.completion",
        "created": int(time.time()),
        "model": body["model"],
    }
    chunks, data = response.chunks(), b"."
    while data:
        for frame in framer.feed(data := await anext(chunks, b"")):
            if frame.get("error"):
                raise ModelError(f"Ollama failed: {frame['error']}. Check its log.", transient=True)
            said = _said(frame.get("message") or {}, calls)
            calls += len(said.get("tool_calls", ()))
            choice: Json = {"index": 0, "finish_reason": None}
            choice["delta" if streaming else "message"] = said
            reply: Json = head | {"choices": [choice]}
            if frame.get("done"):
                cut_off = frame.get("done_reason") == "length"
                choice["finish_reason"] = "length" if cut_off else "tool_calls" if calls else "stop"
                reply["usage"] = _usage(frame)
            if not streaming:
                yield encoded(reply)
            else:
                yield b"data: %b\n\n" % encoded(reply) + b"data: [DONE]\n\n" * ("usage" in reply)


def _usage(frame: Json) -> Json:
    read, wrote = frame.get("prompt_eval_count", 0), frame.get("eval_count", 0)
    usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    if cached := frame.get("prompt_eval_cached_count"):
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage


def _said(message: Json, calls_before: int) -> Json:
    said: Json = {"role": "assistant", "content": message.get("content") or ""}
    if message.get("thinking"):
        said["reasoning_content"] = message["thinking"]
    for index, call in enumerate(message.get("tool_calls") or (), calls_before):
        arguments = encoded(call["function"].get("arguments") or {}).decode()
        said.setdefault("tool_calls", []).append(
            {
                "index": index,
                "id": call.get("id") or f"call_{os.urandom(6).hex()}",
                "type": "function",
                "function": {"name": call["function"]["name"], "arguments": arguments},
            }
        )
    return said
