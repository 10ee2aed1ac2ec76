"""Translates OpenAI's chat format to Ollama's own API and back, for sessions and the gateway.

Ollama's OpenAI route would not do: it cannot set the window, and silently cuts a long prompt.
"""

import json
import os
from collections.abc import Sequence

from kthulu.models import openai
from kthulu.models.openai import Delta, token_count
from kthulu.protocol.messages import Json, Message
from kthulu.protocol.model import Profile, Request
from kthulu.runtime.http import Endpoint

_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "seed", "stop")},
    **{name: name for name in ("repeat_penalty", "presence_penalty", "frequency_penalty")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "num_predict"),
}


def url(to: Endpoint) -> str:
    return f"{to.root}/api/chat"


def encode_messages(profile: Profile, messages: Sequence[Message]) -> list[Json]:
    return messages_from_openai(openai.encode_messages(profile, messages))


def payload(profile: Profile, request: Request, messages: Sequence[object] = ()) -> Json:
    messages = messages or encode_messages(openai.fitted(profile, request), request.messages)
    body = openai.payload(profile, request, messages)
    body["max_tokens"] = request.max_tokens or profile.max_output_tokens
    translated = request_from_openai(body, messages, profile.window)
    if (level := openai.reasoning_level(profile, request)) != "auto":
        translated["think"] = {"on": True, "off": False}.get(level, level)
    return translated


def delta(frame: Json) -> Delta:
    result = openai.delta(reply_to_openai(frame))
    # Calls arrive whole, so none may be taken for the continuation of an earlier frame's.
    result.calls = [call | {"index": object()} for call in result.calls]
    return result


def request_from_openai(body: Json, messages: Sequence[object], window: int | None) -> Json:
    """Translate a request, whose `messages` have been translated already."""
    options = {own: body[name] for name, own in _OPTIONS.items() if body.get(name) is not None}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    request: Json = {
        "model": body["model"],
        "messages": messages,
        "options": options | {"num_ctx": window},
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
    if (think := body.get("reasoning_effort") or switch) is not None:
        request["think"] = think != "none" and think
    return request


def messages_from_openai(messages: Sequence[Json]) -> list[Json]:
    calls = (call for each in messages for call in each.get("tool_calls") or ())
    names = {call.get("id"): call["function"]["name"] for call in calls}
    return [_message_from_openai(each, names) for each in messages]


def _message_from_openai(message: Json, names: dict[str, str]) -> Json:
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


def reply_to_openai(frame: Json, key: str = "delta", calls_before: int = 0) -> Json:
    """Translate a frame. `key` is "delta" in a stream, and "message" for a whole reply."""
    message, calls = frame.get("message") or {}, []
    for index, call in enumerate(message.get("tool_calls") or (), calls_before):
        id, function = call.get("id") or f"call_{os.urandom(6).hex()}", call["function"]
        translated = openai.tool_call(id, function.get("name", ""), function.get("arguments") or {})
        calls.append({"index": index} | translated)
    result: Json = {"role": "assistant", "content": message.get("content") or ""}
    result |= {"reasoning_content": message["thinking"]} if message.get("thinking") else {}
    result |= {"tool_calls": calls} if calls else {}
    choice = {"index": 0, key: result, "finish_reason": None}
    if not frame.get("done"):
        return {"choices": [choice]}
    finish = "tool_calls" if calls or calls_before else "stop"
    choice["finish_reason"] = "length" if frame.get("done_reason") == "length" else finish
    return {"choices": [choice], "usage": _usage(frame)}


def _usage(frame: Json) -> Json:
    read, wrote = token_count(frame.get("prompt_eval_count")), token_count(frame.get("eval_count"))
    usage: Json = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    if cached := token_count(frame.get("prompt_eval_cached_count")):
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage
