"""Ollama's own API. Its OpenAI route cannot set the window, and cuts a long prompt in silence."""

from collections.abc import Sequence

from kthulu.models import forms
from kthulu.models.client import Delta, count
from kthulu.models.openai import arranged, listed, reasoning_level
from kthulu.protocol.messages import Json, Message, Usage
from kthulu.protocol.model import Profile, Request
from kthulu.runtime.http import Endpoint


def url(to: Endpoint) -> str:
    return f"{to.root}/api/chat"


def shaped(profile: Profile, messages: Sequence[Message]) -> list[Json]:
    names = {call.id: call.name for message in messages for call in message.calls}
    return [_message(each, profile, names) for each in arranged(profile, messages)]


def payload(profile: Profile, request: Request, messages: Sequence[object] = ()) -> Json:
    options: Json = {
        **profile.sampling,
        "num_ctx": profile.window,
        "num_predict": request.max_tokens or profile.max_output_tokens,
    }
    if request.temperature is not None:
        options["temperature"] = request.temperature
    if request.stop:
        options["stop"] = list(request.stop)
    body: Json = {
        "model": profile.name,
        "messages": messages or shaped(profile, request.messages),
        "options": options,
        "stream": True,
        "truncate": False,
        "shift": False,
    }
    if request.tools and not profile.text_calls:
        body["tools"] = listed(request.tools)
    if (
        schema := forms.schema(request) if forms.means(profile, request) else request.schema
    ) is not None:
        body["format"] = schema
    if (level := reasoning_level(profile, request)) != "auto":
        body["think"] = {"on": True, "off": False}.get(level, level)
    return body


def delta(frame: Json) -> Delta:
    said = frame.get("message") or {}
    # Its calls arrive whole, so each is given a number of its own.
    calls = [call | {"index": object()} for call in said.get("tool_calls") or []]
    result = Delta(said.get("content") or "", said.get("thinking") or "", calls)
    if frame.get("done"):
        result.finish = frame.get("done_reason") or "stop"
        counts = "prompt_eval_count", "eval_count", "prompt_eval_cached_count"
        result.usage = Usage(*(count(frame.get(each)) for each in counts))
    return result


def _message(message: Message, profile: Profile, names: dict[str, str]) -> Json:
    wired: Json = {"role": message.role, "content": message.content}
    if message.images and profile.vision:
        wired["images"] = [image.base64 for image in message.images]
    if message.reasoning:
        wired["thinking"] = message.reasoning
    if message.calls:
        wired["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
    if message.call_id:
        wired |= {"tool_call_id": message.call_id, "tool_name": names.get(message.call_id, "")}
    return wired
